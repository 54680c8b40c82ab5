//! Worker hooks, the `/work` routes and `loopgate worker`.

use std::process::Child;

use serde_json::{Value, json};

use crate::support::{Api, Home, Reply, Server, Tether, assert_has, lasting_address, until};

#[track_caller]
fn claim(api: &Api, lease: f64) -> Value {
    api.post("/work/claim", json!({"worker": "w", "wait": 60, "lease": lease})).expect(200)
}

fn post(api: &Api, job: &Value, route: &str, body: Value) -> Reply {
    api.post(&format!("/work/{}/{route}", job["receipt"].as_str().unwrap()), body)
}

#[track_caller]
fn assert_no_job(api: &Api) {
    api.post("/work/claim", json!({"worker": "w"})).expect(204);
}

/// Starts a run whose act is the worker's, and approves it.
fn approved(api: &Api, act: Value) -> String {
    let run = api.run(json!({"act": act, "verify": {"replies": [{"goal_met": true}]}, "gate": {"always": true}}));
    let id = run["id"].as_str().unwrap();
    api.decide(id, "gate-0", "approve", Value::Null).expect(200);
    id.into()
}

#[test]
fn a_worker_on_another_server_answers_each_phase_and_a_vanished_one_is_fenced() {
    let home = Home::new();
    let (server, other) = (home.serve(), home.serve());
    let worker = json!({"worker": "w"});
    let id = server.start(json!({"act": worker, "verify": [worker, worker], "input": {"n": 1}}));

    let (lost, act) = (claim(&other, 0.05), claim(&other, 600.0));
    assert_has(&act, json!({"attempt": 2, "request": {"phase": "act", "run_id": id, "input": {"n": 1}}}));
    assert_eq!(lost["request"], act["request"]);
    post(&other, &lost, "heartbeat", json!({})).expect(409);
    post(&other, &lost, "reply", json!({"observation": "late"})).expect(409);
    post(&other, &act, "heartbeat", json!({})).expect(200);
    post(&other, &act, "reply", json!({"observation": "done", "tokens": 7})).expect(200);
    post(&other, &act, "reply", json!({"observation": "again"})).expect(409);
    for _ in 0..2 {
        let verify = claim(&server, 600.0);
        assert_has(&verify["request"], json!({"phase": "verify", "observation": "done"}));
        assert_eq!(post(&server, &verify, "reply", json!({})).expect(422)["pointer"], "/goal_met");
        post(&server, &verify, "reply", json!({"goal_met": true})).expect(200);
    }
    assert_has(&server.rest(&id), json!({"status": "succeeded", "tokens_used": 7}));
}

#[test]
fn an_approved_call_whose_worker_vanishes_is_in_doubt_unless_it_is_idempotent() {
    let home = Home::new();
    let server = home.serve();
    let id = approved(&server, json!({"worker": "w"}));
    let lost = claim(&server, 0.05);
    let run = server.rest(&id);
    assert_has(&run, json!({"status": "paused", "pending": {"kind": "in_doubt"}}));
    assert_no_job(&server);
    post(&server, &lost, "reply", json!({})).expect(409);
    server.decide(&id, "doubt-0", "approve", Value::Null).expect(200);
    post(&server, &claim(&server, 600.0), "reply", json!({})).expect(200);
    assert_eq!(server.rest(&id)["status"], "succeeded");

    let id = approved(&server, json!({"worker": "w", "idempotent": true}));
    let (lost, again) = (claim(&server, 0.05), claim(&server, 600.0));
    assert_eq!(lost["request"]["idempotency_key"], again["request"]["idempotency_key"]);
    post(&server, &again, "reply", json!({})).expect(200);
    assert_eq!(server.rest(&id)["status"], "succeeded");
}

#[test]
fn the_job_of_a_call_that_is_paused_cancelled_or_out_of_time_is_withdrawn() {
    let home = Home::new();
    let server = home.serve();
    let id = server.start(json!({"verify": {"worker": "w"}}));
    for halt in ["pause", "cancel"] {
        server.post(&format!("/runs/{id}/resume"), json!({})).expect(200);
        let job = claim(&server, 600.0);
        server.post(&format!("/runs/{id}/{halt}"), json!({})).expect(200);
        server.rest(&id);
        post(&server, &job, "reply", json!({"goal_met": true})).expect(409);
        assert_no_job(&server);
    }

    // What no worker has claimed surely has not run, so a pause or cancel does not wait and nothing is in doubt.
    let halted = |halt: &str| {
        let id = approved(&server, json!({"worker": "w"}));
        let status = || server.get(&format!("/runs/{id}/decisions/gate-0")).json["status"].clone();
        until("it is on offer", || status() == "executing");
        server.post(&format!("/runs/{id}/{halt}"), json!({})).expect(200);
        let run = server.rest(&id);
        assert_no_job(&server);
        json!({"id": id, "status": run["status"], "reason": run["reason"], "approval": status()})
    };
    assert_has(&halted("cancel"), json!({"status": "cancelled", "reason": "cancelled by admin", "approval": "void"}));
    let paused = halted("pause");
    assert_has(&paused, json!({"status": "paused", "approval": "resolved"}));
    let id = paused["id"].as_str().unwrap();
    server.post(&format!("/runs/{id}/resume"), json!({})).expect(200);
    post(&server, &claim(&server, 600.0), "reply", json!({"observation": "once"})).expect(200);
    assert_has(&server.rest(id), json!({"status": "succeeded", "iterations": 1, "last_step": {"observation": "once"}}));

    let id = approved(&server, json!({"worker": "w", "timeout": 0.05}));
    assert_has(&server.rest(&id), json!({"last_step": {"failed": true}}));
    assert_no_job(&server);
}

