//! Several servers on one PostgreSQL, and what becomes of their runs when things fail.

mod cluster;
mod faults;
mod proxy;
mod sharing;
mod starting;

use serde_json::{Value, json};

use crate::support::{Api, Home, Server};

/// A server that shares only the database with the others, as one on another machine does.
fn serve_apart(home: &Home, name: &str, lease: &str) -> Server {
    home.serve_with(|command| {
        command.env("LOOPGATE_DATA", home.path(name)).args(["--lease", lease]);
    })
}

/// A run of canned replies that stops at its limit.
fn counting(iterations: u64) -> Value {
    json!({"verify": {"replies": [{"goal_met": false}]}, "stop": {"max_iterations": iterations}})
}

/// A run whose one action waits for a person.
fn gated(act: &str) -> Value {
    json!({"gate": {"always": true}, "act": act, "verify": {"replies": [{"goal_met": true}]}})
}

fn events(api: &Api, id: &str, kind: &str) -> Vec<Value> {
    api.items(&format!("/runs/{id}/events?limit=1000")).into_iter().filter(|event| event["kind"] == kind).collect()
}

fn has_process(id: &str) -> bool {
    std::path::Path::new("/proc").join(id.trim()).exists()
}
