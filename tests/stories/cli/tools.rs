//! `demo`, `selftest`, `completions` and starting `serve`.

use serde_json::{Value, json};

use super::{Running, assert_in_order, exits, typed};
use crate::support::{Home, TOKEN, assert_has};

#[test]
fn the_demo_repairs_its_project_and_pushes_only_once_approved() {
    let home = Home::new();
    let said = exits(0, home.loopgate().arg("demo").env("TMPDIR", home.path("home")).output().unwrap());
    assert_in_order(
        &said.err,
        &["All tests pass!", "✗ iteration 0", "✗ iteration 1", "✓ iteration 2", "finish-0 approve"],
    );
    let pushed = || home.sh("git -C ../home/loopgate-demo-*/origin.git show main:slug.sh").contains("tr A-Z a-z");
    assert!(!pushed());

    let run = typed(&home, "ls --json", 0).json();
    let id = run[0]["id"].as_str().unwrap();
    typed(&home, &format!("decide {id} finish-0 approve"), 0);
    typed(&home, &format!("resume {id}"), 0);
    assert!(pushed());
}

#[test]
fn selftest_tries_five_guards_and_leaves_nothing() {
    let home = Home::new();
    let said = exits(0, home.loopgate().arg("selftest").env("TMPDIR", home.path("home")).output().unwrap());
    assert_in_order(&said.out, &["✓ success", "✓ max iterations", "✓ timeout", "✓ stall", "✓ escalation", "5 of 5"]);
    assert_eq!(home.sh("cd ..; find . -mindepth 1 | sort"), "./home\n./project");
}

#[test]
fn completions_know_commands_and_flags() {
    let home = Home::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = typed(&home, &format!("completions {shell}"), 0).out;
        assert!(script.contains("decisions") && script.contains("max-iterations"), "{shell}");
    }
}

#[test]
fn serve_shows_a_request_that_works_and_keeps_its_token_out_of_it() {
    let home = Home::new();
    let serving = Running::of(home.loopgate().args(["serve", "--listen", "127.0.0.1:0"]).env_remove("LOOPGATE_TOKEN"));
    serving.await_text("wait=10s'\n");
    let text = serving.text();
    let curl = text.lines().find(|line| line.starts_with("  curl")).unwrap();
    // A function stands in for curl, to see the words that a shell would give it.
    let given = home.sh(&format!("curl() {{ printf '%s\\n' \"$@\"; }}\n{curl}"));
    let ["-H", header, "-d", body, url] = given.lines().collect::<Vec<_>>()[..] else { panic!("{given}") };
    let token = header.strip_prefix("Authorization: Bearer ").unwrap();
    assert!(!text.contains(token) && token != TOKEN);
    let api = crate::support::Api { url: url.into(), token: token.into() };
    assert_has(
        &api.post("", serde_json::from_str::<Value>(body).unwrap()).expect(201),
        json!({"iterations": 1, "status": "succeeded"}),
    );

    let address = url.split('/').nth(2).unwrap();
    home.write("file", "");
    for (line, cause) in [
        (format!("serve --listen {address}"), "cannot listen"),
        ("serve --listen 127.0.0.1:0 --data file/data".into(), "data folder"),
    ] {
        let said = typed(&home, &line, 1);
        assert!(said.err.contains(cause) && said.err.lines().count() == 1, "{}", said.err);
    }
}
