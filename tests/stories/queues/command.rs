//! `loopgate queue`.

use std::process::{Output, Stdio};

use serde_json::{Value, json};

use super::{OBEY, repository};
use crate::support::{Home, assert_has, until};

fn night(home: &Home, file: &str, more: &[&str]) -> std::process::Command {
    let mut command = home.loopgate();
    command.args(["queue", "run", file, "--verify", "true", "--act", OBEY, "-n", "1", "--retry-after", "0"]).args(more);
    command
}

#[track_caller]
fn said(output: &Output, code: i32) -> String {
    let said = String::from_utf8_lossy(&[&output.stderr[..], &output.stdout].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{said}");
    said.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn listed(home: &Home, queue: &str) -> Value {
    serde_json::from_slice(&home.cli(&["queue", "ls", queue, "--json"]).stdout).unwrap()
}

#[test]
fn a_nights_work_ends_with_an_honest_table_and_goes_on_the_next_day() {
    let list = "# Tonight\r\n\r\n1. [X] exit 1\r\n2. [ ] [ -n \"$MENDED\" ] && touch a\r\n   id: A\r\n3. [ ] cp a b\r\n   id: B\r\n   depends_on: A\r\n\r\n* [ ] touch d\r\n";
    let home = repository(&[("TODO.md", list)]);
    let first = said(&night(&home, "TODO.md", &["--max-attempts", "2", "--token-budget", "500"]).output().unwrap(), 5);
    for expected in [
        "3 tasks to do",
        "baseline passed",
        "Worst case: 6 runs of 1 iteration, 500 tokens",
        "\nA parked 2 ",
        "blocked by A\n",
        "\ntouch-d done 1 ",
        "2 of 4 tasks done, 1 parked, 1 blocked.",
    ] {
        assert!(first.contains(expected), "no {expected:?} in {first}");
    }

    // A server has not got the shell's variables, so it must leave the tasks alone.
    let server = home.serve();
    said(&home.cli(&["queue", "retry", "TODO.md"]), 0);
    said(&home.cli(&["queue", "add", "TODO.md", "touch e", "--depends-on", "B"]), 0);
    let second = said(&night(&home, "TODO.md", &[]).env("MENDED", "1").output().unwrap(), 0);
    assert!(second.contains("5 of 5 tasks done."), "{second}");
    let queue = listed(&home, "TODO.md");
    assert_has(&queue, json!({"attempts": 6}));
    let branch = queue["branch"].as_str().unwrap();
    assert_eq!(home.sh(&format!("git ls-tree --name-only {branch}")), "TODO.md\na\nb\nd\ne");
    assert_eq!(home.sh("git branch --format='%(refname:short)'"), format!("{branch}\nmain"));
    assert_eq!(server.items("/runs").len(), 6);

    // Once it is merged, new tasks start from the user's files again.
    home.sh(&format!(
        "git merge -q {branch}; echo '- [ ] cp news f' > TODO.md; touch news; git add -A; git commit -qm more"
    ));
    said(&night(&home, "TODO.md", &[]).output().unwrap(), 0);
    assert_eq!(home.sh(&format!("git diff --name-only main {branch}")), "f");
}

#[test]
fn a_killed_night_goes_on_where_it_stopped() {
    let home = repository(&[("notes", "")]);
    let (log, gate) = (home.path("log").display().to_string(), home.path("gate").display().to_string());
    let task =
        |id: &str, wait: &str| json!({"id": id, "summary": format!("echo {id} >> {log}; {wait} echo {id} > {id}")});
    let tasks = json!([task("a", ""), task("b", &format!("until [ -e {gate} ]; do sleep 0.05; done;")), task("c", "")]);
    home.write("tasks.json", tasks.to_string());
    let mut child = night(&home, "tasks.json", &["--name", "q"]).stderr(Stdio::null()).spawn().unwrap();
    until("b has begun", || std::fs::read_to_string(&log).is_ok_and(|log| log.contains('b')));
    child.kill().unwrap();
    child.wait().unwrap();
    let table = || said(&home.cli(&["queue", "ls", "q"]), 0);
    until("b is shown as suspended", || table().contains("\nb suspended 1 "));
    assert!(table().contains("`queue run` command goes on") && table().contains("`loopgate merge queues/q`"));

    std::fs::write(&gate, "").unwrap();
    said(&night(&home, "tasks.json", &["--name", "q"]).output().unwrap(), 0);
    assert_has(&listed(&home, "q"), json!({"attempts": 3, "counts": {"done": 3}}));
    assert_eq!(home.sh("git rev-list --count main..loopgate/q; git show loopgate/q:b"), "3\nb");
}

#[test]
fn one_parked_task_can_be_answered_and_resumed_by_itself() {
    let home = repository(&[("tasks.toml", "[[tasks]]\nid = 'a'\nsummary = 'touch a'\n")]);
    said(&night(&home, "tasks.toml", &["--name", "q", "--set", "gate.always=true"]).output().unwrap(), 5);
    let run = listed(&home, "q")["tasks"][0]["run_id"].as_str().unwrap().to_owned();
    said(&home.cli(&["decide", &run, "gate-0", "approve"]), 0);
    said(&home.cli(&["resume", &run]), 0);
    assert_has(&listed(&home, "q")["counts"], json!({"done": 1, "running": 0}));
    home.sh("git cat-file -e loopgate/q:a");
}

#[test]
fn mistakes_are_named_before_anything_is_spent() {
    let twice = "[[tasks]]\nid = 'a'\n\n[[tasks]]\nid = 'a'\n";
    let home = repository(&[("twice.toml", twice), ("prose.md", "Nothing here.\n"), ("TODO.md", "- touch a\n")]);
    for (file, flags, named) in [
        ("twice.toml", &[][..], "twice.toml:5"),
        ("prose.md", &[], "lists no tasks"),
        ("TODO.md", &["--until", "dawn"], "--until: write a time"),
        ("TODO.md", &["--cost-budget", "0"], "--cost-budget: must be above 0"),
    ] {
        let said = said(&night(&home, file, flags).output().unwrap(), 64);
        assert!(said.contains(named), "{said}");
    }
    let missing = said(&night(&home, "TODO.md", &["--verify", "no-such-runner"]).output().unwrap(), 1);
    assert!(missing.contains("no-such-runner"), "{missing}");
    assert_has(&listed(&home, "TODO.md"), json!({"attempts": 0}));
}

#[test]
fn a_task_that_was_killed_just_after_its_success_leaves_no_worktree() {
    let home = repository(&[("TODO.md", "- touch a\n")]);
    let flags = ["--name", "q", "--set", "verify_first=false"];
    // This git kills loopgate while it clears up after the task.
    home.sh(r#"mkdir ../bin; printf '#!/bin/sh\ncase "$*" in *"branch -D"*) kill -9 $PPID; exit 1;; esac\nexec %s "$@"\n' "$(command -v git)" > ../bin/git
        chmod +x ../bin/git"#);
    let killed = night(&home, "TODO.md", &flags).output().unwrap();
    std::fs::remove_file(home.path("bin/git")).unwrap();
    assert_eq!((killed.status.code(), home.sh("git branch").lines().count()), (None, 3));
    said(&night(&home, "TODO.md", &flags).output().unwrap(), 0);
    assert_eq!(home.sh("git branch --format='%(refname:short)'"), "loopgate/q\nmain");
    assert_eq!(home.sh("ls ../data/worktrees | cut -d- -f1"), "queue");
}

#[test]
fn the_night_shift_example_ends_as_its_header_says() {
    let home = Home::on_sqlite();
    let (loopgate, root) = (env!("CARGO_BIN_EXE_loopgate"), env!("CARGO_MANIFEST_DIR"));
    let said = home.sh(&format!("mkdir ../bin; ln -s '{loopgate}' ../bin; sh '{root}/examples/night-shift/run.sh'"));
    for expected in ["3 of 5 tasks done, 1 parked, 1 blocked.", "greet.sh", "shout.sh"] {
        assert!(said.contains(expected), "no {expected:?} in {said}");
    }
}
