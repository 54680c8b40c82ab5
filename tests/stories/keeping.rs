//! Backing up, restoring and pruning.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Home, assert_has, until};

fn prune(home: &Home, flags: &[&str]) -> Value {
    let output = home.cli(&[&["prune", "--json"], flags].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Its act makes the file that its check wants, in a worktree.
fn making_a_file(home: &Home, id: &str) -> Value {
    json!({"id": id, "workdir": home.project(), "worktree": true, "act": format!("echo made | tee {id}"), "verify": format!("test -e {id}")})
}

fn repository(home: &Home) {
    home.sh("git init -q; echo a > a; git add a; git commit -qm first");
}

#[test]
fn a_backup_made_under_load_restores_runs_output_checkpoints_and_open_decisions() {
    let home = Home::on_sqlite();
    repository(&home);
    let server = home.serve();
    let mut spec = making_a_file(&home, "waiting");
    spec["finish"] = json!("cat waiting");
    let waiting = server.run(spec);
    server.start(
        json!({"id": "busy", "verify": {"replies": [{"goal_met": false}]}, "stop": {"max_iterations": 1_000_000_000}}),
    );
    let iterations = |api: &crate::support::Api| api.get("/runs/busy").json["iterations"].as_u64().unwrap();
    until("it is busy", || iterations(&server) > 0);
    let acknowledged = iterations(&server);
    // Approved, but it cannot begin while the other run has the turn.
    let held = server
        .run(json!({"id": "held", "concurrency_key": "k", "gate": {"always": true}, "act": "true", "verify": "false"}));
    server.start(json!({"id": "blocker", "concurrency_key": "k", "verify": "sleep 600"}));
    until("the turn is taken", || server.get("/runs/blocker").json["status"] == "running");
    server.decide("held", held["pending"]["key"].as_str().unwrap(), "approve", Value::Null).expect(200);
    server.run(json!({"id": "offered", "gate": {"always": true}, "act": {"worker": "w"}, "verify": "false"}));
    server.decide("offered", "gate-0", "approve", Value::Null).expect(200);
    until("it is executing", || server.get("/runs/offered/decisions/gate-0").json["status"] == "executing");

    let backup = home.path("backup");
    assert!(home.cli(&["backup", backup.to_str().unwrap()]).status.success());
    for refused in [backup.clone(), home.data().join("inside")] {
        assert_eq!(home.cli(&["backup", refused.to_str().unwrap()]).status.code(), Some(1));
    }
    server.terminate();
    fs::remove_dir_all(home.data()).unwrap();
    assert_eq!(home.cli(&["backup", home.path("empty").to_str().unwrap()]).status.code(), Some(1));
    fs::rename(backup, home.data()).unwrap();

    let server = home.serve();
    let restored = iterations(&server);
    assert!(restored >= acknowledged);
    until("the busy run goes on", || iterations(&server) > restored);
    server.post("/runs/busy/cancel", json!({})).expect(200);
    assert_has(&server.rest("held"), json!({"status": "paused", "iterations": 0}));
    assert_has(&server.rest("offered"), json!({"status": "paused", "pending": {"kind": "in_doubt"}}));
    server.post("/work/claim", json!({"worker": "w"})).expect(204);
    assert!(server.get("/runs/waiting/steps/0/output").text.contains("made\n"));
    assert!(server.get("/runs/waiting/diff").text.contains("+made"));
    assert_has(&server.answer(&waiting, "approve", Value::Null), json!({"status": "succeeded"}));
}

#[test]
fn a_queues_result_is_private_in_an_open_data_folder_and_survives_a_restore() {
    let home = Home::on_sqlite();
    repository(&home);
    home.sh("mkdir -m 755 ../data");
    let night = |task: &str| {
        fs::write(home.path("TODO.md"), format!("- [ ] {task}")).unwrap();
        let act = r#"eval "$(sed -n 3p)""#;
        assert!(home.cli(&["queue", "run", "../TODO.md", "--verify", "true", "--act", act]).status.success());
    };
    night("touch first");
    assert_eq!(home.sh("ls -ld ../data/checkpoints/* ../data/worktrees/* | cut -c 1-10 | uniq"), "drwx------");
    assert!(home.cli(&["backup", "../backup"]).status.success());
    home.sh("rm -rf ../data; mv ../backup ../data");
    night("touch second");
    assert!(home.cli(&["merge", "../TODO.md"]).status.success());
    assert_eq!(home.sh("ls"), "a\nfirst\nsecond");
}

#[test]
fn prune_deletes_what_has_ended_and_spares_what_someone_still_needs() {
    let home = Home::new();
    repository(&home);
    let server = home.serve();
    let merged = server.run(making_a_file(&home, "merged"));
    home.sh(&format!("git merge -q {}", merged["branch"].as_str().unwrap()));
    server.run(making_a_file(&home, "unmerged"));
    let mut uncommitted = making_a_file(&home, "uncommitted");
    (uncommitted["verify"], uncommitted["stop"]) = (json!("false"), json!({"max_iterations": 1}));
    server.run(uncommitted);
    server.run(json!({"id": "asking", "gate": {"always": true}, "act": "true", "verify": "false"}));
    server.run(json!({"id": "told", "verify": "echo said", "notify": {"recipient": "reader"}}));
    server.post("/wakes/claim", json!({"recipient": "reader", "owner": "me", "confirm": true})).expect(200);
    server.post("/wakes/claim", json!({"recipient": "default", "limit": 1, "confirm": true})).expect(200);
    let undelivered = server.items("/wakes");

    assert_has(&prune(&home, &["--older-than", "1h"]), json!({"runs": [], "wakes": 0}));
    let expected =
        json!({"runs": ["merged", "told"], "wakes": 2, "spared": [{"id": "unmerged"}, {"id": "uncommitted"}]});
    assert_has(&prune(&home, &["--older-than", "0", "--dry-run"]), expected.clone());
    assert_eq!(server.items("/runs").len(), 5);
    assert_has(&prune(&home, &["--older-than", "0"]), expected);

    assert_has(&json!(server.items("/runs")), json!([{"id": "asking"}, {"id": "uncommitted"}, {"id": "unmerged"}]));
    assert_eq!((server.items("/wakes"), server.items("/wakes?status=delivered")), (undelivered, vec![]));
    let folders = |name| fs::read_dir(home.data().join(name)).unwrap().count();
    assert_eq!((folders("worktrees"), folders("checkpoints")), (2, 2));
    assert_eq!(home.sh("git worktree list | wc -l").trim(), "3");
}

#[test]
fn prune_deletes_an_undelivered_wake_only_if_nobody_has_ever_listened() {
    let home = Home::new();
    let server = home.serve();
    let end_a_run = |recipient: &str| server.run(json!({"verify": "true", "notify": {"recipient": recipient}}));
    let left_after_pruning = || {
        prune(&home, &["--older-than", "0"]);
        json!(server.items("/wakes"))
    };
    server.run(json!({"gate": {"always": true}, "act": "true", "verify": "false"}));
    end_a_run("default");
    end_a_run("absent");
    assert_has(&left_after_pruning(), json!([{"kind": "decision_request"}, {"recipient": "absent"}]));

    server.post("/wakes/claim", json!({"recipient": "default", "confirm": true})).expect(200);
    left_after_pruning();
    end_a_run("default");
    assert_has(&left_after_pruning(), json!([{"recipient": "absent"}, {"recipient": "default"}]));
}

#[test]
fn prune_keeps_the_episodes_of_a_live_run_and_the_last_attempt_of_an_open_task() {
    let home = Home::new();
    let server = home.serve();
    let failing = json!({"verify": {"replies": [{"goal_met": false}]}, "stop": {"max_iterations": 1}});
    server.put("/queues/q", json!({"spec": failing, "mode": "auto", "max_attempts": 1}));
    server.post("/queues/q/tasks", json!({"tasks": [{"id": "t"}]}));
    until("the task is parked", || server.items("/queues/q/tasks")[0]["status"] == "parked");
    let passing = json!({"replies": [{"goal_met": true}]});
    let asking = server.run(json!({"id": "outer", "verify": passing, "reflexion": {}, "finish": "true"}));

    assert_has(&prune(&home, &["--older-than", "0"]), json!({"runs": [], "spared": [{}]}));
    server.answer(&asking, "approve", Value::Null);
    assert_has(&prune(&home, &["--older-than", "0"]), json!({"runs": ["outer"]}));
    assert_eq!(server.items("/runs").len(), 1);
}

#[test]
fn retention_gives_the_disk_back_while_the_server_runs() {
    let home = Home::on_sqlite();
    // Not `du`, which depends on the file system.
    let size = || home.sh("find ../data -type f -exec cat {} + | wc -c").trim().parse::<u64>().unwrap();
    let server = home.serve();
    let reply = json!({"observation": "x".repeat(200_000)});
    let bulky = json!({"act": {"replies": [reply]}, "verify": "seq 20000; false", "stop": {"max_iterations": 20}});
    let id = server.run(bulky)["id"].as_str().unwrap().to_owned();
    server.terminate();
    assert!(size() > 4_000_000);

    let server = home.serve_with(|command| _ = command.args(["--retention", "0.01"]));
    until("the run is gone", || server.get(&format!("/runs/{id}")).status == 404);
    until("the folder is small again", || size() < 1_000_000);
}
