//! `loopgate merge`: taking a result without losing one's own edits.

use serde_json::json;

use crate::support::{Home, until};

/// The branch, the index and every file.
const ALL: &str = "git rev-parse HEAD; git ls-files --stage; ls .git | grep -v ORIG; find . -name .git -prune -o -type f -print | sort | xargs cksum";

/// A repository with three files of nine lines, in which `script` has then been run.
pub fn project(script: &str) -> Home {
    let home = Home::new();
    home.sh("for file in a b c; do seq 9 > $file; done; echo local > .gitignore");
    home.commit_all();
    home.sh(&format!("{EDIT}; {script}"));
    home
}

/// `edit FILE LINE TEXT` adds text to a line.
pub const EDIT: &str = r#"edit() { sed "$2s/\$/ $3/" "$1" > "$1.new"; mv "$1.new" "$1"; }"#;

fn change(home: &Home, script: &str) {
    home.sh(&format!("{EDIT}; {script}"));
}

/// The run `r`, which has succeeded in a worktree.
pub fn work(home: &Home, act: &str) {
    let act = format!("{EDIT}; {act}");
    said(
        home,
        &["run", "--id", "r", "--worktree", "--act", &act, "--verify", "true", "--set", "verify_first=false"],
        0,
    );
}

#[track_caller]
pub fn said(home: &Home, args: &[&str], code: i32) -> String {
    let output = home.cli(args);
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{said}");
    said
}

/// The lines that anyone has edited.
fn edits(home: &Home) -> String {
    home.sh("grep -s ' ' a b c notes || true").replace('\n', ", ")
}

