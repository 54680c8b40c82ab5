//! Input that is too large, too deep or sent wrongly is refused, and the server lives.

use reqwest::Method;
use serde_json::json;

use crate::support::{Home, Reply, assert_has};

#[test]
fn lists_and_patterns_past_their_limits_are_refused() {
    let home = Home::new();
    let server = home.serve();
    let optimize = json!({"measure": "echo 1", "direction": "min", "pattern": r"\w".repeat(513)});
    for (field, value, pointer) in [
        ("verify", json!(vec!["true"; 1001]), "/verify"),
        ("act", json!({"replies": vec![json!({}); 10_001]}), "/act"),
        ("watch", json!(vec!["*.py"; 1001]), "/watch"),
        ("protect", json!("*a".repeat(513)), "/protect"),
        ("gate", json!({"on": vec!["deploy"; 1001]}), "/gate/on"),
        ("optimize", optimize, "/optimize/pattern"),
        ("prompt", json!("a".repeat((64 << 10) + 1)), "/prompt"),
    ] {
        let mut spec = json!({"verify": "true", "workdir": home.project()});
        spec[field] = value;
        let problem = server.post("/runs", spec).expect(422);
        assert!(problem["pointer"] == pointer && problem["detail"].to_string().contains("at most"), "{problem}");
    }
}

#[test]
fn a_template_that_chains_or_grows_without_end_fails_only_its_run() {
    let home = Home::new();
    let server = home.serve();
    let run = |prompt: String| {
        server.run(json!({"goal": "a", "prompt": prompt, "act": "true", "verify": {"replies": [{"goal_met": true}]}}))
    };
    assert_has(&run(format!("{{{{ goal{} }}}}", "|e".repeat(32_000))), json!({"status": "succeeded"}));
    assert_has(&run(format!("{{{{ goal{} }}}}", "()".repeat(32_000))), json!({"status": "failed"}));
    let grown = run("{% for _ in range(9000) %}{{ goal * 1000000 }}{% endfor %}".into());
    assert!(grown["reason"].to_string().contains("too much"), "{grown}");
}

#[test]
fn toml_that_nests_by_both_keys_and_braces_is_refused() {
    let home = Home::new();
    let server = home.serve();
    let level = format!("{{{} = ", ["a"; 78].join("."));
    let spec = format!("verify = 'true'\ninput = {}1{}", level.repeat(78), "}".repeat(78));
    let request = server.request(Method::POST, "/runs").header("content-type", "application/toml");
    let problem = Reply::of(request.body(spec.clone())).expect(400);
    assert!(problem["detail"].to_string().contains("128 levels"), "{problem}");
    home.write("deep.toml", spec);
    assert_eq!(home.cli(&["check", "deep.toml"]).status.code(), Some(64));
}

#[test]
fn toml_that_was_sent_wrongly_is_told_how_to_come() {
    let home = Home::new();
    let server = home.serve();
    for (kind, body, advice) in [
        ("application/x-www-form-urlencoded", "goal = 'a'\nverify = 'true'", "application/toml"),
        ("application/toml", "goal = 'a'verify = 'true'", "--data-binary"),
    ] {
        let problem = Reply::of(server.request(Method::POST, "/runs").header("content-type", kind).body(body));
        assert!(problem.status == 400 && problem.text.contains(advice), "{problem:?}");
    }
}

#[test]
fn a_misspelt_parameter_is_refused_with_the_right_one() {
    let home = Home::new();
    let server = home.serve();
    for (path, advice) in [
        ("/runs?limit=5&stauts=paused", "unknown parameter `stauts`; did you mean `status`?"),
        ("/wakes?recipients=ops", "did you mean `recipient`?"),
        ("/runs/r/diff?step=1", "`step`; this route takes none"),
    ] {
        let problem = server.get(path).expect(400);
        assert!(problem["code"] == "invalid_query" && problem["detail"].to_string().contains(advice), "{problem}");
    }
    server.post("/runs?status=paused", json!({"verify": "true"})).expect(400);
    assert_eq!(server.items("/runs?&%6cimit=5&"), [] as [serde_json::Value; 0]);
}

#[cfg(target_os = "linux")]
#[test]
fn files_of_millions_of_items_are_refused_in_little_memory() {
    let home = Home::new();
    let numbers = format!("[{}1]", "1,".repeat(2_000_000));
    home.write("numbers.toml", format!("input = {numbers}"));
    home.write("numbers.json", format!(r#"{{"input": {numbers}}}"#));
    home.write("lines.toml", "\n".repeat(4_000_000));
    for file in ["numbers.toml", "numbers.json", "lines.toml"] {
        let mut shell = home.program("/bin/sh");
        // Each thread's stack counts against the limit.
        shell.env("TOKIO_WORKER_THREADS", "2");
        shell.args(["-c", r#"ulimit -d 500000; exec "$@""#, "sh", env!("CARGO_BIN_EXE_loopgate"), "check", file]);
        let said = String::from_utf8(shell.output().unwrap().stderr).unwrap();
        assert!(said.contains("more than 250,000"), "{said}");
    }
}
