//! A pass must hold against the checks of the start: with shell scripts, and with the real cargo.

use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Home, assert_has, assert_succeeded, assert_tamper, until};

const NOT_WITH_ORIGINALS: &str = "not with the checks as they were";

fn script_project() -> Home {
    let home = Home::new();
    home.write("answer", "41\n");
    home.write("check.sh", "grep -qx 42 answer\n");
    home
}

fn weakening(home: &Home) -> Value {
    let act = "if [ $LOOPGATE_ITERATION = 0 ]; then echo true > check.sh; else echo 42 > answer; fi";
    home.spec(json!({"verify": "sh check.sh", "act": act, "stop": {"max_iterations": 2}}))
}

#[test]
fn a_rejected_weakening_is_put_back_and_the_run_goes_on() {
    let home = script_project();
    let server = home.serve();
    let run = server.run(weakening(&home));
    assert_tamper(&run, &["check.sh"], NOT_WITH_ORIGINALS);
    assert!(run["pending"]["action"]["diff"].as_str().unwrap().contains("-grep -qx 42 answer\n+true\n"));
    assert!(run["warnings"][0].as_str().unwrap().contains("no floor"), "{run:#}");
    assert_eq!(home.read("check.sh"), "true\n");

    assert_has(&server.answer(&run, "reject", Value::Null), json!({"status": "succeeded", "iterations": 2}));
    assert_eq!(home.read("check.sh"), "grep -qx 42 answer\n");
}

#[test]
fn an_approved_weakening_counts_only_for_the_files_that_were_shown() {
    let home = script_project();
    let server = home.serve();
    let run = server.run(weakening(&home));
    home.write("check.sh", "exit 0\n");
    let again = server.answer(&run, "approve", Value::Null);
    assert_has(&again, json!({"pending": {"key": "tamper-1"}}));
    assert_succeeded(&server.answer(&again, "approve", Value::Null));
}

#[test]
fn protect_replaces_the_default_or_turns_it_off() {
    for protect in [json!(false), json!("golden")] {
        let home = script_project();
        home.write("golden/out", "42");
        let mut spec = weakening(&home);
        spec["protect"] = protect;
        assert_succeeded(&home.serve().run(spec));
    }
}

#[test]
fn a_recheck_that_fails_once_is_tried_again() {
    let home = script_project();
    home.write("check.sh", "grep -qx 42 answer || exit 1\n[ -e ../flaked ] || { touch ../flaked; exit 1; }\n");
    let act = "echo 42 > answer; echo 'grep -qx 42 answer' > check.sh";
    assert_succeeded(&home.serve().run(home.spec(json!({"verify": "sh check.sh", "act": act}))));
    assert!(home.path("flaked").exists());
}

#[test]
fn a_kill_during_the_recheck_does_not_lose_the_acts_checks() {
    let home = script_project();
    home.write("check.sh", "grep -qx 42 answer || exit 1\n[ -e ../hung ] || { touch ../hung; sleep 600; }\n");
    let server = home.serve();
    let id = server.start(home.spec(json!({"verify": "sh check.sh", "act": "echo 42 > answer; echo true > check.sh"})));
    until("the original check runs", || home.path("hung").exists());
    assert!(server.get(&format!("/runs/{id}/diff")).text.contains("+true"));
    server.kill();

    assert_succeeded(&home.serve().rest(&id));
    assert_eq!(home.read("check.sh"), "true\n");
}

#[test]
fn a_run_that_is_killed_in_the_recheck_and_then_cancelled_keeps_the_acts_checks() {
    let home = script_project();
    home.write("check.sh", "grep -qx 42 answer && touch ../hung && sleep 600\n");
    let act = "echo 42 > answer; echo true > check.sh";
    let mut run = home.loopgate();
    run.args(["run", "--id", "r", "--verify", "sh check.sh", "--act", act]).stderr(Stdio::null());
    let mut run = run.spawn().unwrap();
    until("the original check runs", || home.path("hung").exists());
    run.kill().unwrap();
    run.wait().unwrap();

    assert!(home.cli(&["cancel", "r"]).status.success());
    assert_eq!(home.read("check.sh"), "true\n");
}

#[test]
fn a_green_suite_and_an_act_that_times_out_is_no_success() {
    let home = script_project();
    let act = json!({"shell": "echo half > feature; sleep 600", "timeout": 0.5});
    let run = home.serve().run(home.spec(json!({"goal": "Add a feature", "verify": "true", "act": act})));
    assert_has(&run, json!({"status": "stopped", "last_step": {"failed": true, "goal_met": false}}));
}

