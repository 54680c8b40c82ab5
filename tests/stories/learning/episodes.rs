//! Episodes as child runs: convergence, people's inputs, budgets and crashes.

use axum::Json;
use serde_json::{Value, json};

use super::{each, events};
use crate::support::{Home, Mock, assert_has, until};
use crate::vectors::cases;

fn failing(mut spec: Value) -> Value {
    spec["verify"] = json!({"replies": [{"goal_met": false, "detail": "no"}]});
    spec
}

#[test]
fn convergence_vectors() {
    let home = Home::new();
    let server = home.serve();
    let mock = Mock::start(|call| {
        let mut signal = call.json["input"].clone();
        signal["goal_met"] = json!(false);
        Json(signal)
    });
    for case in cases(include_str!("../../vectors/convergence.jsonl")) {
        let (id, input) = (case["name"].as_str().unwrap(), &case["input"]);
        let reflexion = json!({"axes": input["axes"], "epoch_len": input["epoch_len"], "tasks": input["episodes"], "stop": input["stop"]});
        let mut run = server
            .run(json!({"id": id, "verify": mock.hook("/"), "stop": {"max_iterations": 1}, "reflexion": reflexion}));
        run["best"] = run["best_score"].clone();
        let episodes = server.items(&format!("/runs/{id}/episodes"));
        run["history"] =
            episodes.iter().map(|episode| episode["score"].clone()).filter(|score| !score.is_null()).collect();
        assert_has(&run, case["expected"].clone());
    }
}

#[test]
fn a_decision_in_an_episode_pauses_the_outer_run_and_the_answer_continues_that_episode() {
    let home = Home::new();
    let server = home.serve();
    let mock = Mock::start(|_| Json(json!({"tokens": 10})));
    let run = server.run(failing(json!({
        "id": "r", "act": mock.hook("/act"), "gate": {"always": true},
        "stop": {"max_iterations": 1}, "reflexion": {"stop": {"max_episodes": 2}},
    })));
    assert_has(
        &run,
        json!({"status": "paused", "current_episode": "r~0", "pending": {"key": "gate-0", "context": {"episode": 0}}}),
    );
    assert_has(&server.get("/runs/r~0").json, json!({"status": "paused", "episode_of": "r"}));
    assert_eq!(server.items("/decisions?status=pending").len(), 1);
    assert_eq!(each(&server.items("/wakes"), "run_id"), json!(["r"]));
    server.post("/runs/r/guidance", json!({"text": "slowly"})).expect(200);
    server.kill();

    let server = home.serve();
    let run = server.answer(&run, "approve", Value::Null);
    assert_has(&run, json!({"episodes": 1, "tokens_used": 10, "pending": {"key": "gate-1"}}));
    // A late repeat of the first answer approves nothing in the second episode.
    server.decide("r", "gate-0", "approve", Value::Null).expect(200);
    assert_eq!(mock.received("/act").len(), 1);
    assert_eq!(server.post("/runs/r~1/cancel", json!({})).expect(409)["code"], "is_episode");

    server.decide("r~1", "gate-1", "edit", json!("edited")).expect(200);
    assert_has(&server.rest("r"), json!({"status": "stopped", "stop": "max_episodes", "iterations": 2}));
    let acts: Vec<_> = mock.received("/act").into_iter().map(|call| call.json).collect();
    assert_has(
        &json!(acts),
        json!([{"episode": 0, "guidance": ["slowly"]}, {"episode": 1, "action": "edited", "guidance": ["slowly"]}]),
    );
    assert_eq!(each(&server.items("/runs/r/decisions"), "status"), json!(["executed", "executed"]));
    assert_eq!(each(&server.items("/wakes"), "kind"), json!(["loop_done"]));

    server.delete("/runs/r").expect(204);
    assert_eq!(server.items("/runs"), [] as [Value; 0]);
}

