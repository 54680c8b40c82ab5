//! The cases in tests/vectors that describe whole runs, through the API.

use axum::Json;
use serde_json::{Value, json};

use crate::support::{Home, Mock, assert_has};

pub fn cases(text: &str) -> Vec<Value> {
    let cases: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(cases.len() >= 30);
    cases
}

fn replies(steps: &Value, reply: impl Fn(&Value) -> Value) -> Value {
    json!({"replies": steps.as_array().unwrap().iter().map(reply).collect::<Vec<_>>()})
}

fn act_reply(step: &Value) -> Value {
    json!({"observation": step["observation"], "tokens": step["tokens"]})
}

fn verify_reply(step: &Value) -> Value {
    json!({"goal_met": step["goal_met"]})
}

#[test]
fn stop_conditions() {
    let home = Home::new();
    let server = home.serve();
    for case in cases(include_str!("../vectors/stop_conditions.jsonl")) {
        let (steps, stop) = (&case["input"]["steps"], &case["input"]["stop"]);
        let run = server.run(json!({"id": case["name"], "act": replies(steps, act_reply), "verify": replies(steps, verify_reply), "stop": stop}));
        assert_has(&run, case["expected"].clone());
    }
}

#[test]
fn gated_loops() {
    let home = Home::new();
    let server = home.serve();
    let mock =
        Mock::start(|call| Json(act_reply(&call.json["input"][call.json["iteration"].as_u64().unwrap() as usize])));
    for case in cases(include_str!("../vectors/gated_loops.jsonl")) {
        let (id, steps) = (case["name"].as_str().unwrap(), &case["input"]["steps"]);
        let mut run = server.run(json!({
            "id": id,
            "input": steps,
            "gather": replies(steps, |step| json!({"action": step["action"], "irreversible": step["gated"]})),
            "act": mock.hook(&format!("/{id}")),
            "verify": replies(steps, verify_reply),
            "stop": case["input"]["stop"],
        }));
        while run["status"] == "paused" {
            let step = &steps[run["iterations"].as_u64().unwrap() as usize];
            let Some(decision) = step["decision"].as_str() else { break };
            run = server.answer(&run, decision, step["payload"].clone());
        }
        let listed = |list: &str| server.items(&format!("/runs/{id}/{list}")).into_iter();
        run["executed"] = mock.received(&format!("/{id}")).iter().map(|call| call.json["action"].clone()).collect();
        run["gates"] = listed("decisions").map(|gate| json!({"key": gate["key"], "state": gate["status"]})).collect();
        run["observations"] = listed("steps").map(|step| step["observation"].clone()).collect();
        assert_has(&run, case["expected"].clone());
    }
}
