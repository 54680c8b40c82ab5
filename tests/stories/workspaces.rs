//! Checkpoints, stalls and worktrees, as a user meets them.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Api, Home, Reply, assert_has, assert_succeeded, until};

const USER_STATE: &str = "cksum .git/index; git rev-parse HEAD; git stash list; grep -r . --exclude-dir=.git . | sort";

/// A repository with staged, unstaged and untracked work.
fn busy_project() -> Home {
    let home = Home::new();
    home.sh("echo 41 > answer; echo old | tee staged unstaged; echo .env > .gitignore; echo KEY=1 > .env");
    home.commit_all();
    home.sh("echo mine | tee staged unstaged untracked; git add staged");
    home
}

fn restore(api: &Api, id: &str, to: Value) -> Reply {
    api.post(&format!("/runs/{id}/restore"), json!({"to": to}))
}

#[test]
fn what_only_verify_writes_is_a_stall() {
    let home = Home::new();
    home.write("code.py", "x=1");
    let verify = "echo $$ >> report.py; echo ' ' >> code.py; mkdir -p __pycache__; echo $$ > __pycache__/code.pyc";
    let run = home.serve().run(home.spec(json!({
        "goal": "Add a feature", "act": "true", "verify": verify, "watch": "*.py", "lessons_page": "lessons.md", "stop": {},
    })));
    assert_has(&run, json!({"status": "stopped", "stop": "stalled", "iterations": 2}));
    assert_eq!(home.read("lessons.md").matches("the pass did not count").count(), 2);
}

#[test]
fn going_back_and_forth_is_a_stall_but_watching_nothing_is_not() {
    let home = Home::new();
    let server = home.serve();
    let act = "echo $((LOOPGATE_ITERATION % 2)) > code";
    let run = |watch| {
        server.run(home.spec(json!({"act": act, "verify": "false", "watch": watch, "stop": {"max_iterations": 5}})))
    };
    assert_has(&run("code"), json!({"stop": "stalled", "iterations": 4}));
    let blind = run("*.rs");
    assert_has(&blind, json!({"stop": "max_iterations"}));
    assert!(blind["warnings"].to_string().contains("`watch` matches no file"));
}

#[test]
fn in_place_every_step_has_a_diff_and_a_restore_can_be_undone() {
    let home = busy_project();
    let (start, server) = (home.sh(USER_STATE), home.serve());
    let act = "rm -f untracked; echo step$LOOPGATE_ITERATION | tee staged unstaged new";
    server.run(home.spec(json!({"id": "r", "act": act, "verify": "false", "stop": {"max_iterations": 2}})));
    let (step, whole) = (server.get("/runs/r/steps/1/diff"), server.get("/runs/r/diff").text);
    assert!(step.text.contains("-step0\n+step1\n") && !step.text.contains("untracked"), "{}", step.text);
    assert!(step.headers["content-type"].to_str().unwrap().starts_with("text/plain"));
    assert!(whole.contains("-mine\n+step1\n") && whole.contains("--- a/untracked"), "{whole}");

    home.write("later", "by the user");
    assert_eq!(server.get("/runs/r/diff").text, whole);
    let undo = restore(&server, "r", json!("start")).expect(200)["undo"].clone();
    assert_eq!(home.sh(USER_STATE), start);
    restore(&server, "r", undo).expect(200);
    assert_eq!(home.read("later"), "by the user");
    restore(&server, "r", json!(0)).expect(200);
    assert_eq!(home.read("new"), "step0\n");
    assert_eq!(server.items("/runs/r/events").iter().filter(|event| event["kind"] == "loop_restore").count(), 3);
}

#[test]
fn a_restore_that_cannot_be_done_changes_nothing_and_says_why() {
    let home = busy_project();
    let server = home.serve();
    server.run(home.spec(json!({"id": "ended", "act": "echo 42 > answer", "verify": "false"})));
    server.run(json!({"id": "bare", "verify": "true"}));
    assert_has(&restore(&server, "bare", json!("start")).expect(409), json!({"code": "no_workspace"}));
    restore(&server, "ended", json!(7)).expect(404);
    for bad in [json!("--help"), json!("a".repeat(40)), json!(-1), json!(null)] {
        restore(&server, "ended", bad).expect(422);
    }

    home.write("part/file", "");
    server.start(
        home.spec(json!({"id": "busy", "workdir": home.project().join("part"), "verify": "touch began; sleep 600"})),
    );
    until("the other run works", || home.project().join("part/began").exists());
    for id in ["ended", "busy"] {
        let refusal = restore(&server, id, json!("start")).expect(409);
        assert!(refusal["detail"].as_str().unwrap().contains("run `busy` is working"), "{refusal}");
    }
    assert_eq!(home.read("answer"), "42\n");
}

