//! `loopgate run` beside a server.

use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::*;
use crate::support::{Mock, Tether, assert_has, eventually};

/// It is killed when dropped.
struct Foreground(Child);

impl Foreground {
    /// Returns once the run, whose id is `mine`, exists.
    fn start(home: &Home, api: &Api, mut spec: Value) -> Foreground {
        spec["id"] = json!("mine");
        let file = home.path("spec.json");
        std::fs::write(&file, spec.to_string()).unwrap();
        let mut run = home.loopgate();
        run.args(["run", "--wait"]).arg(file).env("WHOSE", "the shell's").stderr(Stdio::null());
        let run = Foreground(run.spawn().unwrap());
        until("the run exists", || api.get("/runs/mine").status == 200);
        run
    }
}

impl Drop for Foreground {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn a_killed_run_is_taken_over_by_resume_and_never_by_a_server() {
    let home = Home::new();
    let (server, tether) = (home.serve(), Tether::new(&home));
    let act = tether.tie(&format!("echo \"$WHOSE\" >> lines; {AWAIT_GO}"));
    let run = Foreground::start(&home, &server, json!({"act": act, "verify": passing()}));
    until("the act starts", || home.read("lines") == "the shell's\n");
    drop(run);

    until("the server frees the run", || server.get("/runs/mine").json["status"] == "queued");
    assert!(!tether.is_held());
    assert_has(
        &server.get("/runs/mine?wait=0.5").json,
        json!({"status": "queued", "resume_command": "loopgate resume mine"}),
    );
    home.write("go", "");
    let resumed = home.loopgate().args(["resume", "mine"]).env("WHOSE", "another shell's").output().unwrap();
    assert!(resumed.status.success(), "{resumed:?}");
    assert_eq!(home.read("lines"), "the shell's\nanother shell's\n");
}

/// With `--nocapture` it prints how soon, for docs/guarantees.md.
#[test]
fn a_decision_given_to_a_server_moves_the_run_in_another_process() {
    const ROUNDS: usize = 20;
    let (home, (acted, acts)) = (Home::new(), mpsc::channel());
    let (server, mock) = (home.serve(), Mock::start(move |_| acted.send(Instant::now()).unwrap()));
    let mut spec = gated(mock.hook("/act"));
    let verdicts: Vec<_> = (1..=ROUNDS).map(|round| json!({"goal_met": round == ROUNDS})).collect();
    (spec["verify"], spec["stop"]) = (json!({"replies": verdicts}), json!({"max_iterations": ROUNDS}));
    let mut run = Foreground::start(&home, &server, spec);

    let approve = |round| {
        let key = format!("gate-{round}");
        until("it asks", || server.rest("mine")["pending"]["key"] == key);
        let sent = Instant::now();
        server.decide("mine", &key, "approve", Value::Null).expect(200);
        acts.recv_timeout(Duration::from_secs(90)).unwrap() - sent
    };
    let mut delays: Vec<_> = (0..ROUNDS).map(approve).collect();
    assert!(eventually("it exits", || run.0.try_wait().unwrap()).success());
    assert_eq!(mock.received("/act").len(), ROUNDS);
    delays.sort();
    println!("from the answer to the action: median {:?}, longest {:?}", delays[ROUNDS / 2], delays[ROUNDS - 1]);
}