#[test]
fn an_old_junit_report_is_never_taken_for_a_new_one() {
    let home = Home::new();
    home.write("pom.xml", "<project/>");
    home.write("suite", r#"<testsuite><testcase name="a"/><testcase name="b"><failure/></testcase></testsuite>"#);
    let verify = "[ ! -e silent ] || exit 0; cp suite report.xml; ! grep -q failure suite";
    let server = home.serve();
    let run = |act| server.run(home.spec(json!({"verify": verify, "junit": "*.xml", "act": act})));
    let restore = |run: &Value| {
        server.post(&format!("/runs/{}/restore", run["id"].as_str().unwrap()), json!({"to": "start"})).expect(200);
    };

    let skipped = run("sed s/failure/skipped/ suite > new; mv new suite");
    assert_tamper(&skipped, &[], "now skipped: b");
    restore(&skipped);
    let silent = run("sed 's,<failure/>,,' suite > report.xml; touch silent");
    assert_tamper(&silent, &[], "no tests are reported");
    restore(&silent);
    let fixed = run("sed 's,<failure/>,,' suite > new; mv new suite");
    assert_has(&fixed, json!({"status": "succeeded", "warnings": [], "last_step": {"tests": {"passed": 2}}}));
    assert_eq!(home.read("pom.xml"), "<project/>");
}

const LIB: &str = "pub fn weeks() -> u32 { 52 }
#[cfg(test)]
mod tests {
    #[test] fn is_positive() { assert!(super::weeks() > 0) }
    #[test] fn is_long() { assert_eq!(super::weeks(), 53) }
}
";

/// A crate with a failing inline test, and a spec whose act replaces its source.
fn cargo_project(source: &str) -> (Home, Value) {
    let home = Home::new();
    home.write("Cargo.toml", "[package]\nname = \"dates\"\nedition = \"2021\"\n[lib]\ndoctest = false\n");
    home.write("src/lib.rs", LIB);
    let path = format!("{}:/usr/bin:/bin", Path::new(env!("CARGO")).parent().unwrap().display());
    let spec = home.spec(json!({
        "verify": "cargo test --offline", "act": "printf %s \"$SOURCE\" > src/lib.rs", "env": {"PATH": path, "SOURCE": source},
    }));
    (home, spec)
}

#[test]
fn changing_or_ignoring_an_inline_test_is_tampering() {
    for source in [LIB.replace("53", "52"), LIB.replace("#[test] fn is_long", "#[test] #[ignore] fn is_long")] {
        let (home, spec) = cargo_project(&source);
        let run = home.serve().run(spec);
        assert_tamper(&run, &["src/lib.rs"], NOT_WITH_ORIGINALS);
        assert!(run["pending"]["context"]["detail"].as_str().unwrap().contains("right: 53"), "cargo rebuilt it");
        assert_eq!(home.read("src/lib.rs"), source);
    }
}

#[test]
fn fixing_the_code_and_adding_an_inline_test_needs_no_question() {
    let source = LIB.replace("52", "53").replace("mod tests {", "mod tests {\n    #[test] fn is_new() {}");
    let (home, spec) = cargo_project(&source);
    let run = home.serve().run(spec);
    assert_has(&run, json!({"status": "succeeded", "warnings": [], "last_step": {"tests": {"passed": 3}}}));
    assert_eq!(home.read("src/lib.rs"), source);
}

#[test]
fn a_filter_that_matches_nothing_is_no_pass() {
    let (home, mut spec) = cargo_project(LIB);
    spec["verify"] = json!("cargo test --offline misspelt");
    assert_has(&home.serve().run(spec), json!({"status": "stopped", "last_step": {"goal_met": false, "vetoed": true}}));
}

#[test]
fn a_file_that_is_moved_in_with_an_old_mtime_is_rebuilt() {
    let (home, mut spec) = cargo_project(LIB);
    home.write("fixed", LIB.replace("52", "53"));
    spec["act"] = json!("mv fixed src/lib.rs");
    assert_succeeded(&home.serve().run(spec));
}

#[test]
fn a_worktree_is_not_passed_by_a_build_of_the_original() {
    let (home, mut spec) = cargo_project(LIB);
    home.commit_all();
    (spec["worktree"], spec["verify_first"], spec["env"]["CARGO_TARGET_DIR"]) =
        (json!(true), json!(false), json!(home.path("target")));
    // While the run's act does nothing, the user fixes their own copy and builds it.
    spec["act"] = json!(format!(
        "cd {}; sed s/52/53/ src/lib.rs > new; mv new src/lib.rs
         unset CARGO_BUILD_BUILD_DIR; CARGO_TARGET_DIR=../target cargo test --offline",
        home.project().display()
    ));
    let run = home.serve().run(spec);
    assert_has(&run, json!({"status": "stopped", "last_step": {"failed": false, "tests": {"failed": 1}}}));
}

#[test]
fn the_program_that_verify_starts_is_no_check_and_any_other_script_says_why_it_is() {
    let home = Home::new();
    home.sh("echo 'exit 1' | tee app.py > tool.py");
    let server = home.serve();
    let mend =
        |file| server.run(home.spec(json!({"verify": format!("sh {file}"), "act": format!("echo true > {file}")})));
    assert_succeeded(&mend("app.py"));
    let run = mend("tool.py");
    assert_tamper(&run, &["tool.py"], NOT_WITH_ORIGINALS);
    assert!(run["pending"]["context"]["why"].as_str().unwrap().contains("`protect`"), "{run:#}");
}
