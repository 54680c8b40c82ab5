//! What must hold when the data folder's disk fills up, however it is filled.

use serde_json::{Value, json};

use super::{Api, Home, Tether, assert_has, eventually, until};

pub fn story(home: &Home, api: &Api, fill: impl FnOnce(), free: impl FnOnce()) {
    let (tether, lines) = (Tether::new(home), home.project().join("lines"));
    let deploy = json!({
        "act": format!("echo $LOOPGATE_RUN_ID >> '{}'", lines.display()), "verify": {"replies": [{"goal_met": true}]},
        "gate": {"always": true}, "concurrency_key": "turn",
    });
    let [approved, unanswered] = ["approved", "unanswered"].map(|id| {
        let mut spec = deploy.clone();
        spec["id"] = json!(id);
        api.run(spec)
    });
    // An act that lasts this long is committed before its files are looked at.
    let act = tether.tie("until [ -e go ]; do sleep 0.01; done; sleep 0.2; echo fixed | tee result");
    let busy = json!({"act": act, "verify": "test -s result", "workdir": home.project(), "concurrency_key": "turn"});
    let busy = api.start(busy);
    until("the act starts", || tether.is_held());
    api.decide("approved", "gate-0", "approve", Value::Null).expect(200);

    fill();
    // A last write or two may fit in space that the database already has.
    let refused = eventually("writes are refused", || {
        Some(api.post(&format!("/runs/{busy}/guidance"), json!({"text": "x"}))).filter(|reply| reply.status != 200)
    });
    let problem = refused.expect(503);
    assert!(problem["detail"].as_str().unwrap().contains("disk"), "{problem}");
    api.decide("unanswered", "gate-0", "approve", Value::Null).expect(503);
    home.write("go", "");
    until("the act ends", || !tether.is_held());
    assert_eq!(api.get(&format!("/runs/{busy}?wait=0.5")).expect(200)["status"], "running");
    assert_eq!(home.read("lines"), "");

    free();
    assert_has(&api.rest(&busy), json!({"status": "succeeded", "iterations": 1}));
    assert_eq!(api.rest(approved["id"].as_str().unwrap())["status"], "succeeded");
    assert_eq!(api.rest("unanswered")["pending"], unanswered["pending"]);
    assert_eq!(home.read("lines"), "approved\n");
}
