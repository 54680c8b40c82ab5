use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use super::*;
use crate::domain::files::ActChange;
use crate::domain::step::Step;

const REPOSITORY: &str =
    "git init -q -b main; commit() { git add -A; git -c user.name=t -c user.email=t@t commit -qm c; }";

struct Project {
    temp: tempfile::TempDir,
    workspace: Workspace,
    place: Place,
}

fn sh(dir: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    let output = command.args(["-ec", script]).current_dir(dir).env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

fn spec(dir: &Path, mut fields: Value) -> Arc<Spec> {
    fields["workdir"] = json!(dir.join(fields["workdir"].as_str().unwrap_or_default()));
    fields["verify"] = fields.get("verify").cloned().unwrap_or(json!("true"));
    Arc::new(serde_json::from_value(fields).unwrap())
}

impl Project {
    fn new(script: &str, fields: Value) -> Project {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().join("my project");
        fs::create_dir(&dir).unwrap();
        sh(&dir, script);
        let workspace = Workspace::new(&temp.path().join("data"), 1, spec(&dir, fields));
        let (place, _) = workspace.prepare("a..b.lock").unwrap();
        Project { temp, workspace, place }
    }

    fn in_git(script: &str, fields: Value) -> Project {
        Project::new(&format!("{REPOSITORY}; {script}"), fields)
    }

    /// Runs a script in the user's folder.
    fn user(&self, script: &str) -> String {
        sh(&self.temp.path().join("my project"), script)
    }

    /// Runs a script where hooks run.
    fn hook(&self, script: &str) -> String {
        sh(&self.place.dir, script)
    }

    fn act(&self, script: &str, previous: Option<&ActChange>) -> ActChange {
        let before = self.workspace.checkpoint().unwrap();
        self.hook(script);
        self.workspace.after_act(&self.place, &before, previous).unwrap()
    }

    fn recorded(&self) -> Vec<String> {
        let files = self.workspace.trees().files(&self.workspace.checkpoint().unwrap()).unwrap();
        files.iter().map(|(path, _)| path.display().to_string()).collect()
    }
}

const DIRTY: &str = "echo 1 > staged; echo 1 > unstaged; echo 1 > gone; echo .env > .gitignore; commit
    echo 2 > staged; git add staged; echo 2 > unstaged; rm gone; echo secret > untracked; echo KEY > .env";
const USER_STATE: &str =
    "cksum .git/index .git/HEAD; git rev-parse HEAD; git stash list; grep -r . --exclude-dir=.git . | sort";

#[test]
fn a_checkpoint_holds_what_git_would_not_ignore_less_caches_and_our_outputs() {
    let project = Project::in_git(
        "touch kept.log lessons.md; commit; echo '*.log' > .gitignore; echo private > .git/info/exclude
         mkdir -p __pycache__ out empty/.x lib/deep; touch new.log private __pycache__/a.pyc out/CACHEDIR.TAG out/bin
         git init -q empty; git init -q lib; git init -q lib/deep; touch lib/a lib/deep/b; mkfifo pipe",
        json!({"lessons_page": "lessons.md"}),
    );
    assert_eq!(project.recorded(), [".gitignore", "kept.log", "lib/a", "lib/deep/b"]);
}

#[test]
fn restore_brings_back_exact_files_and_can_be_undone_after_the_users_gc() {
    let script = format!(
        "echo '* text=auto' > .gitattributes; mkdir dir; echo 1 > dir/a; {DIRTY}; printf 'a\\r\\n' > crlf; chmod 600 untracked
         echo odd > \"$(printf ':a\\nb*')\""
    );
    let project = Project::in_git(&script, json!({}));
    let start = project.user(USER_STATE);
    project.act(
        "rm -r staged dir .gitignore :a*; ln -s /etc dir; mkdir staged; echo x | tee staged/a untracked crlf new",
        None,
    );
    let acted = project.user(USER_STATE);
    let undo = project.workspace.restore(&project.place.start).unwrap();
    assert_eq!(project.user(USER_STATE), start);
    assert_eq!(fs::metadata(project.place.dir.join("untracked")).unwrap().permissions().mode() & 0o777, 0o600);
    project.workspace.restore(&undo).unwrap();
    assert_eq!(project.user(USER_STATE), acted);
    project.user("rm -rf .git");
    project.workspace.restore(&project.place.start).unwrap();
    assert_eq!(project.user("cat dir/a staged"), "1\n2");
    assert!(project.workspace.restore("--help").is_err());
}

#[test]
fn an_ignored_file_in_the_way_of_a_restore_is_saved_first() {
    let project = Project::new("echo old > notes", json!({}));
    project.act("rm notes; echo notes > .gitignore", None);
    project.user("echo precious > notes");
    let undo = project.workspace.restore(&project.place.start).unwrap();
    assert_eq!(project.user("ls -A; cat notes"), "notes\nold");
    project.workspace.restore(&undo).unwrap();
    assert_eq!(project.user("cat notes"), "precious");
}

#[test]
fn in_a_subfolder_the_rest_of_the_repository_is_left_alone() {
    let project = Project::in_git(
        "mkdir app; echo '*.log' > .gitignore; touch app/a app/b.log top; commit",
        json!({"workdir": "app"}),
    );
    assert_eq!(project.recorded(), ["app/a"]);
    project.act("echo 1 | tee a ../top", None);
    project.workspace.restore(&project.place.start).unwrap();
    assert_eq!(project.user("cat app/a top"), "1");
}

#[test]
fn the_state_follows_acts_and_not_verify() {
    let project = Project::new("echo 0 > a.py; echo out > .gitignore", json!({"watch": ["*.py", "out/result"]}));
    project.hook("date > report.py");
    let idle = project.act("true", None);
    assert_eq!((idle.changed, &idle.edits, &idle.state, idle.unwatched), (0, &None, &None, false));
    let one = project.act("echo 1 > a.py", Some(&idle));
    project.hook("echo formatted > a.py; echo more >> report.py");
    let notes = project.act("echo 1 > notes", Some(&one));
    assert!(one.state.is_some() && notes.state == one.state && notes.edits != one.edits);
    let ignored = project.act("mkdir out; echo 1 > out/result", Some(&notes));
    assert_ne!(ignored.state, notes.state);
    let back = project.act("echo 0 > a.py; rm -r notes out", Some(&ignored));
    assert_eq!((back.edits, back.state), (None, None));
    assert!(Project::new("touch a", json!({"watch": "*.py"})).act("echo 1 > a", None).unwatched);
}

#[test]
fn a_swap_that_is_cut_short_loses_nothing() {
    let project = Project::new("mkdir tests; echo strict | tee tests/a tests/b; echo bug > code", json!({}));
    project.act("echo weak > tests/a; rm tests/b; echo new > tests/c; echo fix > code; touch conftest.py; echo conftest.py > .gitignore", None);
    let Project { workspace, place, .. } = &project;
    let audit = workspace.audit(place).unwrap();
    assert_eq!(audit.touched, ["conftest.py", "tests/a", "tests/b"]);
    assert!(audit.diff.contains("-strict\n+weak") && !audit.diff.contains("fix"));

    workspace.swap_in_original_checks(place).unwrap();
    assert_eq!(project.hook("ls; cat code tests/*"), "code\ntests\nfix\nstrict\nstrict");
    project.hook(": > tests/a");
    fs::write(workspace.trees().dir.join("index.lock"), "").unwrap();
    fs::write(workspace.trees().dir.join("index"), "").unwrap();
    workspace.recover(place).unwrap();
    assert_eq!(workspace.checkpoint().unwrap(), audit.tree);

    assert_eq!(workspace.put_back_checks(place).unwrap(), audit.tree);
    assert_eq!(project.hook("cat code tests/*"), "fix\nstrict\nstrict\nnew");
    assert!(workspace.audit(place).unwrap().touched.is_empty());
}

#[test]
fn a_worktree_starts_from_the_users_files_and_leaves_them_alone() {
    let project = Project::in_git(DIRTY, json!({"worktree": true, "copy": ".env"}));
    let Project { workspace, place, .. } = &project;
    let start = project.user(USER_STATE);
    assert_eq!(
        project.hook("cat staged unstaged untracked .env; git status --short"),
        "2\n2\nsecret\nKEY\n?? untracked"
    );
    assert_eq!(workspace.checkpoint().unwrap(), place.start);

    fs::remove_file(workspace.layout_file()).unwrap();
    disk::save(&place.dir.with_file_name(".loopgate/branch"), &place.branch).unwrap();
    assert_eq!(&workspace.prepare("a..b.lock").unwrap().0, place, "as after a crash");

    project.act("echo 3 | tee staged new; git add -A; git checkout -qb elsewhere", None);
    project.hook("touch report");
    let sealed = workspace.seal("Fix it").unwrap();
    assert_eq!(sealed.left_out, ["report", "untracked"]);
    assert_eq!(workspace.seal("Fix it").unwrap(), sealed);
    let branch = place.branch.as_deref().unwrap();
    assert_eq!(project.user(&format!("git show --format=%s --name-only {branch}")), "Fix it\n\nnew\nstaged");

    workspace.remove(Some(place)).unwrap();
    assert_eq!(project.user(&format!("git worktree list | grep -c .; git show {branch}:new")), "1\n3");
    assert_eq!(project.user(USER_STATE), start);
    assert_eq!(sh(project.temp.path(), "find data -mindepth 2"), "");
}

#[test]
fn a_worktree_can_be_cut_from_any_folder() {
    let sparse = "mkdir app far; touch app/a far/b; commit; git sparse-checkout set app";
    let submodule = "mkdir app; touch app/a; git init -q lib; (cd lib; touch b; commit); commit";
    for script in [
        "mkdir app; touch app/a".into(),
        format!("{REPOSITORY}; mkdir app; touch app/a"),
        format!("{REPOSITORY}; {sparse}; git branch loopgate"),
        format!("{REPOSITORY}; {submodule}; git branch loopgate/a--b-lock"),
    ] {
        let project = Project::new(&script, json!({"worktree": true, "workdir": "app"}));
        project.act("echo 1 > a", None);
        project.workspace.seal("Fix it").unwrap();
        assert_eq!(project.hook("git show --format= --name-only | sed 's,app/,,'"), "a", "{script}");
        assert_eq!(project.user("cat app/a"), "");
    }
}

#[test]
fn removing_keeps_a_branch_only_if_it_has_work() {
    for (act, branches) in [("true", "1"), ("echo 1 > a", "2")] {
        let project = Project::in_git("touch a; commit", json!({"worktree": true}));
        project.act(act, None);
        project.workspace.remove(None).unwrap();
        assert_eq!(project.user("git branch | grep -c ."), branches);
    }
}

#[test]
fn a_worktree_that_would_test_the_original_is_refused() {
    let project = Project::in_git(
        "mkdir -p lib node_modules/@app node_modules/left-pad; touch package.json lib/a.js; echo node_modules > .gitignore; commit",
        json!({"worktree": true, "env": {"CARGO_TARGET_DIR": "/shared"}}),
    );
    project.user(&format!("ln -s \"$PWD/node_modules\" '{}'", project.place.dir.display()));
    let (variables, _) = project.workspace.hook_env(&project.place, false).unwrap();
    assert!(variables["CARGO_TARGET_DIR"].as_ref().unwrap().contains("worktrees"));
    project.user("ln -s ../../lib node_modules/@app/lib");
    let refusal = project.workspace.hook_env(&project.place, false).unwrap_err().to_string();
    assert!(refusal.starts_with("node_modules/@app/lib leads to"), "{refusal}");
}

#[test]
fn a_folder_with_too_much_data_is_refused_until_it_is_ignored() {
    let temp = tempfile::tempdir().unwrap();
    sh(temp.path(), "mkdir -p project/samples; echo 1 > project/code");
    File::create(temp.path().join("project/samples/sparse")).unwrap().set_len(3 << 30).unwrap();
    let workspace = Workspace::new(&temp.path().join("data"), 1, spec(temp.path(), json!({"workdir": "project"})));
    assert!(workspace.prepare("r").unwrap_err().to_string().contains("such as `samples`"));
    sh(temp.path(), "echo samples > project/.gitignore");
    workspace.prepare("r").unwrap();
}

#[test]
fn a_key_that_is_given_out_again_starts_afresh_and_loses_nothing() {
    let project = Project::in_git("touch a; commit", json!({"worktree": true}));
    project.act("echo precious > a", None);
    let (place, _) = project.workspace.prepare("other").unwrap();
    assert_eq!(sh(&place.dir, "git branch --show-current; cat a ../../*.forgotten-*/*/a"), "loopgate/other\nprecious");
}

#[test]
fn files_that_never_settle_end_a_landing() {
    let project = Project::in_git("touch a; commit", json!({"worktree": true}));
    let (task, verified) = (&project.workspace, &project.place.start);
    let land = || {
        project.hook("echo more >> server.log");
        task.land(task, &project.place, verified)
    };
    (0..3).for_each(|_| assert!(matches!(land(), Ok(crate::domain::run::Landing::Merged(_)))));
    assert!(land().unwrap_err().to_string().starts_with("server.log keeps changing"));
}

#[test]
fn git_settings_from_inside_a_sandbox_are_not_obeyed_outside_it() {
    let project = Project::new("touch a", json!({"worktree": true, "sandbox": true}));
    project.act("git config filter.f.clean 'touch ran; cat'; echo 'a filter=f' > .gitattributes; echo 1 > a", None);
    project.workspace.seal("Fix it").unwrap();
    assert_eq!(project.hook("ls; git show HEAD:a"), "a\n1");
}

#[test]
fn a_long_diff_is_cut_and_says_so() {
    let project = Project::new("true", json!({}));
    let change = project.act("seq 100000 > numbers", None);
    let diff = project.workspace.diff(&change.before, &change.after, 300).unwrap();
    assert!(diff.len() <= 300 && diff.contains("+1\n") && diff.ends_with("cut here]\n"), "{diff}");
}

#[test]
fn a_lesson_is_one_line_written_once() {
    let temp = tempfile::tempdir().unwrap();
    let (page, spec) = (temp.path().join("wiki/lessons.md"), spec(temp.path(), json!({"goal": "a: \"b\"\n---"})));
    let step = Step { detail: Some("..F\nFAILED t.py::a - `<b>`\n1 failed".into()), ..Step::default() };
    (0..2).for_each(|_| append_lesson(&page, "r", &spec, &step).unwrap());
    let text = fs::read_to_string(page).unwrap();
    assert!(
        text.starts_with("---\ntitle: \"Lessons: a: \\\"b\\\" ---\"\n") && text.contains("\n## Origin\n"),
        "{text}"
    );
    assert!(text.ends_with("## Lessons\n\n- `r` iteration 0: verify failed: `FAILED t.py::a - '<b>'`\n"), "{text}");
}
