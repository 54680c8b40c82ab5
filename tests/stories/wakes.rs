//! Wakes by pull.

use std::collections::HashSet;
use std::thread;

use serde_json::{Value, json};

use crate::support::{Api, Home, assert_has};

pub fn gated(action: &str, recipient: Value) -> Value {
    json!({
        "gather": {"replies": [{"action": action, "irreversible": true}]},
        "verify": {"replies": [{"goal_met": true}]},
        "notify": {"recipient": recipient},
        "labels": {"team": "web"},
    })
}

#[track_caller]
fn claim(api: &Api, asked: Value) -> Vec<Value> {
    api.post("/wakes/claim", asked).expect(200)["items"].as_array().unwrap().clone()
}

#[test]
fn each_recipient_hears_of_a_decision_and_of_the_end_and_a_settled_request_is_withdrawn() {
    let home = Home::new();
    let server = home.serve();
    let run = server.run(gated("deploy", json!(["ops", "slow"])));
    let link = format!("{}/ui/runs/{}/decisions/gate-0", server.url, run["id"].as_str().unwrap());
    assert_has(
        &claim(&server, json!({"recipient": "ops", "confirm": true})).into(),
        json!([{
            "kind": "decision_request", "run_id": run["id"], "status": "delivered",
            "payload": {"key": "gate-0", "action": "deploy", "labels": {"team": "web"}, "url": link},
        }]),
    );
    let late = claim(&server, json!({"recipient": "slow"}));
    server.answer(&run, "approve", Value::Null);

    let refused = server.post("/wakes/confirm", json!({"receipts": [late[0]["receipt"]]})).expect(200);
    assert_eq!(refused, json!({"confirmed": [], "refused": [late[0]["receipt"]]}));
    let done = json!({"kind": "loop_done", "status": "undelivered", "payload": {"status": "succeeded"}});
    assert_has(&server.items("/wakes").into(), json!([done, done]));
    assert_has(&server.items("/wakes?status=withdrawn").into(), json!([{"recipient": "slow"}]));
}

#[test]
fn a_lapsed_claim_is_offered_again_and_its_late_confirm_is_refused() {
    let home = Home::new();
    let server = home.serve();
    server.post("/wakes", json!({"id": "mine", "payload": {"n": 1}})).expect(201);
    assert_has(&server.post("/wakes", json!({"id": "mine", "payload": 2})).expect(200), json!({"payload": {"n": 1}}));
    let first = claim(&server, json!({"lease": 0.05}));
    let second = claim(&server, json!({"wait": 60, "lease": "1h", "owner": "second"}));
    assert_has(
        &server.items("/wakes?status=claimed&recipient=default").into(),
        json!([{"id": "mine", "owner": "second"}]),
    );
    assert!(server.items("/wakes?status=undelivered").is_empty() && claim(&server, json!({})).is_empty());

    let receipts = json!({"receipts": [first[0]["receipt"], second[0]["receipt"], "nonsense"]});
    let expected = json!({"confirmed": ["mine"], "refused": [first[0]["receipt"], "nonsense"]});
    for _ in 0..2 {
        assert_eq!(server.post("/wakes/confirm", receipts.clone()).expect(200), expected);
    }
    server.kill();
    let server = home.serve();
    server.post("/wakes", json!({"id": "mine"})).expect(200);
    assert!(server.items("/wakes").is_empty());
}

#[test]
fn rivals_that_wait_on_two_servers_get_each_wake_once() {
    let home = Home::new();
    let servers = [home.serve(), home.serve()];
    let ids: HashSet<String> = thread::scope(|scope| {
        let asked = json!({"recipient": "pool", "limit": 1, "wait": 60, "confirm": true});
        let wait = |n: usize| {
            let (api, asked) = (&servers[n % 2].api, asked.clone());
            scope.spawn(move || claim(api, asked)[0]["id"].to_string())
        };
        let rivals: Vec<_> = (0..24).map(wait).collect();
        let watcher = scope.spawn(|| servers[1].items("/wakes?recipient=watched&wait=60s"));
        for recipient in ["pool"; 24].into_iter().chain(["watched"]) {
            servers[0].post("/wakes", json!({"recipient": recipient})).expect(201);
        }
        assert_eq!(watcher.join().unwrap().len(), 1);
        rivals.into_iter().map(|rival| rival.join().unwrap()).collect()
    });
    assert_eq!(ids.len(), 24);
}

#[test]
fn roles_set_the_pace_and_bad_input_names_its_field() {
    let home = Home::new();
    let server = home.serve();
    for (role, seconds) in [("dispatcher", 180), ("secretary", 0), ("other", 60)] {
        server.put("/recipients/desk", json!({"role": role})).expect(200);
        assert_eq!(server.post("/wakes/claim", json!({"recipient": "desk"})).json["poll_after"], seconds);
    }
    server.delete("/recipients/desk").expect(204);
    server.get("/recipients/desk").expect(404);
    for (refused, pointer) in [
        (server.post("/wakes", json!({"id": "lg_0"})), "/id"),
        (server.post("/wakes", json!({"id": "a\r\nb"})), "/id"),
        (server.post("/wakes/claim", json!({"limit": 0})), "/limit"),
        (server.post("/wakes/claim", json!({"lease": 0})), "/lease"),
        (server.put("/recipients/x", json!({"url": "file:///x"})), "/url"),
        (server.put("/recipients/x", json!({"url": server.url, "secret": "plain"})), "/secret"),
    ] {
        assert_eq!(refused.expect(422)["pointer"], pointer);
    }
}
