//! Triage, and how tasks move through a queue in mode `auto`.

use axum::Json;
use serde_json::{Value, json};

use super::{Queue, hopeless, passing, verdict};
use crate::support::{Home, Mock, assert_has, eventually, until};
use crate::vectors::cases;

#[test]
fn triage_matches_the_vectors_and_so_does_a_queue() {
    let home = Home::new();
    let server = home.serve();
    for case in cases(include_str!("../../vectors/triage.jsonl")) {
        let (input, expected) = (&case["input"], &case["expected"]);
        let reply = server.post("/triage", input.clone());
        if let Some(error) = expected.get("error") {
            assert_eq!(&reply.expect(422)["code"], error);
            continue;
        }
        assert_has(&reply.expect(200), expected.clone());
        let queue = format!("/queues/{}", case["name"].as_str().unwrap());
        server.put(&queue, json!({"spec": passing()})).expect(200);
        server
            .post(&format!("{queue}/tasks"), json!({"tasks": input["candidates"], "done": input["done"]}))
            .expect(200);
        assert_has(&server.get(&format!("{queue}/triage")).expect(200), expected.clone());
    }
}

#[test]
fn a_bad_batch_is_refused_whole_and_names_the_entry() {
    let home = Home::new();
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": passing(), "mode": "propose"}));
    queue.add(json!([{"id": "held"}])).add(json!([{"id": "held"}]));
    for (second, status, named) in [
        (json!({"id": "a"}), 422, "tasks.1.id: duplicate id `a`"),
        (
            json!({"id": "b", "dependson": []}),
            422,
            "tasks.1.dependson: unknown field `dependson`; did you mean `depends_on`?",
        ),
        (json!({"summary": "no id"}), 422, "tasks.1.id: is required"),
        (json!({"id": "b", "verify": " "}), 422, "(in task `b`)"),
        (json!({"id": "held", "priority": 2}), 409, "duplicate id `held`"),
    ] {
        let problem = server.post("/queues/q/tasks", json!({"tasks": [{"id": "a"}, second]})).expect(status);
        assert!(problem["detail"].as_str().unwrap().contains(named), "{problem}");
    }
    assert_eq!(server.items("/queues/q/tasks").len(), 1);
}

#[test]
fn a_cycle_or_an_unknown_dependency_is_the_reason_until_it_is_mended() {
    let home = Home::new();
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": passing()}));
    queue.add(
        json!([{"id": "a", "depends_on": ["b"]}, {"id": "b", "depends_on": ["a"]}, {"id": "c", "depends_on": ["x"]}]),
    );
    assert_has(&queue.rest(), json!({"status": "idle", "attempts": 0}));
    assert_has(&queue.task("a"), json!({"blocked": true, "reason": "blocked by b; it is in a dependency cycle"}));
    assert_has(&queue.task("c"), json!({"blocked": true, "reason": "blocked by x (unknown task)"}));

    server.post("/queues/q/tasks", json!({"tasks": [{"id": "b"}, {"id": "x"}], "replace": true})).expect(200);
    queue.rest();
    queue.add(json!([{"id": "late", "depends_on": ["a", "a", "c"]}])).rest();
    assert_eq!(queue.order(), ["b", "a", "x", "c", "late"]);
}

#[test]
fn a_task_that_fails_for_good_blocks_only_those_that_need_it() {
    let home = Home::new();
    let server = home.serve();
    let mock = Mock::start(|call| Json(json!({"observation": format!("idea {}", call.json["attempt"])})));
    let spec = json!({"act": mock.hook("/act"), "verify": verdict(true), "stop": {"max_iterations": 1}});
    let queue = Queue::put(&server, json!({"spec": spec, "max_attempts": 2}));
    queue.add(json!([hopeless("A"), {"id": "B", "depends_on": ["A"]}, {"id": "D", "summary": "Do D", "payload": [4]}]));

    assert_has(&queue.rest()["counts"], json!({"done": 1, "parked": 1, "pending": 1}));
    assert_eq!(queue.order(), ["A", "D", "A"]);
    assert_has(
        &queue.task("A"),
        json!({"status": "parked", "reason": "attempts used up (2/2): reached max iterations (1/1)"}),
    );
    assert_has(&queue.task("B"), json!({"status": "pending", "reason": "blocked by A"}));
    let requests = mock.received("/act");
    assert_has(&requests[1].json, json!({"goal": "Do D", "input": [4], "task": "D", "queue": "q", "lessons": ""}));
    assert!(requests[2].json["action"].as_str().unwrap().contains("idea 1"), "{}", requests[2].json);

    let first = queue.ledger()[0]["run_id"].as_str().unwrap().to_owned();
    let refusal = server.post(&format!("/runs/{first}/resume"), json!({"stop": {"max_iterations": 5}})).expect(409);
    assert_eq!(refusal["code"], "attempt_superseded");

    server.post("/queues/q/tasks", json!({"tasks": [{"id": "A"}], "replace": true})).expect(200);
    server.post("/queues/q/tasks/A/retry", json!({})).expect(200);
    assert_has(&queue.rest()["counts"], json!({"done": 3, "parked": 0, "pending": 0}));
    server.post("/queues/q/tasks/A/retry", json!({})).expect(409);
}

