//! Each version's database in `tests/stored`, made by `scripts/make-stored-data`, opens whole and goes on.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection};

use crate::support::{Home, Server, assert_has, until};

fn load(dump: &Path, home: &Home) {
    fs::create_dir(home.data()).unwrap();
    let options = SqliteConnectOptions::new().filename(home.data().join("loopgate.db")).create_if_missing(true);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let mut conn = options.connect().await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(fs::read_to_string(dump).unwrap())).execute(&mut conn).await.unwrap();
        conn.close().await.unwrap();
    });
}

#[test]
fn stored_data_opens_whole_and_its_runs_go_on() {
    let dumps: Vec<_> = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored")).unwrap().collect();
    assert!(!dumps.is_empty());
    for dump in dumps {
        let home = Home::on_sqlite();
        load(&dump.unwrap().path(), &home);
        // The stored hooks hang or fail without it.
        fs::write(home.path("home/upgraded"), "").unwrap();
        let server = home.serve();
        it_is_whole(&server);
        its_runs_go_on(&server);
        its_queue_and_loop_go_on(&server);
    }
}

fn it_is_whole(server: &Server) {
    for status in ["succeeded", "stopped", "failed", "cancelled"] {
        assert_eq!(server.rest(status)["status"], status);
    }
    for run in server.items("/runs") {
        let id = run["id"].as_str().unwrap();
        assert!(server.items(&format!("/runs/{id}/events")).len() as u64 >= run["seq"].as_u64().unwrap());
        server.get(&format!("/ui/runs/{id}")).expect(200);
    }
    assert_has(&server.items("/runs?label=team=platform").into(), json!([{"id": "succeeded"}]));
    assert_has(&server.items("/runs/succeeded/steps").into(), json!([{"detail": "not yet"}, {"goal_met": true}]));
    assert_has(&server.items("/runs/learning/episodes")[0], json!({"episode": 0}));
    assert_eq!(server.get("/memories/deploys").expect(200)["lessons"].as_array().unwrap().len(), 1);

    let wakes = server.post("/wakes/claim", json!({"recipient": "default", "confirm": true})).expect(200);
    assert_eq!(wakes["poll_after"], 180);
    for (run, kind) in [("succeeded", "loop_done"), ("gated", "decision_request")] {
        let is_it = |wake: &Value| wake["run_id"] == run && wake["kind"] == kind;
        assert!(wakes["items"].as_array().unwrap().iter().any(is_it), "{wakes}");
    }
}

fn its_runs_go_on(server: &Server) {
    let reviewer = server.with_token("lg_reviewer");
    reviewer.post("/runs/stopped/resume", json!({"stop": {"max_iterations": 2}})).expect(200);
    for id in ["failed", "waiting"] {
        reviewer.post(&format!("/runs/{id}/resume"), json!({})).expect(200);
    }
    for id in ["stopped", "failed", "waiting", "running", "queued"] {
        assert_eq!(reviewer.rest(id)["status"], "succeeded", "{id}");
    }
    for (id, kind) in [
        ("gated", "action"),
        ("escalated", "escalation"),
        ("finishing", "finish"),
        ("deploying", "in_doubt"),
        ("learning", "action"),
    ] {
        let run = reviewer.rest(id);
        assert_eq!(run["pending"]["kind"], kind, "{id}");
        assert_eq!(reviewer.answer(&run, "approve", Value::Null)["status"], "succeeded", "{id}");
    }
    let audit = reviewer.items("/audit");
    let first = audit.iter().find(|entry| entry["run_id"] == "deploying").unwrap();
    assert_has(first, json!({"decided_by": "admin", "note": "go ahead", "status": "unknown"}));
}

fn its_queue_and_loop_go_on(server: &Server) {
    server.post("/queues/backlog/decisions/discovery-0", json!({"decision": "approve"})).expect(200);
    until("the next task is proposed", || server.get("/queues/backlog").json["pending"]["action"] == "second");
    server.post("/loops/deploy/runs", json!({"id": "new"})).expect(201);
    assert_eq!(server.rest("new")["status"], "succeeded");
}
