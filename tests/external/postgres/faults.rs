//! A server freezes, the database restarts, connections are cut.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::proxy::{Fate, Proxy};
use super::{counting, events, gated, has_process, serve_apart};
use crate::support::{Api, Home, assert_has, eventually, until};

/// Starts an approved action that notes its process id and waits for the file `go`. Gives both ids.
fn start_action(home: &Home, api: &Api) -> (String, String) {
    let act = format!("cd '{}'; echo $$ >> started; until test -e go; do sleep 0.05; done", home.project().display());
    let id = api.start(gated(&act));
    api.rest(&id);
    api.decide(&id, "gate-0", "approve", Value::Null).expect(200);
    (id, eventually("the action starts", || Some(home.read("started")).filter(|id| id.ends_with('\n'))))
}

#[test]
fn a_frozen_servers_run_moves_and_on_thawing_it_ends_its_hook_and_serves_on() {
    let cluster = Cluster::create();
    let home = cluster.home();
    let frozen = serve_apart(&home, "a", "4s");
    let (id, process) = start_action(&home, &frozen);
    let other = serve_apart(&home, "b", "1m");
    frozen.signal(Signal::STOP);
    let run = other.rest(&id);
    assert_has(&run, json!({"pending": {"kind": "in_doubt"}}));
    assert!(run["pending"]["reason"].as_str().unwrap().contains("may still act"));
    let journal = other.items(&format!("/runs/{id}/events"));

    frozen.signal(Signal::CONT);
    until("the hook is ended", || !has_process(&process));
    other.terminate();
    until("it has joined again", || frozen.get("/healthz").status == 200);
    assert_has(&frozen.run(counting(3)), json!({"iterations": 3}));
    assert_eq!(frozen.items(&format!("/runs/{id}/events")), journal);
    assert_has(&frozen.answer(&run, "respond", json!("it happened")), json!({"status": "succeeded"}));
    assert_eq!(home.read("started"), process);
}

#[test]
fn a_restart_within_the_lease_interrupts_nothing() {
    let cluster = Cluster::create();
    let home = cluster.home();
    let server = serve_apart(&home, "a", "5m");
    let (id, process) = start_action(&home, &server);
    cluster.run(&["crash"]);
    until("it reports the outage", || server.get("/healthz").status == 503);
    home.write("go", "");
    until("the action is over", || !has_process(&process));
    cluster.run(&["start"]);
    assert_has(&server.rest(&id), json!({"status": "succeeded"}));
    assert_eq!((home.read("started"), events(&server, &id, "loop_release")), (process, vec![]));

    // Now with every pooled connection stale, and no request that has found out.
    cluster.run(&["stop"]);
    cluster.run(&["start"]);
    assert_has(&server.run(counting(3)), json!({"iterations": 3}));
}

#[test]
fn an_outage_past_the_lease_ends_the_hooks_while_it_lasts() {
    let cluster = Cluster::create();
    let home = cluster.home();
    let server = serve_apart(&home, "a", "4s");
    let (id, process) = start_action(&home, &server);
    cluster.run(&["stop"]);
    until("the hook is ended", || !has_process(&process));
    cluster.run(&["start"]);
    assert_has(&server.rest(&id), json!({"pending": {"kind": "in_doubt"}}));
    assert_has(&server.run(counting(3)), json!({"iterations": 3}));
}

#[test]
fn a_database_that_takes_no_writes_is_unhealthy() {
    let cluster = Cluster::create();
    let home = cluster.home();
    let server = home.serve();
    server.get("/healthz").expect(200);
    home.database.as_ref().unwrap().sql(
        "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET default_transaction_read_only = on', current_database()); END $$;
         COMMIT; SELECT pg_terminate_backend(pid)::TEXT FROM pg_stat_activity WHERE application_name = 'loopgate'",
    );
    until("it says why", || server.get("/healthz").text.contains("read-only"));
    server.get("/runs").expect(200);
}

#[test]
fn cut_connections_lose_nothing_and_repeat_nothing() {
    let cluster = Cluster::create();
    let home = cluster.home();
    let proxy = Proxy::to(&home.database.as_ref().unwrap().url);
    let server = home.serve_with(|command| {
        command.env("LOOPGATE_DATABASE_URL", &proxy.url).args(["--lease", "5m"]);
    });

    // Of each two commits, one never arrives, and the other's answer is lost.
    let mut fates = [Fate::CutBefore, Fate::CutAfter].into_iter().cycle();
    proxy.decide(move |sent| if sent.ends_with(b"COMMIT\0") { fates.next().unwrap() } else { Fate::Passed });
    let run = server.run(gated(&format!("echo once >> '{}/acted'", home.project().display())));
    let id = run["id"].as_str().unwrap();
    server.post(&format!("/runs/{id}/guidance"), json!({"text": "once"})).expect(200);
    assert_has(&server.answer(&run, "approve", Value::Null), json!({"status": "succeeded"}));
    assert_eq!((home.read("acted").as_str(), events(&server, id, "loop_guidance").len()), ("once\n", 1));
    assert!(proxy.cuts() >= 8);

    let (mut random, cuts) = (fastrand::Rng::with_seed(1), proxy.cuts());
    proxy.decide(move |_| *[Fate::CutBefore, Fate::CutAfter].get(random.usize(..60)).unwrap_or(&Fate::Passed));
    let mut spec = counting(150);
    spec["act"] = json!(format!("echo $LOOPGATE_ITERATION | tee -a '{}/counted'", home.project().display()));
    let id = server.start(spec);
    assert_has(&server.rest(&id), json!({"iterations": 150}));
    assert!(proxy.cuts() > cuts + 5);
    proxy.decide(|_| Fate::Passed);
    assert_eq!(home.read("counted"), (0..150).map(|iteration| format!("{iteration}\n")).collect::<String>());
    for iteration in 0..150 {
        assert_eq!(server.get(&format!("/runs/{id}/steps/{iteration}/output")).text.lines().count(), 2);
    }
}

#[test]
fn a_change_that_loses_a_deadlock_is_made_again() {
    let cluster = Cluster::create();
    let home = cluster.home();
    let (server, database) = (home.serve(), home.database.as_ref().unwrap());
    // A sequence is not rolled back, so every other try fails.
    database.sql(
        "CREATE SEQUENCE tries;
         CREATE FUNCTION clash() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('tries') % 4 = 1 THEN RAISE deadlock_detected; END IF;
             IF currval('tries') % 4 = 3 THEN RAISE serialization_failure; END IF;
             RETURN NULL;
         END $$;
         CREATE TRIGGER clash AFTER INSERT ON events EXECUTE FUNCTION clash()",
    );
    assert_has(&server.answer(&server.run(gated("true")), "approve", Value::Null), json!({"status": "succeeded"}));
    assert!(database.sql("SELECT last_value::TEXT FROM tries")[0].parse::<u32>().unwrap() >= 8);
}
