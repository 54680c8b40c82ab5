//! `run` and `resume` with no terminal.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{HELD, Running, assert_in_order, exits, typed, words};
use crate::support::{Home, assert_has, lasting_address};

#[test]
fn a_run_tells_its_story_in_order_and_keeps_a_log_that_is_no_change() {
    let home = Home::new();
    let line =
        "run --id r --revise 'echo all tests pass; echo x >> n' --verify 'echo looking; test $(cat n | wc -l) = 2'";
    let said = typed(&home, &format!("{line} -n 2 --json --log run.json"), 0);
    let story = [
        "max_iterations 2",
        "│ looking",
        "✗ baseline",
        "│ all tests pass",
        "✗ iteration 0",
        "✓ iteration 1",
        "succeeded",
    ];
    assert_in_order(&said.err, &story);
    assert_has(&said.json(), json!({"status": "succeeded", "iterations": 2, "started_by": "local:tester"}));
    let log: Value = serde_json::from_str(&home.read("run.json")).unwrap();
    assert_has(&log, json!({"status": "succeeded", "steps": [{"goal_met": false}, {"goal_met": true}]}));
    assert!(!typed(&home, "diff r", 0).out.contains("run.json"));
}

#[test]
fn each_way_of_stopping_has_its_code_and_the_suggested_command_goes_on() {
    let home = Home::new();
    let costly = "--set 'act={replies = [{tokens = 100, cost_usd = 1.0}]}'";
    let cases = [
        ("--act true -n 1".into(), 2),
        ("--act 'sleep 60' --timeout 0.1".into(), 3),
        ("--act 'echo same' --no-progress 2".into(), 4),
        (format!("{costly} --token-budget 150"), 6),
        (format!("{costly} --cost-budget 1.5"), 6),
        (format!("{costly} --step-tokens 50"), 7),
        ("--act false".into(), 7),
    ];
    for (index, (flags, code)) in cases.into_iter().enumerate() {
        let said = typed(
            &home,
            &format!("run --id r{index} --no-workdir --verify false --set verify_first=false --json {flags}"),
            code,
        );
        let advice = said.err.lines().find_map(|line| line.strip_prefix("  loopgate ")).unwrap();
        let again = typed(&home, &format!("{} --json", advice.split('#').next().unwrap()), code);
        assert!(again.json()["iterations"].as_u64() > said.json()["iterations"].as_u64(), "{advice}");
    }
    assert_in_order(&typed(&home, "resume r0", 2).err, &["stop again at once", "resume r0 --max-iterations 4"]);
    assert_in_order(&typed(&home, "resume r0 -n 0", 64).err, &["--max-iterations", "above 0"]);
    assert_in_order(&typed(&home, "run --verify no-such-runner", 1).err, &["cannot start", "no-such-runner"]);
}

#[test]
fn a_gate_exits_5_and_the_answer_is_carried_out_by_resume_alone() {
    let home = Home::new();
    let _server = home.serve();
    let said = typed(&home, "run --id r --no-workdir --verify true --goal g --finish 'echo never'", 5);
    assert_in_order(&said.err, &["┃ echo never", "loopgate decide r finish-0 approve"]);
    assert!(typed(&home, "decisions", 0).out.contains("finish-0"));
    typed(&home, "resume r", 5);
    typed(&home, "decide r finish-0 edit", 64);

    let decided = typed(&home, "decide r finish-0 edit 'echo $FROM_SHELL' --note why", 0);
    assert_in_order(&decided.out, &["edit by local:tester", "why", "loopgate resume r"]);
    typed(&home, "decide r finish-0 reject", 1);
    let resumed = exits(0, home.loopgate().args(["resume", "r"]).env("FROM_SHELL", "inherited").output().unwrap());
    assert!(resumed.err.contains("│ inherited") && !resumed.err.contains("iteration 0"), "{}", resumed.err);
    assert!(!typed(&home, "resume r", 0).err.contains("│"), "it ran once");
}