#[test]
fn a_night_that_built_on_uncommitted_edits_merges_whatever_became_of_them() {
    for morning in ["true", "git commit -qam mine", "git add notes; git commit -qm some notes"] {
        let home =
            project("edit a 1 mine; edit b 1 staged; git add b; seq 9 > notes; edit notes 1 mine; touch private");
        let tasks = home.path("TODO.md");
        std::fs::write(&tasks, "- [ ] edit a 1 task\n- [ ] edit notes 1 task; echo new > d\n").unwrap();
        let (tasks, act) = (tasks.to_str().unwrap(), format!(r#"{EDIT}; eval "$(sed -n 3p)""#));
        let night = || said(&home, &["queue", "run", tasks, "--verify", "true", "--act", &act], 0);
        assert!(night().contains("loopgate merge queues/todo-"));
        change(&home, &format!("{morning}; edit a 9 later; edit c 1 later; git add c"));

        assert!(said(&home, &["merge", tasks], 0).contains("3 files changed"), "{morning}");
        assert_eq!(edits(&home), "a:1 mine task, a:9 later, b:1 staged, c:1 later, notes:1 mine task", "{morning}");
        let left = home.sh("git status --short | grep -v ' a$'; git branch --no-merged");
        assert_eq!(left, "M  c\n?? private", "{morning}");
        assert!(said(&home, &["merge", tasks], 0).contains("already has"));

        std::fs::write(tasks, "- [ ] edit a 9 again\n").unwrap();
        night();
        said(&home, &["merge", tasks], 0);
        assert_eq!(home.sh("tail -n 1 a; git status --short"), "9 later again\n?? private", "{morning}");
    }
}

#[test]
fn later_edits_stay_uncommitted_and_discarded_ones_stay_discarded() {
    let home = project("edit a 1 mine; edit b 1 mistake");
    work(&home, "edit a 1 task; rm c");
    change(&home, "git checkout b; edit a 9 later");
    assert!(said(&home, &["merge", "r"], 0).contains("a commit of their own"));
    assert_eq!(edits(&home), "a:1 mine task, a:9 later");
    assert_eq!(home.sh("ls; git status --short; git grep ' ' HEAD"), "a\nb\n M a\nHEAD:a:1 mine task");
}

#[test]
fn head_gets_neither_a_discarded_line_nor_a_later_one_and_private_files_stay_private() {
    let home = project("edit a 1 password; chmod 600 a");
    work(&home, "edit a 5 task; mv b renamed");
    change(&home, "git checkout a; edit a 9 later; chmod 600 a; edit b 9 later");
    said(&home, &["merge", "r"], 0);
    assert_eq!(home.sh("grep ' ' a renamed"), "a:5 task\na:9 later\nrenamed:9 later");
    assert_eq!(home.sh("git grep ' ' HEAD; ls -l a | cut -c 1-10"), "HEAD:a:5 task\n-rw-------");
}

#[test]
fn what_was_copied_or_restored_is_not_merged() {
    let home = project("echo secret > local");
    let server = home.serve();
    let act = "echo $LOOPGATE_ITERATION > n; : > .gitignore";
    server.run(
        home.spec(json!({"id": "r", "worktree": true, "copy": "local", "act": act, "verify": "grep 1 n", "stop": {}})),
    );
    server.post("/runs/r/restore", json!({"to": 0})).expect(200);
    assert_eq!(server.post("/runs/r/merge", json!({})).expect(200)["files"], json!([".gitignore", "n"]));
    assert_eq!(home.sh("cat n; git log --all --oneline -- local"), "1");
}

#[test]
fn a_merge_that_would_lose_anything_changes_nothing_and_names_the_files() {
    for (since, named) in [
        ("edit a 1 later", "\n  a\n"),
        ("edit a 1 later; git commit -qam later", "\n  a\n"),
        ("rm a", "\n  a\n"),
        ("echo precious > d", "\n  d\n"),
        ("echo d >> .git/info/exclude; echo precious > d", "\n  d\n"),
        ("echo d >> .git/info/exclude; mkdir d; echo precious > d/local", "\n  d\n"),
        ("echo e >> .git/info/exclude; echo precious > e", "\n  e\n"),
        ("edit a 9 staged; git add a; edit a 9 again", "staged version of:\n  a\n"),
        ("git update-index --assume-unchanged a; edit a 9 hidden", "git overlooks in:\n  a\n"),
        ("git rm -q --cached key; echo key >> .git/info/exclude", "ignored files:\n  key\n"),
        ("git commit -qa --amend -m amended", "git cherry-pick"),
        ("git checkout -qf -b other HEAD~", "git cherry-pick"),
        ("touch .git/index.lock", "index.lock"),
        ("touch .git/refs/heads/main.lock", "main.lock"),
        ("git rev-parse HEAD > .git/MERGE_HEAD", "unfinished"),
    ] {
        let home = project("edit c 1 mine; git commit -qam mine; edit b 1 mine; echo secret > key; git add key");
        work(&home, "edit a 1 task; echo new > d; mkdir e; echo new > e/f");
        change(&home, since);
        let before = home.sh(ALL);
        let refusal = said(&home, &["merge", "r"], 1);
        assert!(refusal.contains(named), "{since}: {refusal}");
        assert_eq!(home.sh(ALL), before, "{since}");
    }
}

#[test]
fn a_branch_that_an_act_has_deleted_is_made_again() {
    let home = project("true");
    work(&home, "edit a 1 task; git checkout -qb mine; git branch -D loopgate/r");
    said(&home, &["merge", "r"], 0);
    assert_eq!(edits(&home), "a:1 task");
}

#[test]
fn on_another_branch_the_commits_below_the_result_come_too() {
    let home = project("git checkout -qb feature; edit c 1 feature; git commit -qam feature");
    work(&home, "edit a 1 task");
    home.sh("git checkout -qf main");
    said(&home, &["merge", "r"], 0);
    assert_eq!((edits(&home).as_str(), home.sh("git status --short").as_str()), ("a:1 task, c:1 feature", ""));
}

#[test]
fn a_plain_folder_and_a_repository_with_no_commit_get_the_result_too() {
    for (init, listing) in [("true", "a"), ("git init -q", ".git\na")] {
        let home = Home::new();
        home.sh(&format!("seq 9 > a; {init}"));
        work(&home, "edit a 1 task");
        change(&home, "edit a 9 later");
        said(&home, &["merge", "r"], 0);
        assert!(said(&home, &["merge", "r"], 0).contains("already has"));
        assert_eq!((edits(&home).as_str(), home.sh("ls -A").as_str()), ("a:1 task, a:9 later", listing));
    }
}

#[test]
fn only_verified_work_is_merged_and_not_under_a_run_at_work() {
    let home = project("echo 100 > score; git add score");
    let server = home.serve();
    server.run(home.spec(json!({"id": "failing", "worktree": true, "act": "rm a", "verify": "false"})));
    assert_eq!(server.post("/runs/failing/merge", json!({})).expect(409)["code"], "no_result");
    assert!(said(&home, &["merge", "missing"], 1).contains("no run `missing`"));

    let began = home.path("began");
    let trying =
        format!("echo 5 > score; git -c user.name=a -c user.email=a@example.com commit -qam untested; touch {began:?}");
    server.start(home.spec(json!({
        "id": "r", "verify": "true", "optimize": {"measure": "cat score", "direction": "min"}, "stop": {}, "protect": false,
        "act": format!("test $LOOPGATE_ITERATION = 0 && echo 50 > score && exit; {trying}; exec sleep 600"),
    })));
    until("the second act has committed", || began.exists());
    server.start(home.spec(json!({"id": "here", "verify": "touch ../here; exec sleep 600"})));
    until("a run works in the folder", || home.path("here").exists());
    assert_eq!(server.post("/runs/r/merge", json!({})).expect(409)["code"], "workspace_busy");
    server.post("/runs/here/cancel", json!({})).expect(200);
    server.rest("here");
    assert_eq!(server.post("/runs/r/merge", json!({})).expect(200)["files"], json!(["score"]));
    assert_eq!(home.read("score"), "50\n");
}
