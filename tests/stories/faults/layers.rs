//! A kill on either side of the commits that start a queue's task, a scheduled run or an episode.

use std::os::unix::process::ExitStatusExt;

use reqwest::Method;
use serde_json::{Value, json};

use super::{gated, passing};
use crate::support::{Home, Server, assert_has, eventually, until};

/// Sends a request to a server that then dies at `point`, and gives the next server.
fn restart_after(home: &Home, point: &str, method: Method, path: &str, body: Value) -> Server {
    let mut doomed = home.serve_with(|serve| _ = serve.env("LOOPGATE_CRASH_AT", point));
    // It may die before it answers.
    _ = doomed.request(method, path).json(&body).send();
    let status = eventually(&format!("the server reaches {point}"), || doomed.child.try_wait().unwrap());
    assert_eq!(status.signal(), Some(libc::SIGKILL), "{point}");
    home.serve()
}

#[test]
fn a_task_gets_one_attempt() {
    for point in ["before:queue_turn", "after:queue_turn"] {
        let (home, tasks) = (Home::new(), json!({"tasks": [{"id": "a"}, {"id": "b"}]}));
        home.serve().put("/queues/q", json!({"spec": {"verify": passing()}, "mode": "auto"})).expect(200);
        let server = restart_after(&home, point, Method::POST, "/queues/q/tasks", tasks.clone());
        server.post("/queues/q/tasks", tasks).expect(200);
        until("both are done", || server.get("/queues/q").expect(200)["counts"]["done"] == 2);
        assert_eq!([server.items("/runs").len(), server.items("/queues/q/ledger").len()], [2, 2], "{point}");
    }
}

#[test]
fn a_firing_starts_one_run() {
    for point in ["before:firing", "after:firing"] {
        let (home, named) = (Home::new(), json!({"spec": gated("true"), "schedule": "* * * * * *"}));
        let server = restart_after(&home, point, Method::PUT, "/loops/tick", named);
        until("a later firing is skipped", || server.get("/loops/tick").expect(200)["skipped"] != 0);
        assert_eq!(server.items("/runs").len(), 1, "{point}");
    }
}

#[test]
fn an_episode_that_was_claimed_is_taken_over() {
    let home = Home::new();
    let spec = json!({"id": "r", "verify": passing(), "verify_first": false, "reflexion": {}});
    let server = restart_after(&home, "after:episode_claim", Method::POST, "/runs", spec);
    assert_has(&server.rest("r"), json!({"status": "succeeded", "iterations": 1}));
    assert_eq!(server.items("/runs/r/episodes").len(), 1);
}
