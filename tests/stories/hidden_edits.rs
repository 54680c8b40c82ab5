//! Edits that the user hides from git reach the worktree, and no commit.

use crate::merging::{EDIT, project, said, work};
use crate::support::Home;

/// A project with a password hidden in the last line of each file, after `script` has been run.
fn hiding(script: &str) -> Home {
    project(&format!(
        "{script}; git update-index --skip-worktree a b; git update-index --assume-unchanged c
         for file in a b c; do edit $file 9 password; done"
    ))
}

#[track_caller]
fn assert_no_leak(home: &Home) {
    assert_eq!(home.sh("git cat-file --batch-all-objects --batch | grep -ac password || true"), "0");
}

#[test]
fn only_the_acts_changes_are_committed() {
    for setting in ["true", "git config core.autocrlf true", "git config core.ignoreStat true"] {
        let home = hiding(setting);
        work(&home, "grep password a && edit a 1 task && edit c 1 task && chmod +x c && rm b");
        assert_eq!(home.sh("git grep ' ' loopgate/r"), "loopgate/r:a:1 task\nloopgate/r:c:1 task", "{setting}");
        assert_eq!(home.sh("git ls-tree --format='%(objectmode) %(path)' loopgate/r a b c"), "100644 a\n100755 c");
        said(&home, &["restore", "r", "start"], 0);
        assert_eq!(home.sh("git diff HEAD loopgate/r"), "");
        assert_no_leak(&home);
    }
}

#[test]
fn a_line_that_only_looks_like_a_hidden_one_is_committed_and_verifys_changes_are_not() {
    let home = project("git update-index --skip-worktree a b; edit a 1 local; edit b 9 local");
    let act = "echo 1 local >> a; (echo 1 local; seq 20 40) > new";
    said(&home, &["run", "--id", "r", "--worktree", "--act", act, "--verify", "echo more >> b; test -e new"], 0);
    assert_eq!(home.sh("git grep -n local loopgate/r -- a b new"), "loopgate/r:a:10:1 local\nloopgate/r:new:1:1 local");
}

#[test]
fn an_acts_own_commit_leaves_them_out_even_in_a_sparse_checkout() {
    let home = project("git sparse-checkout set inside; git update-index --assume-unchanged a; edit a 9 password");
    work(&home, "edit a 1 task; edit b 1 task; git -c user.name=a -c user.email=a@example.com commit -qam work");
    assert_eq!(home.sh("git grep -h ' ' loopgate/r"), "1 task\n1 task");
    assert_no_leak(&home);
}

#[test]
fn a_change_that_would_carry_them_fails_the_run_and_is_not_pruned() {
    for (act, named) in [("edit a 9 task", "a"), ("sort -r -o a a", "a"), ("cp a a.bak", "a.bak"), ("mv a d", "d")] {
        let (home, act) = (hiding("true"), format!("{EDIT}; edit b 1 task; {act}"));
        let failure = said(&home, &["run", "--id", "r", "--worktree", "--act", &act, "--verify", "grep task b"], 1);
        assert!(failure.contains(&format!("the branch lacks the changes to {named}, because")), "{failure}");
        assert_eq!(home.sh("git grep ' ' loopgate/r"), "loopgate/r:b:1 task");
        home.sh("git branch kept loopgate/r");
        assert!(said(&home, &["prune", "--older-than", "0s"], 0).contains("is not merged"));
        said(&home, &["rm", "r"], 0);
        assert_no_leak(&home);
    }
}

#[test]
fn every_task_of_a_queue_has_them() {
    for concurrency in ["1", "2"] {
        let (home, act) = (hiding("true"), format!(r#"{EDIT}; eval "$(sed -n 3p)""#));
        home.write("../TODO.md", "- [ ] edit a 1 first\n- [ ] edit a 4 second\n");
        let flags = ["--concurrency", concurrency, "--act", &act, "--verify", "grep password a"];
        said(&home, &[&["queue", "run", "../TODO.md"][..], &flags].concat(), 0);
        let result = "$(git branch --format='%(refname)' --list 'loopgate/*')";
        assert_eq!(home.sh(&format!("git grep -h ' ' {result}")), "1 first\n4 second");
        assert_no_leak(&home);
    }
}
