//! Mode `propose`.

use serde_json::{Value, json};

use super::{Queue, passing};
use crate::support::{Home, assert_has};

#[test]
fn nothing_starts_until_a_person_approves_or_picks_a_ready_task() {
    let home = Home::new();
    let server = home.serve();
    server.put("/queues/q", json!({"spec": passing()})).expect(200);
    let queue = Queue(&server);
    let decide = |n: u32, decision: &str, payload: Value| {
        server.post(&format!("/queues/q/decisions/discovery-{n}"), json!({"decision": decision, "payload": payload}))
    };
    queue.add(json!([{"id": "a"}])).add(json!([{"id": "b", "priority": 1}, {"id": "c", "depends_on": ["a"]}]));

    let inbox = server.items("/decisions?status=pending");
    let triage = json!({"ready": ["b", "a"], "recommended": "b", "blocked": [{"id": "c", "reason": "blocked by a"}]});
    assert_has(
        &json!(inbox),
        json!([{"key": "discovery-1", "queue": "q", "action": "b", "context": {"triage": triage}}]),
    );
    let wake = json!({"kind": "decision_request", "payload": {"key": "discovery-1", "queue": "q"}});
    assert_has(&json!(server.items("/wakes")), json!([wake]));
    assert_eq!(decide(0, "approve", Value::Null).expect(409)["code"], "decision_void");
    decide(1, "edit", json!("c")).expect(422);
    assert_has(&queue.rest(), json!({"attempts": 0, "pending": {"key": "discovery-1"}}));

    assert_has(&decide(1, "edit", json!("a")).expect(200), json!({"status": "executed", "outcome": {"task": "a"}}));
    decide(1, "edit", json!("a")).expect(200);
    decide(1, "approve", Value::Null).expect(409);
    assert_has(&queue.rest(), json!({"attempts": 1, "pending": {"key": "discovery-2", "action": "b"}}));

    decide(2, "approve", Value::Null).expect(200);
    assert_has(&queue.rest()["pending"], json!({"key": "discovery-3", "action": "c"}));
    decide(3, "respond", json!("not tonight")).expect(200);
    assert_has(&queue.rest(), json!({"status": "idle", "pending": null, "attempts": 2}));

    server.post("/queues/q/resume", json!({})).expect(200);
    assert!(String::from_utf8_lossy(&home.cli(&["decisions"]).stdout).contains("discovery-4"));
    assert!(home.cli(&["decide", "queues/q", "discovery-4", "approve"]).status.success());
    assert_has(&queue.task_once("c", "done"), json!({"attempts": 1}));
}

#[test]
fn a_proposal_stays_small_however_many_tasks_there_are() {
    let home = Home::new();
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": passing(), "mode": "propose"}));
    let task = |n: usize| json!({"id": format!("t{n}"), "depends_on": Vec::from_iter((n % 2 == 1).then_some("t0"))});
    let proposal = queue.add((0..3000).map(task).collect()).rest()["pending"].clone();
    assert!(proposal.to_string().len() < 10_000);
    server.post("/queues/q/decisions/discovery-0", json!({"decision": "edit", "payload": "t998"})).expect(200);
    queue.task_once("t998", "done");
}
