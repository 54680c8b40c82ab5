//! A queue's limits, and its ledger.

use serde_json::{Value, json};

use super::{Queue, hopeless, verdict};
use crate::support::{Home, assert_has, until};

fn spending(tokens: u64, usd: f64) -> Value {
    json!({"act": {"replies": [{"tokens": tokens, "cost_usd": usd}]}, "verify": verdict(true), "stop": {"max_iterations": 100}})
}

#[test]
fn running_tasks_together_stay_within_the_budget() {
    let home = Home::new();
    let server = home.serve();
    let tasks = json!([hopeless("a"), hopeless("b"), hopeless("c"), hopeless("d")]);
    let queue = Queue::put(&server, json!({"spec": spending(10, 0.25), "concurrency": 3, "token_budget": 90}));
    assert_has(&queue.add(tasks).rest(), json!({"status": "stopped", "reason": "token budget exhausted (90/90)"}));
    // The queue cut them short, so they have lost no attempt.
    assert_has(&queue.rest()["counts"], json!({"pending": 4}));

    Queue::put(&server, json!({"spec": spending(10, 0.25), "concurrency": 2, "cost_budget": 4.25}));
    assert_has(&queue.rest(), json!({"stop": "cost_budget", "cost_usd": 4.25, "tokens_used": 170}));
    let wakes = server.items("/wakes").into_iter().filter(|wake| wake["kind"] == "queue_stopped");
    assert_eq!(wakes.map(|wake| wake["payload"]["stop"].clone()).collect::<Vec<_>>(), ["token_budget", "cost_budget"]);
}

#[test]
fn a_task_that_was_parked_comes_back_to_what_is_left_of_the_budget() {
    let home = Home::new();
    let server = home.serve();
    let asks =
        json!({"id": "a", "verify": {"replies": [{"goal_met": false, "escalate": "go on?"}, {"goal_met": false}]}});
    let mut spec = spending(10, 0.0);
    // Only the lower budget can end it, however late the queue hears of the answer.
    (spec["interval"], spec["stop"]) = (json!("50ms"), json!({"max_iterations": 1_000_000}));
    let queue = Queue::put(&server, json!({"spec": spec, "token_budget": 1_000_000}));
    queue.add(json!([asks])).rest();
    Queue::put(&server, json!({"spec": spec, "token_budget": 30}));
    let run = server.answer(&queue.run_of("a"), "approve", Value::Null);
    assert_has(&run, json!({"stop": "token_budget", "spec": {"stop": {"token_budget": 30}}}));
}

#[test]
fn the_end_time_cuts_what_is_running_and_starts_nothing_more() {
    let home = Home::new();
    let server = home.serve();
    let queue = Queue::put(&server, json!({"spec": {"act": "sleep 600", "verify": verdict(false)}, "until": "2s"}));
    assert_has(
        &queue.add(json!([{"id": "a"}, {"id": "b"}])).rest(),
        json!({"stop": "until", "counts": {"pending": 2}}),
    );
    assert!(queue.ledger().iter().all(|line| line["task"] == "a" && line["stop"] == "until"));
    assert!(server.put("/queues/q", json!({"spec": {"verify": "true"}, "until": "dawn"})).text.contains("07:00"));
}

#[test]
fn spikes_in_a_row_hold_back_the_next_start() {
    let home = Home::new();
    let server = home.serve();
    let act = json!({"replies": ([10, 10, 10, 100, 500].map(|tokens| json!({"tokens": tokens})))});
    let verify = json!({"replies": ([false, false, false, false, true].map(|met| json!({"goal_met": met})))});
    let queue = Queue::put(&server, json!({"spec": {"act": act, "verify": verify}}));
    queue.add(json!([{"id": "a"}, {"id": "b"}]));
    until("both have run", || queue.ledger().len() == 2);
    let at =
        |line: usize, field: &str| queue.ledger()[line][field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(at(1, "started_at").as_millisecond() - at(0, "ended_at").as_millisecond() >= 1000);
}

#[test]
fn the_ledger_adds_up_as_json_and_as_csv() {
    let home = Home::new();
    let server = home.serve();
    let mut spec = spending(7, 0.1);
    spec["stop"]["max_iterations"] = json!(2);
    let queue = Queue::put(&server, json!({"spec": spec}));
    queue.add(json!([{"id": "=1+1"}, hopeless("b")])).rest();
    let run = queue.run_of("b")["id"].as_str().unwrap().to_owned();
    server.post(&format!("/runs/{run}/resume"), json!({"stop": {"max_iterations": 3}})).expect(200);
    until("the resumed run is counted", || queue.task("b")["tokens_used"] == 49);

    let ledger = server.get("/queues/q/ledger").expect(200);
    assert_has(&ledger["totals"], json!({"tokens_used": 56, "cost_usd": 0.8}));
    let line = |verdict, tokens| json!({"verdict": verdict, "tokens_used": tokens});
    assert_has(
        &ledger["items"],
        json!([line("succeeded", 7), line("stopped", 14), line("stopped", 14), line("stopped", 21)]),
    );

    let file = server.get("/queues/q/ledger?format=csv").text;
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_reader(file.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(rows[0]["task"], "'=1+1");
    for column in ["tokens_used", "cost_usd", "elapsed"] {
        let sum: f64 = rows.iter().map(|row| row[column].parse::<f64>().unwrap()).sum();
        assert!((sum - ledger["totals"][column].as_f64().unwrap()).abs() < 1e-6, "{column}: {file}");
    }
}