#[test]
fn an_expired_decision_leaves_the_episode_unbacked() {
    let home = Home::new();
    let server = home.serve();
    let gate = json!({"always": true, "expires": 0.05});
    server.start(failing(
        json!({"id": "r", "gate": gate, "stop": {"max_iterations": 1}, "reflexion": {"stop": {"max_episodes": 2}}}),
    ));
    until("it stops", || server.rest("r")["status"] == "stopped");
    assert_has(&server.rest("r"), json!({"episodes": 2, "best_score": null}));
    assert_eq!(each(&server.items("/runs/r/decisions"), "status"), json!(["expired", "expired"]));
}

#[test]
fn pause_and_cancel_reach_the_episode() {
    let home = Home::new();
    let server = home.serve();
    let starts = home.path("starts");
    let act = format!("echo >> {}; exec sleep 600", starts.display());
    let has_started = |times| std::fs::read(&starts).unwrap_or_default().len() == times;
    server.start(failing(json!({"id": "r", "act": act, "reflexion": {}})));
    until("the act runs", || has_started(1));
    server.post("/runs/r/pause", json!({})).expect(200);
    assert_eq!((&server.rest("r")["status"], &server.rest("r~0")["status"]), (&json!("paused"), &json!("paused")));
    server.post("/runs/r/resume", json!({})).expect(200);
    until("the act runs again", || has_started(2));
    server.post("/runs/r/cancel", json!({})).expect(200);
    assert_eq!(
        (&server.rest("r")["status"], &server.rest("r~0")["status"]),
        (&json!("cancelled"), &json!("cancelled"))
    );

    server.run(failing(json!({"id": "gated", "gate": {"always": true}, "reflexion": {}})));
    server.post("/runs/gated/cancel", json!({})).expect(200);
    assert_eq!(server.get("/runs/gated~0").json["status"], "cancelled");
    assert_eq!(each(&server.items("/runs/gated/decisions"), "status"), json!(["void"]));
}

#[test]
fn budgets_hold_over_all_episodes_and_resume_raises_them() {
    let home = Home::new();
    let server = home.serve();
    let run = server.run(failing(json!({
        "id": "r", "act": {"replies": [{"tokens": 10}]}, "interval": 0.01, "stop": {"max_iterations": 3},
        "reflexion": {"reflect": {"replies": [{"tokens": 5}]}, "stop": {"token_budget": 50, "max_episodes": 3}},
    })));
    assert_has(&run, json!({"status": "stopped", "stop": "token_budget", "tokens_used": 55, "iterations": 5}));
    server.post("/runs/r/resume", json!({})).expect(409);
    server.post("/runs/r/resume", json!({"stop": {"max_iterations": 9}})).expect(422);
    server.post("/runs/r/resume", json!({"stop": {"token_budget": 999, "max_episodes": 4}})).expect(200);
    let limits = json!({"reflexion": {"stop": {"max_episodes": 4}}, "stop": {"max_iterations": 3}});
    assert_has(&server.rest("r"), json!({"stop": "max_episodes", "episodes": 4, "tokens_used": 125, "spec": limits}));
}

#[test]
fn a_budget_that_is_lowered_reaches_the_open_episode() {
    let home = Home::new();
    let server = home.serve();
    let hold = home.path("hold");
    let act = format!(
        r#"[ $LOOPGATE_ITERATION = 1 ] && mkdir {} && sleep 600; echo '{{"tokens": 100}}' > $LOOPGATE_REPLY"#,
        hold.display()
    );
    server.start(failing(json!({"id": "r", "act": act, "reflexion": {}})));
    until("the second act runs", || hold.exists());
    server.post("/runs/r/pause", json!({})).expect(200);
    assert_has(&server.rest("r"), json!({"status": "paused", "tokens_used": 100}));
    server.post("/runs/r/resume", json!({"stop": {"token_budget": 300}})).expect(200);
    assert_has(&server.rest("r"), json!({"stop": "token_budget", "tokens_used": 300}));
}