#[test]
fn a_stubborn_task_never_starves_the_rest() {
    let home = Home::new();
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": passing(), "max_attempts": false, "max_tasks": 7}));
    queue.add(json!([{"id": "stubborn", "priority": 9, "verify": verdict(false)}, {"id": "a"}, {"id": "b"}]));
    assert_has(&queue.rest(), json!({"status": "stopped", "stop": "max_tasks", "counts": {"done": 2, "pending": 1}}));
    assert_eq!(queue.order()[..4], ["stubborn", "a", "b", "stubborn"]);
}

#[test]
fn a_failed_task_waits_for_its_retry() {
    let home = Home::new();
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": passing(), "retry_after": "300ms", "max_attempts": 2}));
    queue.add(json!([hopeless("a")])).rest();
    let at =
        |line: usize, field: &str| queue.ledger()[line][field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(at(1, "started_at").as_millisecond() - at(0, "ended_at").as_millisecond() >= 300);
}

fn gated(verify: Value) -> Value {
    json!({"gather": {"replies": [{"action": "deploy"}]}, "gate": {"always": true}, "act": "true", "verify": verify, "stop": {"max_iterations": 1}})
}

#[test]
fn a_task_that_waits_for_a_person_frees_its_slot_and_goes_on_when_answered() {
    let home = Home::new();
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": gated(verdict(true))}));
    queue.add(json!([{"id": "a"}, hopeless("b"), {"id": "c"}]));
    assert_has(&queue.rest()["counts"], json!({"parked": 3}));

    server.answer(&queue.run_of("a"), "approve", Value::Null);
    assert_has(&queue.task_once("a", "done"), json!({"attempts": 1}));

    // Its approved action ran, so only a person may have it run again.
    server.answer(&queue.run_of("b"), "approve", Value::Null);
    until("b is parked again", || {
        queue.task("b")["reason"].as_str().is_some_and(|why| why.contains("an approved action ran"))
    });
    assert_has(&queue.task("b"), json!({"status": "parked", "attempts": 1}));

    let paused = queue.run_of("c");
    server.post("/queues/q/tasks/c/retry", json!({})).expect(200);
    assert_has(&server.rest(paused["id"].as_str().unwrap()), json!({"status": "cancelled"}));
    assert_has(&queue.task_once("c", "parked"), json!({"attempts": 2}));
    assert_eq!(server.items("/decisions?status=pending").len(), 1);
}

#[test]
fn a_cancelled_task_does_not_restart_by_itself() {
    let home = Home::new();
    let server = home.serve();
    let slow = |id| json!({"id": id, "priority": 1, "verify": "sleep 600"});
    let queue = Queue::put(&server, json!({"spec": passing()}));
    queue.add(json!([slow("a"), slow("b"), {"id": "c"}]));
    let run = queue.task_once("a", "running")["run_id"].as_str().unwrap().to_owned();
    server.post(&format!("/runs/{run}/cancel"), json!({})).expect(200);
    queue.task_once("b", "running");
    server.post("/queues/q/tasks/b/cancel", json!({})).expect(200);

    assert_has(&queue.rest()["counts"], json!({"parked": 1, "cancelled": 1, "done": 1}));
    server.kill();
    let server = home.serve();
    let queue = Queue(&server);
    queue.add(json!([{"id": "d"}])).rest();
    assert_eq!(queue.order(), ["a", "b", "c", "d"]);
    assert_eq!(queue.run_of("b")["status"], "cancelled");
}

#[test]
fn a_paused_queue_starts_nothing() {
    let home = Home::new();
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": passing()}));
    server.post("/queues/q/pause", json!({})).expect(200);
    assert_has(&queue.add(json!([{"id": "a"}])).rest(), json!({"status": "paused", "attempts": 0}));
    server.post("/queues/q/resume", json!({})).expect(200);
    assert_has(&queue.rest(), json!({"status": "idle", "counts": {"done": 1}}));
    server.delete("/queues/q").expect(204);
    server.get("/queues/q/tasks").expect(404);
}

#[test]
fn discover_supplies_tasks_whenever_the_queue_runs_dry() {
    let home = Home::new();
    let server = home.serve();
    let seen = home.path("seen");
    let discover = format!(
        r#"if [ -e {0} ]; then echo '[{{"id": "a"}}, {{"id": "b"}}]'; else touch {0}; echo '{{"tasks": [{{"id": "a"}}], "tokens": 7}}'; fi"#,
        seen.display()
    );
    let queue = Queue::put(&server, json!({"spec": passing(), "discover": discover}));
    assert_has(&queue.rest(), json!({"status": "idle", "attempts": 2, "tokens_used": 7, "counts": {"done": 2}}));
    assert_has(&queue.ledger()[0], json!({"task": null, "tokens_used": 7}));

    Queue::put(&server, json!({"spec": passing(), "discover": r#"echo '[{"name": "c"}]'"#}));
    assert!(queue.rest()["warnings"][0].as_str().unwrap().contains("tasks.0.name"));
}

#[test]
fn discover_is_called_again_after_a_crash_and_a_replaced_one_adds_nothing() {
    let home = Home::new();
    let (server, folder) = (home.serve(), home.project());
    let discover = format!(
        r#"cd {}; echo >> calls; until [ -e go ]; do sleep 0.01; done; echo '{{"tasks": [{{"id": "stale"}}], "tokens": 7}}'"#,
        folder.display()
    );
    Queue::put(&server, json!({"spec": passing(), "discover": discover}));
    until("it is called", || home.read("calls") == "\n");
    server.kill();
    let server = home.serve();
    until("it is called again", || home.read("calls") == "\n\n");

    let queue = Queue::put(&server, json!({"spec": passing()}));
    home.write("go", "");
    until("the call is paid for", || queue.rest()["tokens_used"] == 7);
    assert_eq!(server.items("/queues/q/tasks").len(), 0);
}

#[test]
fn an_approved_action_in_an_episode_that_fails_parks_the_task() {
    let home = Home::new();
    let server = home.serve();
    let spec = json!({"reflexion": {}, "gate": {"always": true}, "act": "true", "verify": {"replies": [{"goal_met": false, "score": 7}]}, "verify_first": false});
    let queue = Queue::put(&server, json!({"spec": spec}));
    queue.add(json!([{"id": "a"}])).task_once("a", "parked");
    assert_eq!(server.answer(&queue.run_of("a"), "approve", Value::Null)["status"], "failed");
    until("only a person may retry it", || {
        queue.task("a")["reason"].as_str().is_some_and(|why| why.ends_with("may retry it"))
    });
    assert_eq!(queue.ledger().len(), 1);
}

#[test]
fn polling_ends_with_the_budget_or_the_end_time() {
    for (limit, tokens, stop) in
        [(json!({"token_budget": 250}), 100, "token_budget"), (json!({"until": "2s"}), 0, "until")]
    {
        let (home, mut settings) = (Home::new(), limit);
        let server = home.serve();
        settings["spec"] = json!({"verify": {"replies": [{"goal_met": false, "tokens": tokens}]}, "verify_first": false, "verify_within": "1h"});
        let queue = Queue::put(&server, settings);
        assert_has(&queue.add(json!([{"id": "a"}])).rest(), json!({"stop": stop, "tokens_used": 3 * tokens}));
    }
}

#[test]
fn kills_and_a_second_server_neither_lose_nor_double_a_task() {
    const TASKS: usize = 300;
    let home = Home::new();
    let (mut first, second) = (home.serve(), home.serve());
    let mock = Mock::start(|_| Json(json!({"tokens": 1})));
    let spec = json!({"act": mock.hook("/act"), "verify": verdict(true)});
    let task =
        |n: usize| json!({"id": n.to_string(), "depends_on": Vec::from_iter(n.checked_sub(7).map(|n| n.to_string()))});
    Queue::put(&first, json!({"spec": spec, "concurrency": 4})).add((0..TASKS).map(task).collect());
    let mut second = Some(second);
    for calls in [40, 120, 200] {
        until("more tasks have run", || mock.received("/act").len() >= calls);
        second.take_if(|_| calls > 40);
        first.kill();
        first = home.serve();
    }
    let queue = Queue(&first);
    let rested = eventually("all are done", || Some(queue.rest()).filter(|queue| queue["counts"]["done"] == TASKS));
    assert_has(&rested, json!({"attempts": TASKS, "tokens_used": TASKS}));
    assert_eq!(first.items("/runs?label=queue=q&limit=1000").len(), TASKS);
    let runs: std::collections::HashSet<_> =
        mock.received("/act").iter().map(|call| call.json["run_id"].to_string()).collect();
    assert_eq!(runs.len(), TASKS);
}