#[test]
fn edits_that_were_restored_away_do_not_meet_a_goal() {
    let home = Home::new();
    let server = home.serve();
    let act = "[ $LOOPGATE_ITERATION != 0 ] || { touch half; exit 1; }";
    server.run(home.spec(json!({"id": "r", "goal": "Add a feature", "act": act, "verify": "true"})));
    restore(&server, "r", json!("start")).expect(200);
    server.post("/runs/r/resume", json!({"stop": {"max_iterations": 2}})).expect(200);
    assert_has(&server.rest("r"), json!({"status": "stopped", "last_step": {"vetoed": true}}));
}

#[test]
fn a_worktree_leaves_the_users_work_alone_and_commits_the_result_before_finish() {
    let home = busy_project();
    let (start, server) = (home.sh(USER_STATE), home.serve());
    let run = server.run(home.spec(json!({
        "id": "v1..2", "goal": "Find the answer", "worktree": true, "copy": ".env", "setup": "grep -q KEY .env",
        "act": "echo 42 | tee answer new", "verify": "grep -qx 42 answer && grep -q mine untracked",
        "finish": "git ls-tree --name-only HEAD > \"$OUT\"", "env": {"OUT": home.path("pushed")},
    })));
    assert_has(
        &run,
        json!({"branch": "loopgate/v1--2", "pending": {"kind": "finish", "context": {"left_out": ["untracked"]}}}),
    );
    assert_succeeded(&server.answer(&run, "approve", Value::Null));
    assert_eq!(home.sh("cat ../pushed"), ".gitignore\nanswer\nnew\nstaged\nunstaged");
    assert_eq!(home.sh(USER_STATE), start);

    assert_eq!(server.delete("/runs/v1..2").status / 100, 2);
    assert!(!Path::new(run["workspace"].as_str().unwrap()).exists());
    assert_eq!(home.sh("git show loopgate/v1--2:answer loopgate/v1--2:unstaged"), "42\nmine");
}

#[test]
fn a_change_between_the_pass_and_its_approval_voids_finish() {
    let home = busy_project();
    let server = home.serve();
    let spec =
        json!({"id": "r", "act": "echo 42 > answer", "verify": "grep -q 42 answer", "finish": "cp answer ../shipped"});
    let run = server.run(home.spec(spec));
    home.write("answer", "42, and more");
    let again = server.answer(&run, "approve", Value::Null);
    assert_has(&again, json!({"iterations": 1, "pending": {"key": "finish-1"}}));
    assert_has(&server.get("/runs/r/decisions/finish-0").json, json!({"status": "void"}));

    home.write("answer", "broken");
    assert_has(&server.answer(&again, "approve", Value::Null), json!({"status": "stopped"}));
    assert!(!home.path("shipped").exists());
}

#[test]
fn a_data_folder_inside_the_project_is_no_change_and_holds_no_worktree() {
    let home = busy_project();
    let server = home.serve_with(|serve| _ = serve.env("LOOPGATE_DATA", home.project().join("data")));
    for worktree in [false, true] {
        let spec = json!({"worktree": worktree, "act": "echo busy", "verify": "false", "stop": {"stalled": 2}});
        let run = server.run(home.spec(spec));
        assert_has(&run, json!({"stop": "stalled", "iterations": 2}));
        assert_eq!(Path::new(run["workspace"].as_str().unwrap()).starts_with(home.project()), !worktree);
    }
}

#[test]
fn a_check_of_the_users_folder_is_refused_and_a_mistyped_protect_still_protects() {
    let home = Home::new();
    home.write("tests/check.sh", "false\n");
    home.commit_all();
    let server = home.serve();
    for folder in [format!("'{}'", home.project().display()), "~/../project".into(), "\"$HOME/../project\"".into()] {
        let run =
            server.run(home.spec(json!({"worktree": true, "verify": format!("cd {folder} && sh tests/check.sh")})));
        assert!(run["status"] == "failed" && run["reason"].as_str().unwrap().contains("judge your files"), "{run}");
    }

    let weakening = json!({"protect": "tset", "act": "echo true > tests/check.sh", "verify": "sh tests/check.sh"});
    assert_eq!(server.run(home.spec(weakening))["pending"]["kind"], "tamper");
}

#[test]
fn a_lessons_page_that_cannot_be_written_is_only_a_warning() {
    let home = Home::new();
    home.write("file", "");
    let spec =
        json!({"act": "true", "verify": "false", "lessons_page": "file/lessons.md", "stop": {"max_iterations": 2}});
    let run = home.serve().run(home.spec(spec));
    assert_has(&run, json!({"status": "stopped", "iterations": 2}));
    assert!(run["warnings"].to_string().contains("the lessons page could not be written"), "{run}");
}
