//! The example services, against a real server.

use serde_json::json;

use crate::support::{Home, assert_has};

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run `scripts/test-external examples`"))
}

/// Runs a service to its end, and checks that it had one decision approved and left no wake behind.
fn assert_succeeds(interpreter: &str, script: &str, iterations: u64, key: &str) {
    let home = Home::new();
    let server = home.serve();
    let mut service = home.program(interpreter);
    let output =
        service.arg(script).env("LOOPGATE_URL", &server.url).env("LOOPGATE_TOKEN", &server.token).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_has(&server.items("/runs").into(), json!([{"status": "succeeded", "iterations": iterations}]));
    assert_has(&server.items("/audit").into(), json!([{"key": key, "decision": "approve", "status": "executed"}]));
    assert!(server.items("/wakes").is_empty());
}

#[test]
fn the_python_service_serves_hooks_and_answers_its_decision() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/python-service/service.py");
    assert_succeeds(&variable("LOOPGATE_TEST_PYTHON"), script, 3, "gate-2");
}

#[test]
fn the_typescript_service_works_through_a_generated_client() {
    let script = format!("{}/dist/service.js", variable("LOOPGATE_TEST_TYPESCRIPT"));
    assert_succeeds(&variable("LOOPGATE_TEST_NODE"), &script, 3, "finish-0");
}