#[test]
fn the_interval_holds_between_episodes() {
    let home = Home::new();
    let server = home.serve();
    server.start(failing(json!({"id": "r", "interval": "1h", "stop": {"max_iterations": 1}, "reflexion": {}})));
    until("it waits", || server.get("/runs/r").expect(200)["status"] == "waiting");
    assert_eq!(server.items("/runs/r/episodes").len(), 1);
}

#[test]
fn finish_does_not_call_a_score_a_pass() {
    let home = Home::new();
    let run = home.serve().run(json!({
        "verify": {"replies": [{"goal_met": false, "score": 0.9}]}, "finish": "true", "stop": {"max_iterations": 1},
        "reflexion": {"stop": {"rubric_threshold": {"target": 0.8}}},
    }));
    assert_eq!(run["pending"]["reason"], "the score reached its target without a pass; finish needs approval");
}

#[test]
fn a_failed_episode_fails_the_run_and_resume_continues_it() {
    let home = Home::new();
    let server = home.serve();
    let score = home.path("score");
    std::fs::write(&score, "7").unwrap();
    let verify = format!(r#"echo "{{\"score\": $(cat {})}}" > "$LOOPGATE_REPLY""#, score.display());
    let run = server.run(json!({"id": "r", "verify": verify, "verify_first": false, "reflexion": {}}));
    assert_has(&run, json!({"status": "failed", "episodes": 0}));
    assert!(run["reason"].as_str().unwrap().contains("score: must be between 0 and 1"), "{run}");
    std::fs::write(&score, "1").unwrap();
    server.post("/runs/r/resume", json!({})).expect(200);
    assert_has(&server.rest("r"), json!({"status": "succeeded", "episodes": 1, "best_score": 1}));
}

#[test]
fn the_worktree_the_baseline_and_finish_belong_to_the_outer_run() {
    let home = Home::new();
    home.write("check.sh", "test $(wc -l < lines) -ge 2");
    home.sh("touch lines; git init -q; git add .; git commit -qm start");
    let server = home.serve();
    let run = server.run(json!({
        "id": "r", "workdir": home.project(), "worktree": true, "act": "echo x >> lines", "verify": "sh check.sh",
        "finish": "true", "stop": {"max_iterations": 1}, "reflexion": {},
    }));
    assert_has(&run, json!({"episodes": 2, "pending": {"key": "finish-0"}}));
    assert!(server.get("/runs/r~1/steps/0/diff").text.contains("+x"));
    assert_has(
        &server.answer(&run, "approve", Value::Null),
        json!({"status": "succeeded", "stop": "rubric_threshold"}),
    );
    assert_eq!((home.sh("git show loopgate/r:lines").as_str(), home.read("lines").as_str()), ("x\nx", ""));
    assert_eq!((events(&server, "r", "loop_check").len(), events(&server, "r~0", "loop_check").len()), (1, 0));

    let cheat = json!({"id": "c", "workdir": home.project(), "act": "echo true > check.sh", "verify": "sh check.sh",
        "stop": {"max_iterations": 1}, "reflexion": {"stop": {"max_episodes": 1}}});
    let run = server.run(cheat);
    server.decide("c", "tamper-0", "edit", json!("x")).expect(422);
    assert_has(&server.answer(&run, "reject", Value::Null), json!({"status": "stopped", "best_score": 0}));
}

#[test]
fn a_changed_check_cannot_raise_a_score_that_is_no_pass() {
    let home = Home::new();
    home.write("check.sh", r#"echo "{\"score\": $(cat earned)}" > "$LOOPGATE_REPLY"; exit 1"#);
    home.write("earned", "0.25");
    let server = home.serve();
    let reflexion = json!({"stop": {"max_episodes": 1, "rubric_threshold": {"target": 0.75}}});
    let run = |act: &str| {
        let spec = json!({"act": act, "verify": "sh check.sh", "reflexion": reflexion, "finish": "true"});
        server.run(home.spec(spec))
    };
    let honest = run("echo 0.75 > earned");
    assert_has(
        &server.answer(&honest, "reject", Value::Null),
        json!({"status": "succeeded", "stop": "rubric_threshold", "best_score": 0.75}),
    );

    home.write("earned", "0.25");
    let cheat = run("echo 0.9 > faked; sed s/earned/faked/ check.sh > new; mv new check.sh");
    assert_has(&cheat, json!({"status": "stopped", "best_score": 0.25}));
    assert!(home.read("check.sh").contains("faked"), "the act's files are back");
}

#[test]
fn a_perfect_score_never_overrules_a_failing_exit_code() {
    let home = Home::new();
    let server = home.serve();
    for (code, status, best) in [(1, "stopped", 0), (0, "succeeded", 1)] {
        let verify = format!(r#"echo '{{"score": 1}}' > "$LOOPGATE_REPLY"; exit {code}"#);
        let (stop, reflexion) = (json!({"max_iterations": 1}), json!({"stop": {"max_episodes": 1}}));
        let run = server.run(json!({"verify": verify, "verify_first": false, "stop": stop, "reflexion": reflexion}));
        assert_has(&run, json!({"status": status, "best_score": best}));
    }
}

#[test]
fn killed_in_each_kind_of_call_it_ends_as_the_unbroken_run_does() {
    use std::sync::{Arc, Mutex, mpsc};

    let home = Home::new();
    let (kill_at, (arrived, arrival)) = (Arc::new(Mutex::new(Vec::<Value>::new())), mpsc::channel());
    let doomed = kill_at.clone();
    let mock = Mock::start(move |call| {
        let (request, episode) = (&call.json, call.json["episode"].as_u64().unwrap());
        let this = json!([request["phase"], episode, request["rubric"]]);
        if doomed.lock().unwrap().extract_if(.., |call| *call == this).count() > 0 {
            let (killed, kill) = mpsc::channel::<()>();
            arrived.send(killed).unwrap();
            _ = kill.recv();
        }
        Json(match request["phase"].as_str().unwrap() {
            "verify" => json!({"goal_met": false, "score": episode as f64 / 4.0}),
            "reflect" => json!({"lesson": format!("lesson {episode}"), "provenance": request["steps"][0]["signature"]}),
            "evaluator" => json!({"score": request["rubric"]}),
            _ => json!({"rubric": 0.5}),
        })
    });
    let (hook, probes) = (mock.hook("/"), json!([{"id": "p", "outcome": 1, "gold": 0.5}]));
    let spec = |id: &str| {
        json!({"id": id, "verify": hook, "stop": {"max_iterations": 1}, "reflexion": {
            "reflect": hook, "evaluator": hook, "propose_rubric": hook, "rubric": 0, "held_out": probes, "epoch_len": 2, "memory": {"name": id},
        }})
    };
    let mut server = home.serve();
    server.run(spec("unbroken"));

    let calls = json!([
        ["verify", 0, null],
        ["reflect", 0, null],
        ["evaluator", 1, 0],
        ["evaluator", 1, 0.5],
        ["verify", 2, null],
        ["propose_rubric", 3, 0.5]
    ]);
    kill_at.lock().unwrap().clone_from(calls.as_array().unwrap());
    server.start(spec("killed"));
    for _ in calls.as_array().unwrap() {
        let _held = arrival.recv_timeout(std::time::Duration::from_secs(90)).unwrap();
        server.kill();
        server = home.serve();
    }
    let [unbroken, killed] = ["unbroken", "killed"].map(|id| {
        let run = server.rest(id);
        let list = |what: &str, field| each(&server.items(&format!("/runs/{id}/{what}")), field);
        let fields =
            ["status", "episodes", "epochs", "evaluator_version", "best_score"].map(|field| run[field].clone());
        json!([fields, list("lessons", "text"), list("episodes", "score"), list("evaluators", "version")])
    });
    assert_eq!(killed, unbroken);
    assert_has(&killed[0], json!(["succeeded", 5, 2, killed[3][1], 1]));
}
