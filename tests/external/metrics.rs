//! The metrics, as Prometheus's own checker reads them.

use serde_json::json;

use crate::support::Home;

#[test]
fn promtool_finds_no_fault() {
    let home = Home::new();
    let server = home.serve();
    server.run(json!({"act": "true", "verify": "false", "stop": {"max_iterations": 2}}));
    home.write("metrics", server.get("/metrics").text);
    assert!(home.read("metrics").contains("loopgate_hook_duration_seconds_bucket"));
    let promtool = std::env::var("LOOPGATE_TEST_PROMTOOL").expect("scripts/suites/metrics.sh sets it");
    home.sh(&format!("'{promtool}' check metrics < metrics"));
}
