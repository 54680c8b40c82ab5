//! The user's git settings and variables change nothing of what loopgate does with git.

use crate::support::Home;

/// Each of these once lost work, garbled a message or failed a run. The last three are the defaults of git 3.
const SETTINGS: &str = "
[submodule]\n recurse = true
[core]\n ignoreStat = true
[i18n]\n commitEncoding = ISO-8859-1\n logOutputEncoding = UTF-16
[hook \"mine\"]\n event = reference-transaction\n event = post-index-change\n command = false
[init]\n defaultObjectFormat = sha256\n defaultRefFormat = reftable
[safe]\n bareRepository = explicit
";

#[test]
fn tasks_that_are_merged_keep_their_work_and_their_words() {
    let home = Home::new();
    let meet = |own: &str, other: &str| {
        let [own, other] = [own, other].map(|name| home.path(name).display().to_string());
        format!("touch '{own}'; until [ -e '{other}' ]; do sleep 0.05; done")
    };
    let tasks = format!("- echo é > a; {}\n- echo é > b; {}\n", meet("A", "B"), meet("B", "A"));
    std::fs::write(home.path("TODO.md"), tasks).unwrap();
    home.sh("git init -q ../lib; git -C ../lib commit -q --allow-empty -m lib
        git init -q; touch a b; git -c protocol.file.allow=always submodule -q add ../lib; git add .; git commit -qm start
        git update-index --assume-unchanged a; git update-index --skip-worktree b");
    std::fs::write(home.path("home/.gitconfig"), SETTINGS).unwrap();

    let mut night = home.loopgate();
    night.args([
        "queue",
        "run",
        "../TODO.md",
        "--concurrency",
        "2",
        "--verify",
        "true",
        "--watch",
        "a",
        "--watch",
        "b",
    ]);
    let output = night.args(["--act", r#"eval "$(sed -n 3p)""#]).env("GIT_ICASE_PATHSPECS", "1").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    std::fs::remove_file(home.path("home/.gitconfig")).unwrap();
    let branch = home.sh("git for-each-ref --format='%(refname)' refs/heads/loopgate");
    assert_eq!(home.sh(&format!("git show {branch}:a {branch}:b")), "é\né");
    assert_eq!(home.sh(&format!("git log --format=%s {branch} | grep -c '^echo é'")), "2");
}

/// A sandboxed run replaces that repository's settings, which would leave any other format unreadable.
#[test]
fn a_plain_folders_repository_has_the_oldest_format() {
    let home = Home::new();
    std::fs::write(home.path("home/.gitconfig"), SETTINGS).unwrap();
    let verify = r#"test "$(git config core.repositoryFormatVersion)" = 0"#;
    let output = home.cli(&["run", "--worktree", "--verify", verify]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
