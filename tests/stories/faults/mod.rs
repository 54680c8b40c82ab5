//! The promises under faults: kills, rival processes, runaway children and a full disk.

mod approvals;
mod crashes;
mod disk;
mod foreground;
// Only a debug build has crash points.
#[cfg(debug_assertions)]
mod layers;
mod processes;
mod rivals;

use serde_json::{Value, json};

use crate::support::{Api, Home, until};

/// A command that runs in the project, for runs that have no workspace.
fn in_project(home: &Home, command: &str) -> String {
    format!("cd '{}'; {command}", home.project().display())
}

/// Waits, in a hook, for the test to write the file `go`.
const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.01; done";

fn passing() -> Value {
    json!({"replies": [{"goal_met": true}]})
}

/// A run whose one act waits for approval.
fn gated(act: impl Into<Value>) -> Value {
    json!({"gather": {"replies": [{"action": "deploy", "irreversible": true}]}, "act": act.into(), "verify": passing()})
}

/// Starts a gated run and approves its action. Gives its id once the action has written to `lines`.
fn start_approved(api: &Api, home: &Home, spec: Value) -> String {
    let id = api.run(spec)["id"].as_str().unwrap().to_owned();
    api.decide(&id, "gate-0", "approve", Value::Null).expect(200);
    until("the action starts", || home.read("lines").ends_with('\n'));
    id
}

fn decision_status(api: &Api, id: &str, key: &str) -> Value {
    api.get(&format!("/runs/{id}/decisions/{key}")).expect(200)["status"].clone()
}

/// All of a run's events, read with `get`.
fn journal(id: &str, get: impl Fn(&str) -> Value) -> Vec<Value> {
    let mut events = Vec::new();
    loop {
        let page = get(&format!("/runs/{id}/events?limit=1000&after={}", events.len()));
        events.extend_from_slice(page["items"].as_array().unwrap());
        if page["next"].is_null() {
            return events;
        }
    }
}
