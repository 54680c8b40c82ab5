//! An approved action runs once.

use std::sync::Barrier;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::*;
use crate::support::{Mock, Tether, assert_has, eventually};

#[test]
fn an_action_cut_by_a_kill_is_not_repeated_and_each_answer_to_the_doubt_does_what_it_says() {
    for (answer, payload, status, lines) in [
        ("respond", json!("it went out"), "succeeded", "deploy\n"),
        ("reject", Value::Null, "failed", "deploy\n"),
        ("approve", Value::Null, "succeeded", "deploy\ndeploy\n"),
        ("edit", json!("roll back"), "succeeded", "deploy\nroll back\n"),
    ] {
        let home = Home::new();
        let (server, tether) = (home.serve(), Tether::new(&home));
        let act = tether.tie(&in_project(&home, &format!("echo \"$(cat)\" >> lines; {AWAIT_GO}")));
        let id = start_approved(&server, &home, gated(act));
        server.kill();

        let server = home.serve();
        let run = server.rest(&id);
        assert_has(
            &run,
            json!({"status": "paused", "pending": {"kind": "in_doubt", "key": "doubt-0", "action": "deploy"}}),
        );
        assert_eq!((home.read("lines").as_str(), tether.is_held()), ("deploy\n", false));
        assert_eq!(decision_status(&server, &id, "gate-0"), "unknown");

        home.write("go", "");
        assert_eq!(server.answer(&run, answer, payload)["status"], status);
        assert_eq!(home.read("lines"), lines);
    }
}

#[test]
fn an_idempotent_action_cut_by_a_kill_is_repeated_under_the_same_key() {
    let home = Home::new();
    let server = home.serve();
    let command = format!("echo $LOOPGATE_IDEMPOTENCY_KEY >> lines; [ $(wc -l < lines) = 2 ] || {AWAIT_GO}");
    let id = start_approved(&server, &home, gated(json!({"shell": in_project(&home, &command), "idempotent": true})));
    let key = home.read("lines");
    server.kill();
    assert_eq!(home.serve().rest(&id)["status"], "succeeded");
    assert_eq!(home.read("lines"), key.repeat(2));
}

#[test]
fn a_decision_survives_a_kill_and_its_answer_takes_effect_once() {
    let home = Home::new();
    let server = home.serve();
    let mut spec = gated(in_project(&home, "echo deployed >> lines"));
    spec["concurrency_key"] = json!("deploys");
    let before = server.run(spec);
    let id = before["id"].as_str().unwrap();
    server.kill();

    let server = home.serve();
    assert_eq!(server.rest(id)["pending"], before["pending"]);
    // Holding the turn keeps the action from starting, so that the kill surely comes between the answer and it.
    let holder = in_project(&home, &format!("touch holding; {AWAIT_GO}"));
    server.start(json!({"verify": holder, "concurrency_key": "deploys"}));
    until("the turn is taken", || home.project().join("holding").exists());
    server.decide(id, "gate-0", "approve", Value::Null).expect(200);
    server.kill();

    home.write("go", "");
    let server = home.serve();
    server.decide(id, "gate-0", "approve", Value::Null).expect(200);
    assert_has(&server.rest(id), json!({"status": "succeeded", "iterations": 1}));
    assert_eq!(home.read("lines"), "deployed\n");
}

#[test]
fn an_approved_http_action_that_gets_a_504_is_not_sent_again() {
    let (home, mock) = (Home::new(), Mock::start(|_| StatusCode::GATEWAY_TIMEOUT));
    let server = home.serve();
    let run = server.answer(&server.run(gated(mock.hook("/deploy"))), "approve", Value::Null);
    assert_eq!(run["pending"]["kind"], "in_doubt");
    assert!(run["pending"]["reason"].as_str().unwrap().contains("504"), "{run}");
    assert_eq!(mock.received("/deploy").len(), 1);
}