#[test]
fn a_restart_loses_no_claim_and_repeats_no_approved_call() {
    let home = Home::new();
    for stop in [Server::kill, |server: Server| assert!(server.terminate().success())] {
        let server = home.serve();
        let gated = approved(&server, json!({"worker": "w"}));
        let act = claim(&server, 600.0);
        let plain = server.start(json!({"verify": {"worker": "w"}}));
        let verify = claim(&server, 600.0);
        stop(server);

        let server = home.serve();
        until("both are driven again", || server.items("/runs?status=running").len() == 2);
        assert_no_job(&server);
        post(&server, &act, "reply", json!({"observation": "once"})).expect(200);
        post(&server, &verify, "reply", json!({"goal_met": true})).expect(200);
        assert_has(&server.rest(&gated), json!({"status": "succeeded", "last_step": {"observation": "once"}}));
        assert_has(&server.rest(&plain), json!({"status": "succeeded", "iterations": 1}));
    }
}

/// A `loopgate worker`, which is killed when dropped.
struct Worker(Child);

impl Worker {
    fn start(home: &Home, api: &Api, command: &[&str]) -> Worker {
        let mut worker = home.loopgate();
        worker.env("TMPDIR", home.path("home")).args(["--url", &api.url, "worker", "w", "--"]);
        Worker(worker.args(command).spawn().unwrap())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn a_command_works_as_a_shell_hook_would_and_rides_out_a_restart() {
    let home = Home::new();
    let address = lasting_address();
    let server = home.serve_at(&address);
    let script = r#"case $LOOPGATE_PHASE in
        gather) echo "it's \$(text) $1$LOOPGATE_TOKEN" ;;
        act) cat >> acted; until [ -e go ]; do sleep 0.02; done; echo acted ;;
        verify) grep -q '"output":"acted' "$LOOPGATE_REQUEST" ;;
    esac"#;
    let _worker = Worker::start(&home, &server, &["sh", "-c", script, "sh", "two words"]);
    let worker = json!({"worker": "w"});
    let id = server.start(json!({"gather": worker, "act": worker, "verify": worker}));
    until("the act has begun", || !home.read("acted").is_empty());
    server.kill();
    home.write("go", "");

    assert_has(&home.serve_at(&address).rest(&id), json!({"status": "succeeded", "iterations": 1}));
    assert_eq!(home.read("acted"), "it's $(text) two words");
}

#[test]
fn a_command_that_ran_no_tests_has_not_passed() {
    let home = Home::new();
    let server = home.serve();
    let summary = "test result: ok. 0 passed; 0 failed; 0 ignored; 0 measured; 4 filtered out; finished in 0.00s";
    let _worker = Worker::start(&home, &server, &["echo", summary]);
    let run = server.run(json!({"verify": {"worker": "w"}, "stop": {"max_iterations": 1}}));
    assert_has(&run, json!({"status": "stopped", "last_step": {"vetoed": true}}));
}

#[test]
fn a_command_that_fails_says_why_and_one_that_is_cancelled_is_ended() {
    let home = Home::new();
    let (server, tether) = (home.serve(), Tether::new(&home));
    let script = tether.tie("[ $LOOPGATE_PHASE = act ] || { echo no luck >&2; exit 3; }; touch begun; sleep 600");
    let _worker = Worker::start(&home, &server, &[&script]);
    let run = server.run(json!({"gather": {"worker": "w"}, "verify": "true"}));
    assert!(run["status"] == "failed" && run["reason"].as_str().unwrap().contains("code 3: no luck"), "{run}");

    let id = server.start(json!({"act": {"worker": "w"}, "verify": "false"}));
    until("the act has begun", || home.project().join("begun").exists());
    server.post(&format!("/runs/{id}/cancel"), json!({})).expect(200);
    until("it is ended", || !tether.is_held());
}

#[test]
fn idle_timeout_bounds_a_workers_silence_whatever_lease_it_asks_for() {
    let home = Home::new();
    let server = home.serve();
    let id = approved(&server, json!({"worker": "w", "idle_timeout": 0.05}));
    assert_eq!(claim(&server, 600.0)["lease"], 0.05);
    assert_eq!(server.rest(&id)["pending"]["kind"], "in_doubt");
}
