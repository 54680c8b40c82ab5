//! Stories that need user namespaces: the sandbox, and a real disk that fills up.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Home, Server, Tether, assert_has, full_disk, until};

/// Runs `act` once in a sandbox, and gives what it printed.
fn printed(server: &Server, mut spec: Value, act: &str) -> String {
    (spec["act"], spec["verify"]) = (json!(act), json!({"replies": [{"goal_met": true}]}));
    let run = server.run(spec);
    run["last_step"]["observation"]["output"].as_str().unwrap_or_else(|| panic!("{run:#}")).into()
}

#[test]
fn a_sandbox_confines_writes_and_hides_the_data_folder_and_the_token() {
    let home = Home::new();
    let server = home.serve();
    // Not under /tmp, of which a sandbox has its own.
    let elsewhere = tempfile::tempdir_in("/var/tmp").unwrap();
    let (open, closed) = (elsewhere.path().join("open"), elsewhere.path().join("closed"));
    fs::create_dir(&open).unwrap();
    let act = format!(
        "exec 2> /dev/null
         for file in inside '{}/file' /tmp/own '{}'; do touch \"$file\" && echo wrote || echo refused; done
         test -e '{}/loopgate.db' || echo hidden
         test -e /proc/{} || echo alone
         grep -c run_id \"$LOOPGATE_REQUEST\"",
        open.display(),
        closed.display(),
        home.data().display(),
        server.child.id(),
    );
    let spec = json!({"workdir": home.project(), "sandbox": {"writable": [open]}});
    assert_eq!(printed(&server, spec, &act), "wrote\nwrote\nwrote\nrefused\nhidden\nalone\n1\n");
    assert!(home.project().join("inside").exists() && open.join("file").exists() && !closed.exists());

    let around_the_data = json!({"workdir": home.project(), "sandbox": {"writable": [home.path("")]}});
    assert_eq!(
        printed(&server, around_the_data, "touch ../beside; test -e ../data/loopgate.db || echo hidden"),
        "hidden\n"
    );
    assert!(home.path("beside").exists());
}

#[test]
fn a_sandboxed_hook_can_use_git_in_its_worktree_and_reply() {
    let home = Home::new();
    home.sh("git init -q; echo one > file; git add file; git commit -qm first");
    let server = home.serve();
    let act = r#"echo two > file; git diff --name-only; echo '{"tokens": 7}' > "$LOOPGATE_REPLY""#;
    let spec =
        json!({"act": act, "verify": "grep two file", "workdir": home.project(), "worktree": true, "sandbox": true});
    assert_has(
        &server.run(spec),
        json!({"status": "succeeded", "tokens_used": 7, "last_step": {"observation": {"output": "file\n"}}}),
    );
    assert_eq!(home.read("file"), "one\n");
}

#[test]
fn the_commands_of_a_sandboxed_list_share_tmp_and_die_with_loopgate() {
    let home = Home::new();
    let (server, tether) = (home.serve(), Tether::new(&home));
    let database = tether.tie("mkfifo /tmp/socket; while echo ready > /tmp/socket; do sleep 600; done &");
    let verify = [database.as_str(), "cat /tmp/socket > answer; sleep 600"];
    server.start(json!({"verify": verify, "workdir": home.project(), "sandbox": {"writable": [home.path("tether")]}}));
    until("the database answers", || home.read("answer") == "ready\n");
    assert!(tether.is_held());
    server.kill();
    until("the database is gone", || !tether.is_held());
}

#[test]
fn a_sandbox_that_cannot_be_set_up_is_refused() {
    let home = Home::new();
    let refusal = |server: &Server, sandbox: Value| {
        server.post("/runs", json!({"verify": "true", "sandbox": sandbox})).expect(422)
    };
    let bare = home.serve_with(|serve| _ = serve.env("PATH", home.path("bin")));
    assert!(refusal(&bare, json!(true))["detail"].as_str().unwrap().contains("bubblewrap"));
    let server = home.serve();
    for path in [home.path("missing"), home.data()] {
        assert_eq!(refusal(&server, json!({"writable": [path]}))["pointer"], "/sandbox/writable/0");
    }
}

#[test]
fn runs_go_on_after_a_real_disk_was_full() {
    let home = Home::new();
    fs::create_dir(home.data()).unwrap();
    let mut serve = home.program("unshare");
    serve.envs(home.loopgate().get_envs().filter_map(|(name, value)| Some((name, value?))));
    let script = r#"mount -t tmpfs -o size=16m,mode=700 none "$LOOPGATE_DATA" && exec "$0" serve --listen 127.0.0.1:0"#;
    serve.args(["--map-root-user", "--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_loopgate")]);
    let server = Server::start(serve);
    let filler = format!("/proc/{}/root{}/filler", server.child.id(), home.data().display());
    let fill = || assert!(fs::write(&filler, vec![1; 16 << 20]).is_err());
    full_disk::story(&home, &server, fill, || fs::remove_file(&filler).unwrap());
}