#[test]
fn an_approved_action_that_times_out_is_in_doubt_and_one_that_fails_is_not() {
    let home = Home::new();
    let server = home.serve();
    let approve = |act: Value| server.answer(&server.run(gated(act)), "approve", Value::Null);
    assert_eq!(approve(json!({"shell": "sleep 600", "timeout": 0.1}))["pending"]["kind"], "in_doubt");
    assert_has(&approve(json!("exit 3")), json!({"pending": null, "last_step": {"failed": true}}));
}

#[test]
fn of_two_runs_that_wait_on_the_same_text_only_the_approved_one_acts() {
    let home = Home::new();
    let server = home.serve();
    let mut spec = gated(in_project(&home, "echo $LOOPGATE_RUN_ID >> lines"));
    spec["stop"] = json!({"max_iterations": 1});
    let (approved, rejected) = (server.run(spec.clone()), server.run(spec));
    assert_eq!(server.answer(&approved, "approve", Value::Null)["status"], "succeeded");
    assert_eq!(server.answer(&rejected, "reject", Value::Null)["status"], "stopped");
    assert_eq!(home.read("lines").trim(), approved["id"]);
}

#[test]
fn twenty_conflicting_answers_through_two_servers_have_one_winner() {
    let home = Home::new();
    let servers = [home.serve(), home.serve()];
    let run = servers[0].run(gated(in_project(&home, "echo \"$(cat)\" >> lines")));
    let (id, start) = (run["id"].as_str().unwrap(), Barrier::new(20));
    // Each of ten answers is sent twice, once through each server.
    let send = |n: usize| {
        start.wait();
        (
            format!("plan {}", n / 2),
            servers[n % 2].decide(id, "gate-0", "edit", json!(format!("plan {}", n / 2))).status,
        )
    };
    let replies: Vec<_> = std::thread::scope(|scope| {
        let senders: Vec<_> = (0..20).map(|n| scope.spawn(move || send(n))).collect();
        senders.into_iter().map(|sender| sender.join().unwrap()).collect()
    });
    assert_eq!(servers[1].rest(id)["status"], "succeeded");
    let acted = home.read("lines");
    assert_eq!(acted.lines().count(), 1);
    for (plan, status) in replies {
        assert_eq!(status, if plan == acted.trim() { 200 } else { 409 }, "{plan}, where {acted} ran");
    }
}

#[test]
fn a_decision_that_expires_never_runs_even_if_the_server_was_down() {
    for restart in [false, true] {
        let home = Home::new();
        let mut server = home.serve();
        let mut spec = gated(in_project(&home, "echo deployed >> lines"));
        (spec["gate"], spec["stop"]) = (json!({"expires": 0.2}), json!({"max_iterations": 1}));
        let id = server.start(spec);
        if restart {
            server.rest(&id);
            server.kill();
            server = home.serve();
        }
        let run = eventually("it ends", || Some(server.rest(&id)).filter(|run| run["status"] != "paused"));
        assert_has(&run, json!({"status": "stopped", "last_step": {"observation": {"expired": "gate-0"}}}));
        assert_eq!(decision_status(&server, &id, "gate-0"), "expired");
        assert_eq!(server.decide(&id, "gate-0", "approve", Value::Null).expect(409)["code"], "decision_expired");
        assert_eq!(home.read("lines"), "");
    }
}

#[test]
fn finish_waits_for_a_person_asks_again_after_failing_and_is_in_doubt_after_a_kill() {
    let home = Home::new();
    let server = home.serve();
    let finish = in_project(&home, "[ -e remote ] || exit 9; echo pushed >> lines; sleep 600");
    let run = server.run(json!({"verify": passing(), "finish": finish}));
    let id = run["id"].as_str().unwrap();
    assert_eq!(run["pending"]["key"], "finish-0");
    assert_eq!(server.answer(&run, "approve", Value::Null)["status"], "failed");

    home.write("remote", "");
    server.post(&format!("/runs/{id}/resume"), json!({})).expect(200);
    assert_eq!(server.rest(id)["pending"]["key"], "finish-1");
    server.decide(id, "finish-1", "approve", Value::Null).expect(200);
    until("it pushes", || home.read("lines") == "pushed\n");
    server.kill();

    let server = home.serve();
    let run = server.rest(id);
    assert_eq!(run["pending"]["kind"], "in_doubt");
    assert_has(
        &server.answer(&run, "respond", json!("it is on the remote")),
        json!({"status": "succeeded", "iterations": 1}),
    );
    assert_eq!(home.read("lines"), "pushed\n");
}

