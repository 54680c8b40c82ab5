//! The crash test: people use a cluster while its servers are killed, and nothing is lost or repeated.
//!
//! docs/guarantees.md describes the method and the variables that lengthen it.

mod cluster;
mod inbox;
mod person;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::cluster::Cluster;
use self::inbox::Inbox;
use self::person::Person;
use crate::support::{Home, Mock, Tether, until};

const PEOPLE: usize = 8;

/// The commits that a driver makes, by their last event, and those made for a person's input.
const COMMITS: [&str; 10] = [
    "input",
    "loop_progress",
    "loop_check",
    "loop_step",
    "loop_gate",
    "loop_gate_status",
    "loop_wait",
    "loop_pause",
    "loop_release",
    "loop_end",
];

fn named_points() -> Vec<String> {
    let around = COMMITS.iter().flat_map(|kind| [format!("before:{kind}"), format!("after:{kind}")]);
    let points = around.chain(["after:loop_begin".into(), "after:loop_claim".into()]);
    points.filter(|_| setting("LOOPGATE_CRASH_POINTS").is_some()).collect()
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// Stops the PostgreSQL that `scripts/postgres` made in `folder`, cleanly or not, for less than a lease or more.
fn restart_postgres(folder: &str, rng: &mut Rng) {
    let script = |command| {
        let mut script = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/postgres"));
        assert!(script.args([command, folder]).status().unwrap().success());
    };
    script(if rng.bool() { "stop" } else { "crash" });
    thread::sleep(Duration::from_millis(rng.u64(0..3_000)));
    script("start");
}

/// What the people, the killer and the checks share.
struct Trial {
    home: Home,
    cluster: Cluster,
    inbox: Inbox,
    /// Takes the HTTP actions.
    mock: Mock,
    tether: Tether,
    /// No more runs are to be started.
    winding_down: AtomicBool,
    tally: Tally,
}

#[derive(Debug, Default)]
struct Tally {
    runs: AtomicUsize,
    acknowledged_writes: AtomicUsize,
    approvals: AtomicUsize,
    doubts: AtomicUsize,
    wakes: AtomicUsize,
}

/// Sets its flag when dropped, so that a panic in one thread ends the others too.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn kills_under_load_lose_nothing_and_repeat_nothing() {
    let (seed, points) = (setting("LOOPGATE_CRASH_SEED").unwrap_or(1), named_points());
    let wanted = setting("LOOPGATE_CRASH_KILLS").map_or(16.max(2 * points.len()), |kills| kills as usize);
    let home = Home::new();
    let trial = &Trial {
        cluster: Cluster::start(&home, std::env::var("LOOPGATE_CRASH_DATABASE_URL").ok()),
        inbox: Inbox::default(),
        mock: Mock::start(|_| thread::sleep(Duration::from_millis(20))),
        tether: Tether::new(&home),
        winding_down: AtomicBool::new(false),
        tally: Tally::default(),
        home,
    };
    let (mut rng, began, finished) = (Rng::with_seed(seed), Instant::now(), &AtomicBool::new(false));
    let (mut at_random, mut at_points, mut freezes, mut restarts) = (0, 0, 0, 0);
    let postgres = std::env::var("LOOPGATE_CRASH_POSTGRES").ok();

    thread::scope(|scope| {
        let (_finish, wind_down) = (Raise(finished), Raise(&trial.winding_down));
        scope.spawn(move || trial.inbox.collect(trial, finished));
        let people: Vec<_> = (0..PEOPLE).map(|number| Person::new(trial, number, rng.fork())).collect();
        let people: Vec<_> = people.into_iter().map(|person| scope.spawn(|| person.work())).collect();

        let mut points = points.iter().cycle();
        while at_random + at_points < wanted && !trial.winding_down.load(Relaxed) {
            thread::sleep(Duration::from_millis(rng.u64(0..400)));
            // Now and then every server dies at once, as with the machine.
            let victim = rng.usize(..trial.cluster.size());
            let victims = if rng.u8(..8) == 0 { 0..trial.cluster.size() } else { victim..victim + 1 };
            victims.clone().for_each(|victim| trial.cluster.kill(victim));
            at_random += 1;
            victims.clone().filter(|other| *other != victim).for_each(|other| trial.cluster.revive(&trial.home, other));
            if let Some(point) = points.next() {
                trial.cluster.crash_at(&trial.home, victim, point);
                at_points += 1;
            }
            trial.cluster.revive(&trial.home, victim);
            match (&postgres, at_random % 4) {
                (Some(_), 1 | 3) => {
                    trial.cluster.freeze(rng.usize(..trial.cluster.size()), &mut rng);
                    freezes += 1;
                }
                (Some(folder), 2) => {
                    restart_postgres(folder, &mut rng);
                    restarts += 1;
                }
                _ => {}
            }
        }
        drop(wind_down);
        // The inbox stays open until the last of them is done, so that one failure does not cause others.
        assert_eq!(people.into_iter().filter_map(|person| person.join().err()).count(), 0);
    });

    assert_eq!(trial.home.read("overlaps"), "", "an act started while an earlier one of its run was alive");
    until("no process of any hook is left", || !trial.tether.is_held());
    assert!(trial.tally.approvals.load(Relaxed) > 0);
    println!(
        "seed {seed}: {at_random} kills at random and {at_points} at {} named points, {freezes} freezes, {restarts} database restarts, in {:.0?}; {:?}",
        points.len(),
        began.elapsed(),
        trial.tally
    );
}
