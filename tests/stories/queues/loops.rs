//! Named loops and their schedules.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::passing;
use crate::support::{Home, assert_has, until};

const EVERY_SECOND: &str = "* * * * * *";

#[test]
fn a_token_that_may_only_start_loops_chooses_the_goal_and_nothing_else() {
    let home = Home::new();
    let server = home.serve();
    server.put("/loops/fix", json!({"spec": passing()})).expect(200);
    let token = server.post("/tokens", json!({"name": "ci", "scopes": ["start"]})).json["token"].clone();
    let ci = server.with_token(token.as_str().unwrap());

    let start = json!({"id": "one", "goal": "Mend it", "input": {"pr": 7}});
    let run = ci.post("/loops/fix/runs?wait=30s", start.clone()).expect(201);
    assert_has(&run, json!({"status": "succeeded", "labels": {"loop": "fix"}, "spec": start}));
    ci.post("/loops/fix/runs", start).expect(200);
    ci.post("/loops/fix/runs", json!({"verify": "true"})).expect(422);
    ci.post("/loops/other/runs", json!({})).expect(404);
    ci.put("/loops/fix", json!({"spec": passing()})).expect(403);
    ci.post("/queues/q/tasks", json!({"tasks": []})).expect(403);

    server.post("/loops/fix/runs", json!({"id": "theirs"})).expect(201);
    ci.post("/loops/fix/runs", json!({"id": "theirs"})).expect(403);
}

#[test]
fn a_bad_schedule_is_refused_with_its_cause() {
    let home = Home::new();
    let server = home.serve();
    for (schedule, pointer) in [
        (json!("every day"), "/schedule/cron"),
        (json!("0 0 30 2 *"), "/schedule/cron"),
        (json!({"cron": "0 3 * * *", "time_zone": "Mars/Olympus"}), "/schedule/time_zone"),
    ] {
        assert_eq!(
            server.put("/loops/x", json!({"spec": passing(), "schedule": schedule})).expect(422)["pointer"],
            pointer
        );
    }
}

#[test]
fn a_firing_never_doubles_with_two_servers_or_after_a_restart() {
    let home = Home::new();
    let (first, second) = (home.serve(), home.serve());
    first.put("/loops/tick", json!({"spec": passing(), "schedule": EVERY_SECOND})).expect(200);
    until("it has fired twice", || second.items("/runs").len() >= 2);
    first.kill();
    let _again = home.serve();
    until("it has fired four times", || second.items("/runs").len() >= 4);
    let runs = second.items("/runs?label=loop=tick");
    let seconds: HashSet<_> = runs.iter().map(|run| &run["created_at"].as_str().unwrap()[..19]).collect();
    assert_eq!(seconds.len(), runs.len());
    assert_eq!(runs[0]["started_by"], "schedule:tick");
}

#[test]
fn a_firing_is_skipped_until_the_last_run_has_ended() {
    let home = Home::new();
    let server = home.serve();
    let mut spec = passing();
    spec["gate"] = json!({"always": true});
    server.put("/loops/tick", json!({"spec": spec, "schedule": {"cron": EVERY_SECOND}})).expect(200);
    until("a firing is skipped", || server.get("/loops/tick").expect(200)["skipped"] != 0);
    let runs = server.items("/runs");
    assert_eq!(runs.len(), 1);
    server.answer(&server.rest(runs[0]["id"].as_str().unwrap()), "approve", Value::Null);
    until("it fires again", || server.items("/runs").len() == 2);
}
