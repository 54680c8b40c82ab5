//! The loop itself: what counts as success, what hooks are told, and how people steer it.

use axum::Json;
use serde_json::{Value, json};

use crate::support::{Home, Mock, assert_has, eventually, until};

#[test]
fn only_verify_declares_success_and_the_last_allowed_iteration_counts() {
    let home = Home::new();
    let server = home.serve();
    let boasting = server.run(json!({"act": "echo all tests pass", "verify": "exit 1", "stop": {"max_iterations": 2}}));
    assert_has(
        &boasting,
        json!({"status": "stopped", "stop": "max_iterations", "last_step": {"goal_met": false, "observation": {"exit_code": 0}}}),
    );
    let overruling = server.run(
        json!({"verify": r#"echo '{"goal_met": true}' > "$LOOPGATE_REPLY"; exit 1"#, "stop": {"max_iterations": 1}}),
    );
    assert_has(&overruling, json!({"status": "stopped"}));
    let just_in_time = server
        .run(json!({"act": "echo x >> tries", "verify": "test $(wc -l < tries) = 3", "stop": {"max_iterations": 3}}));
    assert_has(
        &just_in_time,
        json!({"status": "succeeded", "stop": "goal_met", "iterations": 3, "baseline_passed": false}),
    );
}

#[test]
fn the_baseline_saves_needless_work() {
    let home = Home::new();
    let server = home.serve();
    assert_has(
        &server.run(json!({"act": "exit 9", "verify": "true"})),
        json!({"status": "succeeded", "iterations": 0, "reason": "already passing"}),
    );

    let missing = server.run(json!({"act": "touch spent", "verify": "no-such-runner", "workdir": home.project()}));
    let reason = missing["reason"].as_str().unwrap();
    assert!(
        missing["status"] == "failed" && reason.contains("no-such-runner") && reason.contains("verify_first = false"),
        "{missing}"
    );
    assert!(!home.project().join("spent").exists());

    let green = |act: &str| {
        server.run(json!({"goal": "add a feature", "act": act, "verify": "true", "workdir": home.project(), "stop": {"max_iterations": 1}}))
    };
    assert_has(&green("true"), json!({"status": "stopped", "last_step": {"vetoed": true}}));
    assert_has(&green("touch half; exit 1"), json!({"status": "stopped"}));
    assert_has(
        &green("touch feature"),
        json!({"status": "succeeded", "reason": "goal met; the check passed before too"}),
    );
}

#[test]
fn the_prompt_carries_the_failing_part_and_not_just_the_tail() {
    let home = Home::new();
    let server = home.serve();
    let verify = "seq 20000; echo 'FAILED tests/test_week.py::test_iso - AssertionError: 52 != 53'; seq 20000; exit 1";
    let id = server.start(json!({"goal": "Accept ISO weeks", "act": "cat > prompt", "verify": verify, "workdir": home.project(), "stop": {"max_iterations": 2}}));
    server.rest(&id);
    let prompt = home.read("prompt");
    assert!(
        ["Accept ISO weeks", "52 != 53", "Attempt 1", "STUCK:"].iter().all(|part| prompt.contains(part))
            && prompt.len() < 20_000,
        "{prompt}"
    );
    assert_eq!(server.get(&format!("/runs/{id}/steps/1/prompt")).text, prompt);
    assert!(server.get(&format!("/runs/{id}/steps/1/output")).text.contains("20000"));
}

#[test]
fn a_template_shapes_what_act_is_told() {
    let home = Home::new();
    let server = home.serve();
    let told = |mut spec: Value| {
        (spec["act"], spec["verify"], spec["stop"]) = (json!("cat"), json!("exit 1"), json!({"max_iterations": 1}));
        server.run(spec)["last_step"]["observation"]["output"].clone()
    };
    assert_eq!(
        told(json!({"goal": "<g>", "input": {"n": 4}, "prompt": "{{ goal }} {{ input.n }} at {{ iteration }}"})),
        "<g> 4 at 0"
    );
    assert_eq!(told(json!({"gather": "echo ticket", "prompt": "Fix the {{ action }}"})), "Fix the ticket");
    assert_eq!(told(json!({"gather": "echo ticket"})), "ticket");
}

#[test]
fn a_review_can_veto_or_escalate_but_never_pass() {
    let home = Home::new();
    let server = home.serve();
    let reviewed = |passes: bool, replies: Value| {
        server.run(json!({"verify": {"replies": [{"goal_met": passes}]}, "review": {"replies": replies}, "stop": {"max_iterations": 2}}))
    };
    assert_has(&reviewed(false, json!([{"approved": true}])), json!({"status": "stopped"}));
    let second_try = reviewed(true, json!([{"approved": false, "detail": "no docs"}, {"approved": true}]));
    assert_has(&second_try, json!({"status": "succeeded", "iterations": 2}));
    assert_has(&reviewed(true, json!([{"detail": "no verdict"}])), json!({"status": "failed"}));
    let unsure = reviewed(true, json!([{"approved": true, "escalate": "is this wanted?"}]));
    assert_has(
        &unsure,
        json!({"status": "paused", "iterations": 1, "pending": {"kind": "escalation", "reason": "is this wanted?"}}),
    );
    assert_has(&server.answer(&unsure, "approve", Value::Null), json!({"status": "succeeded"}));
}

#[test]
fn each_guard_stops_its_own_kind_of_runaway() {
    let home = Home::new();
    let server = home.serve();
    home.write("state", "a");
    let spending = json!({"replies": [{"tokens": 60, "cost_usd": 0.1}]});
    for (mut spec, stop, iterations) in [
        (json!({"act": "exit 3"}), "act_failures", 3),
        (
            json!({"act": "tr ab ba < state > next; mv next state", "workdir": home.project(), "watch": "state"}),
            "stalled",
            3,
        ),
        (json!({"act": spending, "stop": {"cost_budget": 0.3}}), "cost_budget", 3),
        (json!({"act": spending, "stop": {"step_tokens": 59}}), "step_tokens", 1),
        (json!({"act": "sleep 600", "verify_first": false, "stop": {"timeout": 0.2}}), "timeout", 1),
        (
            json!({"act": "echo $$", "stop": {"no_progress": {"window": 3, "repeat": 2, "key": "/detail"}}}),
            "no_progress",
            2,
        ),
    ] {
        spec["verify"] = json!(r#"echo "1 failed in 0.$$s"; exit 1"#);
        assert_has(&server.run(spec), json!({"status": "stopped", "stop": stop, "iterations": iterations}));
    }
}

#[test]
fn a_stopped_run_goes_on_only_with_higher_limits() {
    let home = Home::new();
    let server = home.serve();
    let id = server.start(json!({"verify": {"replies": [{"goal_met": false}, {"goal_met": false}, {"goal_met": true}]}, "stop": {"max_iterations": 2}}));
    server.rest(&id);
    let resume = |body: Value| server.post(&format!("/runs/{id}/resume"), body);
    assert_has(&resume(json!({})).expect(409), json!({"code": "limit_reached"}));
    assert_has(&resume(json!({"stop": {"max_iterations": 0}})).expect(422), json!({"pointer": "/stop/max_iterations"}));
    assert_has(
        &resume(json!({"stop": {"max_iterations": 5}})).expect(200),
        json!({"ended_at": null, "stop": null, "spec": {"stop": {"max_iterations": 5}}}),
    );
    assert_has(&server.rest(&id), json!({"status": "succeeded", "iterations": 3}));
    resume(json!({})).expect(409);
}

#[test]
fn an_escalation_takes_all_four_answers() {
    let home = Home::new();
    let server = home.serve();
    let mock = Mock::start(|_| Json(json!({})));
    let run = server.run(json!({"act": mock.hook("/act"), "verify": {"replies": [{"goal_met": false}]}, "stop": {"escalate_after": 1, "max_iterations": 20}}));
    assert_has(
        &server.post(&format!("/runs/{}/resume", run["id"].as_str().unwrap()), json!({})).expect(409),
        json!({"code": "decision_pending"}),
    );
    let run = server.answer(&server.answer(&run, "approve", Value::Null), "respond", json!("try the other parser"));
    assert_eq!(mock.received("/act")[2].json["guidance"], json!(["try the other parser"]));
    server.decide(run["id"].as_str().unwrap(), "escalation-2", "edit", json!({"escalate_aftr": 5})).expect(422);
    let run = server.answer(&run, "edit", json!({"escalate_after": 5}));
    assert_has(&run, json!({"iterations": 5, "pending": {"key": "escalation-3"}}));
    assert_has(&server.answer(&run, "reject", Value::Null), json!({"status": "stopped", "stop": "escalated"}));
}

#[test]
fn an_answer_is_checked_recorded_and_final() {
    let home = Home::new();
    let server = home.serve();
    let run = server.run(
        json!({"id": "r", "act": "echo deploy", "gate": {"always": true}, "verify": "true", "verify_first": false}),
    );
    assert_has(&run["pending"], json!({"key": "gate-0", "kind": "action", "action": "echo deploy"}));
    for (decision, payload) in [
        ("edit", Value::Null),
        ("edit", json!({"not": "text"})),
        ("approve", json!("echo other")),
        ("maybe", Value::Null),
    ] {
        server.decide("r", "gate-0", decision, payload).expect(422);
    }
    server.decide("r", "gate-1", "approve", Value::Null).expect(404);
    let answer = json!({"decision": "edit", "payload": "echo canary", "note": "small first"});
    assert_has(
        &server.post("/runs/r/decisions/gate-0", answer.clone()).expect(200),
        json!({"decided_by": "admin", "note": "small first"}),
    );
    assert_eq!(server.rest("r")["last_step"]["observation"]["output"].as_str().unwrap().trim(), "canary");
    assert_has(&server.post("/runs/r/decisions/gate-0", answer).expect(200), json!({"status": "executed"}));
    assert_has(&server.decide("r", "gate-0", "reject", Value::Null).expect(409), json!({"code": "already_decided"}));
}

#[test]
fn pause_guidance_and_cancel_reach_a_busy_run() {
    let home = Home::new();
    let server = home.serve();
    server.start(
        json!({"id": "hot", "verify": {"replies": [{"goal_met": false}]}, "stop": {"max_iterations": 1_000_000_000}}),
    );
    server
        .start(json!({"id": "slow", "act": "cat >> prompts; sleep 600", "verify": "false", "workdir": home.project()}));
    until("the act has started", || home.read("prompts").contains("STUCK"));
    for id in ["hot", "slow"] {
        assert_has(
            &server.post(&format!("/runs/{id}/pause"), json!({})).expect(200),
            json!({"status": "paused", "pending": null}),
        );
        server.delete(&format!("/runs/{id}")).expect(409);
        server.post(&format!("/runs/{id}/guidance"), json!({"text": "look at the cache"})).expect(200);
        assert_ne!(server.post(&format!("/runs/{id}/resume"), json!({})).expect(200)["status"], "paused");
    }
    until("the act has the guidance", || home.read("prompts").contains("look at the cache"));
    for id in ["hot", "slow"] {
        assert_has(&server.post(&format!("/runs/{id}/cancel"), json!({})).expect(200), json!({"status": "cancelled"}));
        server.post(&format!("/runs/{id}/guidance"), json!({"text": "late"})).expect(409);
    }
}

#[test]
fn runs_that_share_a_key_take_turns_and_a_paused_one_holds_none() {
    let home = Home::new();
    let server = home.serve();
    let (log, go) = (home.path("log"), home.path("go"));
    let spec = |name: &str, gated: bool| {
        let act = format!(
            "echo {name} >> {0}; until [ -e {1} ]; do sleep 0.01; done; echo {name} >> {0}",
            log.display(),
            go.display()
        );
        json!({"id": name, "concurrency_key": "prod", "act": act, "gate": {"always": gated}, "verify": "true", "verify_first": false})
    };
    assert_eq!(server.run(spec("gated", true))["status"], "paused");
    for name in ["a", "b", "c"] {
        server.start(spec(name, false));
    }
    until("the first has started", || log.exists());
    assert_eq!(server.get("/runs/b").json["status"], "queued");
    std::fs::write(&go, "").unwrap();
    server.rest("c");
    assert_eq!(std::fs::read_to_string(&log).unwrap(), "a\na\nb\nb\nc\nc\n");
}

#[test]
fn a_restart_resumes_every_run_where_it_was() {
    let home = Home::new();
    let server = home.serve();
    let act = json!({"replies": [{"tokens": 7}]});
    server.start(json!({"id": "waiting", "act": act, "verify": "false", "interval": "1h"}));
    let paused = server.run(json!({"act": act, "gate": {"always": true}, "verify": {"replies": [{"goal_met": true}]}}));
    let hang_once = "if [ $LOOPGATE_ITERATION = 2 ] && mkdir hung; then sleep 600; fi; exit 1";
    server.start(json!({"id": "running", "act": act, "verify": hang_once, "verify_first": false, "workdir": home.project(), "stop": {"max_iterations": 4}}));
    until("the third verify hangs", || home.project().join("hung").exists());
    let waiting = eventually("the interval has begun", || {
        Some(server.get("/runs/waiting").json).filter(|run| run["status"] == "waiting")
    });
    server.kill();

    let server = home.serve();
    assert_has(&server.rest("running"), json!({"stop": "max_iterations", "iterations": 4, "tokens_used": 28}));
    assert_has(
        &server.get("/runs/waiting").json,
        json!({"status": "waiting", "waiting_until": waiting["waiting_until"], "tokens_used": 7}),
    );
    assert_has(&server.answer(&paused, "approve", Value::Null), json!({"status": "succeeded"}));
}

#[test]
fn verify_is_polled_while_a_rollout_settles() {
    let home = Home::new();
    let run = home
        .serve()
        .run(json!({"act": "true", "verify": "echo x >> polls; test $(wc -l < polls) -ge 4", "verify_within": "1m"}));
    assert_has(&run, json!({"status": "succeeded", "iterations": 1}));
}
