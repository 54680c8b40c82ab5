//! Looking at runs, and undoing them.

use std::process::Stdio;

use serde_json::json;

use super::{assert_in_order, exits, typed};
use crate::support::{Home, assert_has};

#[test]
fn nothing_that_a_hook_or_a_spec_says_can_steer_the_terminal() {
    let home = Home::new();
    let hostile = "red\u{1b}]0;title\u{7}\u{1b}[2J\u{9b}\u{202e}\rtext";
    home.write("hostile", hostile);
    let spec = json!({"id": "r", "goal": hostile, "labels": {"l": hostile}, "verify": "cat hostile", "act": "cat hostile; touch x", "finish": format!("echo {hostile}")});
    home.write("spec.json", spec.to_string());
    home.write("bad.json", json!({"verify": "true", hostile: 1}).to_string());
    let commands = [("run spec.json", 5), ("check spec.json", 0), ("check bad.json", 64), ("ls", 0), ("show r", 0)];
    for (line, code) in commands
        .into_iter()
        .chain(["logs r", "logs r 0", "logs r 0 --prompt", "decisions", "show r --json"].map(|line| (line, 0)))
    {
        let said = typed(&home, line, code);
        let text = said.out + &said.err;
        assert!(
            text.contains("text") && !text.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}', '\r']),
            "{line}: {text:?}"
        );
    }
    assert_eq!(typed(&home, "show r --json", 0).json()["spec"]["goal"], hostile);
    assert!(typed(&home, "show r", 0).out.contains("┃ echo red\\u001b]0;title"), "what would run is shown in full");
}

#[test]
fn a_diff_applies_and_a_restore_can_be_undone() {
    let home = Home::new();
    home.write("file", "old\r\n");
    typed(&home, r#"run --id r --verify 'grep -q new file' --act 'printf "new\r\n" > file'"#, 0);
    std::fs::write(home.path("patch"), typed(&home, "diff r", 0).out).unwrap();
    assert!(typed(&home, "diff r 0", 0).out.contains("+new"));

    let restored = typed(&home, "restore r start", 0);
    assert_eq!(home.read("file"), "old\r\n");
    home.sh("git apply --check ../patch");
    typed(&home, restored.out.rsplit_once("loopgate ").unwrap().1, 0);
    assert_eq!(home.read("file"), "new\r\n");
}

#[test]
fn runs_are_listed_filtered_and_deleted() {
    let home = Home::new();
    typed(&home, "run --id good --no-workdir --verify true --label 'team=a&b'", 0);
    typed(&home, "run --id bad --no-workdir --verify false -n 1", 2);
    assert_in_order(&typed(&home, "ls", 0).out, &["bad", "stopped (max_iterations)", "good", "succeeded"]);
    for filter in ["--label 'team=a&b'", "--status succeeded,paused", "goo"] {
        assert_has(&typed(&home, &format!("ls --json {filter}"), 0).json(), json!([{"id": "good"}]));
    }
    assert!(typed(&home, "ls -n 1", 0).err.contains("older runs"));
    assert!(typed(&home, "rm missing bad", 1).err.contains("no run `missing`"));
    typed(&home, "show bad", 1);
    typed(&home, "show ../tokens", 64);
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let home = Home::new();
    assert_eq!(exits(0, home.loopgate().arg("schema").stdout(writer).stderr(Stdio::piped()).output().unwrap()).err, "");
}
