//! Runaway children, and awkward input and output.

use std::time::Instant;

use serde_json::json;

use super::*;
use crate::support::{Tether, assert_has};

#[test]
fn a_sleeper_that_holds_the_acts_pipe_is_gone_when_the_step_ends() {
    let home = Home::new();
    let (server, tether) = (home.serve(), Tether::new(&home));
    let run = server
        .run(json!({"act": tether.tie("sleep 600 & cat > /dev/null; read word < /dev/tty"), "verify": passing()}));
    assert_has(&run, json!({"status": "succeeded", "last_step": {"failed": true}}));
    assert!(!tether.is_held());
}

#[test]
fn a_database_that_a_verify_list_starts_lives_until_the_list_ends() {
    let home = Home::new();
    let (server, tether) = (home.serve(), Tether::new(&home));
    let database = tether.tie("mkfifo in out; while read query < in; do echo served; echo $query > out; done &");
    let run = server.run(json!({"verify": [database, "echo ping > in; test $(cat out) = ping"]}));
    assert_eq!((&run["status"], tether.is_held()), (&json!("succeeded"), false));
}

#[test]
fn nothing_is_left_after_loopgate_is_killed() {
    let home = Home::new();
    let (server, tether) = (home.serve(), Tether::new(&home));
    let escape = if cfg!(target_os = "linux") { "setsid" } else { "nohup" };
    let act = format!("({escape} sh -c 'touch escaped; sleep 600' &); sleep 600 & sleep 600");
    server.start(json!({"act": tether.tie(&in_project(&home, &act)), "verify": passing()}));
    until("the daemon is up", || home.project().join("escaped").exists());
    server.kill();
    until("all of it is gone", || !tether.is_held());
}

#[test]
fn what_an_approved_action_leaves_running_outlives_loopgate_and_holds_up_no_takeover() {
    let home = Home::new();
    let server = home.serve();
    let service = "until [ -e go ] || [ ! -d ../data ]; do sleep 0.01; done; echo log line && echo alive >> lines";
    let mut spec = gated(in_project(&home, &format!("({service}) & echo deployed >> lines")));
    spec["verify"] = json!(in_project(&home, "[ -e checking ] || { touch checking; sleep 600; }"));
    let id = start_approved(&server, &home, spec);
    until("verify starts", || home.project().join("checking").exists());
    server.kill();
    assert_eq!(home.serve().rest(&id)["status"], "succeeded");
    home.write("go", "");
    until("the service prints and lives", || home.read("lines") == "deployed\nalive\n");
}

#[test]
fn hooks_still_start_after_an_upgrade_has_replaced_the_binary() {
    let home = Home::new();
    // A link, since a file that was just written may not be executable while other tests are starting programs.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let installed = folder.path().join("loopgate");
    std::fs::hard_link(env!("CARGO_BIN_EXE_loopgate"), &installed).unwrap();
    let mut serve = home.program(installed.to_str().unwrap());
    serve.envs(home.loopgate().get_envs().filter_map(|(name, value)| Some((name, value?))));
    serve.args(["serve", "--listen", "127.0.0.1:0"]);
    let server = crate::support::Server::start(serve);
    std::fs::remove_file(&installed).unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_loopgate"), &installed).unwrap();
    assert_eq!(server.run(json!({"verify": "true"}))["status"], "succeeded");
}

#[test]
fn loopgates_own_token_reaches_no_hook_and_a_passed_secret_is_never_stored() {
    let home = Home::new();
    let server = home.serve_with(|serve| _ = serve.env("DEPLOY_KEY", "correct-horse").env("UNNAMED", "private"));
    let act = "printf correct-; sleep 0.05; echo horse | tr h h; echo \"[$DEPLOY_KEY|$UNNAMED|$LOOPGATE_TOKEN]\"";
    let run = server.run(json!({"act": act, "verify": "echo $DEPLOY_KEY", "goal": "x", "pass_env": ["DEPLOY_KEY"]}));
    assert_has(&run["last_step"], json!({"observation": {"output": "***\n[***||]\n"}}));
    assert_eq!(home.sh("grep -rl correct-horse ../data || true"), "");
}

