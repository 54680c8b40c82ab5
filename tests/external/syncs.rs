//! Durability, as the kernel sees it.

use axum::Json;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Home, Mock, Server, TOKEN};

/// What the server did while `story` ran, a letter for each call: `A`ct or `V`erify sent, the
/// write-ahead log `w`ritten, and a `s`ync of it completed. Repeats are folded.
fn trace(story: impl FnOnce(&Server, &Mock)) -> String {
    let (home, mock) = (Home::new(), Mock::start(|_| Json(json!({"goal_met": false}))));
    let mut strace = home.program("strace");
    strace.env("LOOPGATE_DATA", home.data()).env("LOOPGATE_TOKEN", TOKEN).arg("-o").arg(home.path("trace"));
    // With `status=successful`, a call is printed whole and only once it has returned.
    strace.args([
        "-f",
        "-y",
        "-e",
        "status=successful",
        "-e",
        "trace=execve,fsync,fdatasync,pwrite64,write,writev,sendto",
    ]);
    strace.args([env!("CARGO_BIN_EXE_loopgate"), "serve", "--listen", "127.0.0.1:0"]);
    let mut server = Server::start(strace);
    story(&server, &mock);
    let calls = || std::fs::read_to_string(home.path("trace")).unwrap();
    let traced = calls().split_whitespace().next().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(traced).unwrap(), Signal::KILL).unwrap();
    server.child.wait().unwrap();

    let letter =
        |call: &str| match (call.contains("POST /act"), call.contains("POST /verify"), call.contains(".db-wal>")) {
            (true, ..) => Some('A'),
            (_, true, _) => Some('V'),
            (.., true) => Some(if call.contains("sync(") { 's' } else { 'w' }),
            _ => None,
        };
    let mut letters: Vec<char> = calls().lines().filter_map(letter).collect();
    letters.dedup();
    letters.into_iter().collect()
}

#[test]
fn a_sync_lies_between_each_step_and_the_next_hook() {
    let letters = trace(|server, mock| {
        server.run(json!({"act": mock.hook("/act"), "verify": mock.hook("/verify"), "stop": {"max_iterations": 200}}));
    });
    let after_verify: Vec<&str> = letters.split('V').skip(1).map(|rest| rest.split('A').next().unwrap()).collect();
    assert_eq!(after_verify.len(), 200);
    assert!(after_verify.iter().all(|between| between.contains("ws")), "{letters}");
}

#[test]
fn an_approved_action_has_a_sync_on_either_side() {
    let letters = trace(|server, mock| {
        let run = server.run(json!({"act": mock.hook("/act"), "verify": mock.hook("/verify"), "gate": {"always": true}, "stop": {"max_iterations": 1}}));
        server.answer(&run, "approve", Value::Null);
    });
    let (before, after) = letters.split_once('A').unwrap();
    assert!(before.ends_with("ws") && after.split('V').next().unwrap().ends_with("ws"), "{letters}");
}
