//! Restarts, and several processes on one data folder.

use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::support::{Tether, assert_has};

#[test]
fn a_run_killed_in_its_fourth_iteration_keeps_its_limit_and_its_tokens() {
    let home = Home::new();
    let server = home.serve();
    let act = in_project(&home, r#"echo $LOOPGATE_ITERATION >> acts; echo '{"tokens": 10}' > "$LOOPGATE_REPLY""#);
    let verify =
        in_project(&home, &format!("if [ $LOOPGATE_ITERATION = 3 ]; then touch checking; {AWAIT_GO}; fi; exit 1"));
    let id = server.start(json!({"act": act, "verify": verify, "verify_first": false, "stop": {"max_iterations": 5}}));
    until("the fourth verify starts", || home.project().join("checking").exists());
    server.kill();

    home.write("go", "");
    let server = home.serve();
    assert_has(&server.rest(&id), json!({"stop": "max_iterations", "iterations": 5, "tokens_used": 50}));
    assert_eq!(server.items(&format!("/runs/{id}/steps")).len(), 5);
    assert_eq!(home.read("acts"), "0\n1\n2\n3\n4\n");
}

#[test]
fn a_step_that_is_interrupted_three_times_asks_a_person() {
    let home = Home::new();
    let mut server = home.serve();
    let id = server.start(json!({"act": in_project(&home, "echo try >> lines; sleep 600"), "verify": passing()}));
    for tries in 1..=3 {
        until("the act starts again", || home.read("lines").lines().count() == tries);
        server.kill();
        server = home.serve();
    }
    assert_eq!(server.rest(&id)["pending"]["kind"], "escalation");
}

#[test]
fn guidance_through_a_second_server_keeps_the_step_and_reaches_the_next_prompt() {
    let home = Home::new();
    let first = home.serve();
    let act =
        in_project(&home, &format!("cat > prompt$LOOPGATE_ITERATION; echo act >> lines; {AWAIT_GO}; echo worked"));
    let id = first.start(json!({"act": act, "verify": {"replies": [{"goal_met": false}, {"goal_met": true}]}}));
    until("the act starts", || home.read("lines") == "act\n");
    let second = home.serve();
    second.post(&format!("/runs/{id}/guidance"), json!({"text": "use the ISO calendar"})).expect(200);
    home.write("go", "");

    assert_has(&second.rest(&id), json!({"status": "succeeded", "iterations": 2}));
    assert_eq!(second.get(&format!("/runs/{id}/steps/0")).expect(200)["observation"]["output"], "worked\n");
    assert_eq!(home.read("lines"), "act\nact\n");
    assert!(!home.read("prompt0").contains("ISO calendar") && home.read("prompt1").contains("use the ISO calendar"));
}

#[test]
fn inputs_through_a_second_server_are_never_overwritten_by_a_busy_owner() {
    let home = Home::new();
    let (first, second) = (home.serve(), home.serve());
    let id =
        first.start(json!({"verify": {"replies": [{"goal_met": false}]}, "stop": {"max_iterations": 100_000_000}}));
    until("it is busy", || second.get(&format!("/runs/{id}")).json["iterations"] != 0);
    for n in 0..10 {
        second.post(&format!("/runs/{id}/guidance"), json!({"text": format!("note {n}")})).expect(200);
    }
    second.post(&format!("/runs/{id}/cancel"), json!({}));
    let run = second.rest(&id);
    let events = journal(&id, |path| second.get(path).expect(200));
    let of_kind = |kind| events.iter().filter(move |event| event["kind"] == kind);
    assert_eq!((of_kind("loop_guidance").count(), of_kind("loop_claim").count()), (10, 1));
    assert!(
        of_kind("loop_step").map(|step| step["iteration"].as_u64().unwrap()).eq(0..run["iterations"].as_u64().unwrap())
    );
}

#[test]
fn a_second_server_takes_over_only_once_the_owner_and_its_hooks_are_dead() {
    let home = Home::new();
    let first = home.serve();
    // The first act ignores TERM, so it outlives its server until it is killed.
    let stubborn = "trap '' TERM; echo $$ > pid; sleep 600";
    let act = format!(
        "if [ -s pid ]; then kill -0 $(cat pid) && echo overlap || echo alone; else {stubborn}; fi 2> /dev/null"
    );
    let id = first.start(json!({"act": in_project(&home, &act), "verify": passing()}));
    until("the act starts", || !home.read("pid").is_empty());
    let second = home.serve();
    first.kill();
    assert_has(&second.rest(&id), json!({"iterations": 1, "last_step": {"observation": {"output": "alone\n"}}}));
}

#[test]
fn a_stopped_process_keeps_its_run() {
    let home = Home::new();
    let first = home.serve();
    let id = start_approved(&first, &home, gated(in_project(&home, &format!("echo deployed >> lines; {AWAIT_GO}"))));
    let second = home.serve();
    first.signal(Signal::STOP);
    assert_eq!(second.get(&format!("/runs/{id}?wait=0.6")).expect(200)["status"], "running");
    home.write("go", "");
    first.signal(Signal::CONT);
    assert_eq!((&second.rest(&id)["status"], home.read("lines").as_str()), (&json!("succeeded"), "deployed\n"));
}

#[test]
fn on_sigterm_an_approved_action_finishes_and_other_work_is_handed_back() {
    let home = Home::new();
    let (mut server, tether) = (home.serve(), Tether::new(&home));
    let ungated = server.start(json!({"act": tether.tie(&in_project(&home, AWAIT_GO)), "verify": passing()}));
    let act = in_project(&home, &format!("echo began >> lines; {AWAIT_GO}; echo ended >> lines"));
    let approved = start_approved(&server, &home, gated(act));
    until("the ungated act starts", || tether.is_held());

    server.signal(Signal::TERM);
    until("the ungated act is ended", || !tether.is_held());
    let late = server.start(json!({"verify": passing()}));
    home.write("go", "");
    assert!(server.child.wait().unwrap().success());
    assert_eq!(home.read("lines"), "began\nended\n");

    let restarted = loopgate::engine::now().to_string();
    let server = home.serve();
    for id in [&ungated, &approved, &late] {
        let run = server.rest(id);
        assert_has(&run, json!({"status": "succeeded", "iterations": 1}));
        assert!(run["ended_at"].as_str().unwrap() >= restarted.as_str(), "the stopping server went on with {run}");
    }
    assert_eq!(home.read("lines"), "began\nended\n");
}

#[test]
fn an_approved_action_that_outlasts_the_grace_is_ended_and_in_doubt() {
    let home = Home::new();
    let (server, tether) = (home.serve_with(|serve| _ = serve.args(["--grace", "0.1"])), Tether::new(&home));
    let id = start_approved(&server, &home, gated(tether.tie(&in_project(&home, "echo began >> lines; sleep 600"))));
    assert!(server.terminate().success() && !tether.is_held());
    assert_eq!(home.serve().rest(&id)["pending"]["kind"], "in_doubt");
}