#[test]
fn a_large_awkward_action_is_delivered_byte_for_byte_to_an_act_that_prints_first() {
    let home = Home::new();
    let server = home.serve();
    let action = "it's \"$(touch spliced)\" `touch spliced` %s \\n 测试\r\n".repeat(6000);
    let act = in_project(&home, "yes | head -c 1000000; cat > got");
    let run = server.run(json!({"gather": {"replies": [{"action": action}]}, "act": act, "verify": passing()}));
    assert_eq!(run["status"], "succeeded");
    assert!(action.len() > 300_000 && home.read("got") == action && !home.project().join("spliced").exists());
}

#[test]
fn wide_characters_stay_text_across_every_limit() {
    let home = Home::new();
    let server = home.serve();
    for shift in ["", "a", "ab", "abc"] {
        let wide = format!("{shift}{}", "测试🦀".repeat(5000));
        let print = format!("printf {shift}$LOOPGATE_ITERATION; yes 测试🦀 | head -n 30000 | tr -d '\\n'");
        let spec = json!({
            "goal": wide, "input": wide, "act": format!("cat; {print}"), "verify": format!("{print}; exit 1"),
            "workdir": home.project(), "lessons_page": "lessons.md", "stop": {"max_iterations": 2},
        });
        let id = server.start(spec);
        assert_has(&server.rest(&id), json!({"stop": "max_iterations", "iterations": 2}));
        for part in ["events", "steps", "steps/1/output"] {
            let reply = server.get(&format!("/runs/{id}/{part}"));
            assert!(
                reply.text.contains("测试🦀") && !reply.text.contains('\u{fffd}'),
                "{part}: {:?}",
                reply.text.find('\u{fffd}').map(|i| loopgate::domain::text::head(
                    loopgate::domain::text::tail(&reply.text, reply.text.len() - i + 100),
                    200
                ))
            );
        }
        assert!(home.read("lessons.md").contains("测试🦀") && !home.read("lessons.md").contains('\u{fffd}'));
    }
}

/// With `--nocapture` it prints the API's latency, for docs/guarantees.md.
#[test]
fn decisions_are_answered_while_eight_acts_flood_their_logs() {
    let home = Home::new();
    let server = home.serve();
    // Each act prints 100,000 lines, one write at a time, and is called again until the test is over.
    let act = "i=0; while [ $i -lt 100000 ]; do echo \"line $i of the build\"; i=$((i + 1)); done";
    let spec = json!({"act": act, "verify": in_project(&home, "[ -e go ]"), "stop": {"max_iterations": 10_000}});
    let floods: Vec<_> = (0..8).map(|_| server.start(spec.clone())).collect();
    for id in &floods {
        until("its baseline has failed", || server.get(&format!("/runs/{id}")).json["baseline_passed"] == false);
    }
    let mut latencies = Vec::new();
    let mut timed = |request: &dyn Fn() -> Value| {
        let began = Instant::now();
        let reply = request();
        latencies.push(began.elapsed());
        reply
    };
    for _ in 0..40 {
        let run = timed(&|| server.run(gated(json!({"replies": [{}]}))));
        let id = run["id"].as_str().unwrap();
        timed(&|| server.decide(id, "gate-0", "approve", Value::Null).expect(200));
        assert_eq!(timed(&|| server.rest(id))["status"], "succeeded");
    }
    home.write("go", "");
    for id in floods {
        assert_eq!(server.rest(&id)["status"], "succeeded");
        let output = server.get(&format!("/runs/{id}/steps/0/output")).text;
        assert_eq!(output.lines().filter(|line| line.starts_with("line ")).count(), 100_000);
    }
    latencies.sort();
    println!("{} requests: median {:?}, p99 {:?}", latencies.len(), latencies[59], latencies[118]);
}