#[test]
fn a_cancel_waits_for_an_approved_action_and_a_forced_one_records_it_as_unknown() {
    for (query, outcome, lines) in [("", "executed", "began\nended\n"), ("?force=true", "unknown", "began\n")] {
        let home = Home::new();
        let server = home.serve();
        let act = in_project(&home, &format!("echo began >> lines; {AWAIT_GO}; echo ended >> lines"));
        let id = start_approved(&server, &home, gated(act));
        server.post(&format!("/runs/{id}/cancel{query}"), json!({}));
        home.write("go", "");
        assert_eq!(server.rest(&id)["status"], "cancelled");
        assert_eq!((decision_status(&server, &id, "gate-0"), home.read("lines")), (outcome.into(), lines.into()));
    }
}

#[test]
fn a_shutdown_while_an_approved_call_waits_to_retry_keeps_the_approval() {
    use std::io::Write;

    let (home, listener) = (Home::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let answer = |head: &str| {
        let mut connection = listener.accept().unwrap().0;
        connection.peek(&mut [0]).unwrap();
        write!(connection, "HTTP/1.1 {head}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
        // loopgate hangs up once it has read the answer.
        _ = std::io::copy(&mut connection, &mut std::io::sink());
    };
    let server = home.serve_with(|command| _ = command.args(["--grace", "0.2"]));
    let run = server.run(gated(json!({"http": format!("http://{}/", listener.local_addr().unwrap())})));
    let id = run["id"].as_str().unwrap();
    server.decide(id, "gate-0", "approve", Value::Null).expect(200);
    answer("429 Too Many Requests\r\nretry-after: 600");
    server.terminate();
    let run: Value = serde_json::from_slice(&home.cli(&["show", id, "--json"]).stdout).unwrap();
    assert_has(&run, json!({"status": "queued", "pending": null}));

    let server = home.serve();
    answer("200 OK");
    assert_eq!(
        (&server.rest(id)["status"], decision_status(&server, id, "gate-0")),
        (&json!("succeeded"), json!("executed"))
    );
}

#[test]
fn cancelling_an_outer_run_after_a_kill_says_that_its_episodes_action_is_unknown() {
    for is_asked_first in [false, true] {
        let home = Home::new();
        let server = home.serve();
        let mut spec = gated(in_project(&home, &format!("echo deploy >> lines; {AWAIT_GO}")));
        spec["reflexion"] = json!({});
        let id = start_approved(&server, &home, spec);
        server.kill();
        let show = |id: &str| serde_json::from_slice::<Value>(&home.cli(&["show", id, "--json"]).stdout).unwrap();
        until("the run is freed", || show(&id)["status"] == "queued");
        if is_asked_first {
            assert_eq!(home.serve().rest(&id)["pending"]["kind"], "in_doubt");
        }
        assert!(home.cli(&["cancel", &id]).status.success());
        let reason = "cancelled by local:tester; the outcome of the approved action is unknown";
        assert_has(&show(&id), json!({"status": "cancelled", "reason": reason}));
    }
}

#[test]
fn cancelling_a_task_cancels_its_runs_episode() {
    let home = Home::new();
    let server = home.serve();
    let mut spec = gated("true");
    spec["reflexion"] = json!({});
    server.put("/queues/q", json!({"spec": spec, "mode": "auto"})).expect(200);
    server.post("/queues/q/tasks", json!({"tasks": [{"id": "t"}]})).expect(200);
    until("it asks", || server.get("/queues/q/tasks/t").json["status"] == "parked");
    let task = server.post("/queues/q/tasks/t/cancel", json!({})).expect(200);
    assert_eq!(server.get(&format!("/runs/{}~0", task["run_id"].as_str().unwrap())).json["status"], "cancelled");
}