#[test]
fn a_payload_is_text_unless_it_replaces_json() {
    let home = Home::new();
    let gather = "--set 'gather={replies = [{action = {to = 1}}]}' --set gate.always=true";
    let waiting =
        Running::start(&home, &format!("run --id r --no-workdir --verify false --act cat -n 3 --wait {gather}"));
    waiting.await_text("decide r gate-0 edit JSON");
    assert!(typed(&home, "decide r gate-0 edit 'to 2'", 64).err.contains("JSON"));
    typed(&home, r#"decide r gate-0 edit '{"to": 2}'"#, 0);
    waiting.await_text("decide r gate-1");
    typed(&home, "decide r gate-1 respond 42", 0);
    waiting.await_text("decide r gate-2");
    typed(&home, "decide r gate-2 respond 42 --as-json", 0);
    waiting.exits(2);
    let steps = json!([{"action": {"to": 2}}, {"observation": "42"}, {"observation": 42}]);
    assert_has(&typed(&home, "show r --json", 0).json(), json!({"steps": steps}));
}

#[test]
fn a_signal_pauses_the_run_and_resume_goes_on() {
    for signal in [Signal::INT, Signal::TERM] {
        let home = Home::new();
        let running = Running::start(&home, &format!("run --id r --verify 'test -f go' --act '{HELD}'"));
        running.await_text("│ begun");
        running.signal(signal);
        assert_in_order(&running.exits(130), &["paused", "loopgate resume r"]);
        home.write("go", "");
        assert_has(&typed(&home, "resume r --json", 0).json(), json!({"iterations": 1}));
    }
}

#[test]
fn nohup_keeps_a_run_going() {
    let home = Home::new();
    let mut nohup = home.program("nohup");
    nohup.arg(env!("CARGO_BIN_EXE_loopgate")).env("LOOPGATE_DATA", home.data());
    let running = Running::of(nohup.args(words(&format!("run --verify 'test -f go' --act '{HELD}'"))));
    running.await_text("│ begun");
    running.signal(Signal::HUP);
    home.write("go", "");
    running.exits(0);
}

#[test]
fn ctrl_c_waits_for_an_approved_action_and_a_second_leaves_it_in_doubt() {
    let home = Home::new();
    typed(&home, &format!("run --id r --verify false --act '{HELD}' --set gate.always=true"), 5);
    typed(&home, "decide r gate-0 approve", 0);
    let running = Running::start(&home, "resume r");
    running.await_text("│ begun");
    running.signal(Signal::INT);
    running.await_text("An approved action is running");
    running.signal(Signal::INT);
    running.exits(130);
    assert_in_order(&typed(&home, "resume r", 5).err, &["Nobody knows", "decide r doubt-0"]);
}

#[test]
fn resume_follows_a_run_that_another_process_drives_and_cancel_ends_both() {
    let home = Home::new();
    let driver = Running::start(&home, &format!("run --id r --verify false --act '{HELD}'"));
    driver.await_text("│ begun");
    let (follower, logs) = (Running::start(&home, "resume r"), Running::start(&home, "logs r -f"));
    follower.await_text("limits");
    logs.await_text("│ begun");
    typed(&home, "guide r 'mind the gap'", 0);
    assert!(typed(&home, "cancel r", 0).out.contains("cancelled"));
    assert_eq!(driver.exits(130).matches("│ begun").count(), 1);
    assert!(follower.exits(130).contains("mind the gap"));
    assert!(logs.exits(0).contains("cancelled"));
}

#[test]
fn with_a_url_the_server_drives_and_its_restart_is_waited_out() {
    let home = Home::new();
    let address = lasting_address();
    let server = home.serve_at(&address);
    let url = server.url.clone();
    let running =
        Running::start(&home, &format!("--url {url} --data unused run --id r --verify 'test -f go' --act '{HELD}'"));
    running.await_text("│ begun");
    server.kill();
    running.await_text("still trying");
    home.write("go", "");
    let server = home.serve_at(&address);
    assert_in_order(&running.exits(0), &["✓ iteration 0", "succeeded"]);
    assert_has(&server.rest("r"), json!({"started_by": "admin"}));
    assert!(!home.project().join("unused").exists());
    let refused = home.loopgate().args(["--url", &url, "ls"]).env("LOOPGATE_TOKEN", "wrong").output().unwrap();
    assert!(exits(1, refused).err.contains("loopgate token"));
}

#[test]
fn a_hook_cannot_decide_resume_or_restore() {
    let home = Home::new();
    typed(&home, "run --id gated --verify false --act true --set gate.always=true", 5);
    let program = env!("CARGO_BIN_EXE_loopgate");
    let tries = format!("{program} decide gated gate-0 approve; {program} resume gated; {program} restore gated start");
    let said = typed(&home, &format!("run --no-workdir --verify false -n 1 --act '{tries}'"), 2);
    assert_eq!(said.err.matches("does not run inside a hook").count(), 3, "{}", said.err);
    assert_has(&typed(&home, "decisions --json", 0).json(), json!([{"key": "gate-0", "status": "pending"}]));
}
