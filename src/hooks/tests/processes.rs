use rustix::process::{Pid, test_kill_process};

use super::*;

impl Bench {
    /// Whether any process whose id a hook wrote to `pids` still exists.
    fn any_alive(&self) -> bool {
        let ids = self.file("pids");
        assert!(!ids.is_empty());
        ids.lines().any(|id| test_kill_process(Pid::from_raw(id.parse().unwrap()).unwrap()).is_ok())
    }

    async fn until_started(&self) {
        until("the hook starts", async || self.file("pids").ends_with('\n')).await;
    }
}

#[tokio::test]
async fn what_a_hook_leaves_holding_its_pipe_is_gone_when_the_call_returns() {
    let bench = Bench::new();
    assert_eq!(bench.output("sleep 600 & echo $! > pids; echo done").await, "done\n");
    assert!(!bench.any_alive());
    assert_eq!(bench.output("echo again").await, "again\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_daemon_that_leaves_the_session_and_ignores_term_is_killed() {
    let bench = Bench::new();
    let daemon = "(setsid sh -c 'trap \"\" TERM; echo $$ > pids; exec sleep 600' >/dev/null 2>&1 &)";
    bench.output(&format!("{daemon}; until [ -s pids ]; do sleep 0.01; done")).await;
    assert!(!bench.any_alive());
}

#[tokio::test]
async fn a_cancel_sends_term_first_and_no_later_command_runs() {
    let bench = Bench::new();
    let command = "(trap 'echo tidied; exit' TERM; sleep 600 & echo $! > pids; wait); echo went on";
    let cancel = async {
        bench.until_started().await;
        bench.cancel.cancel();
    };
    assert_eq!(tokio::join!(bench.call(Phase::Act, command), cancel).0.end, CallEnd::Interrupted);
    assert!(bench.log().await.ends_with("\ntidied\n--- interrupted\n"), "{}", bench.log().await);
    assert!(!bench.any_alive());
}

#[tokio::test]
async fn each_time_limit_cuts_and_is_named() {
    let mut bench = Bench::new();
    let why = |outcome: Outcome| match outcome.end {
        CallEnd::Cut { why, .. } => why,
        other => panic!("not cut: {other:?}"),
    };
    assert_eq!(why(bench.call(Phase::Act, json!({"shell": "yes", "timeout": 0.1})).await), "timed out after 100ms");
    let silent = json!({"shell": "sleep 600", "idle_timeout": 0.1});
    assert_eq!(why(bench.call(Phase::Verify, silent).await), "no output for 100ms");
    bench.allowance.time = Some(Duration::from_millis(50));
    assert!(why(bench.call(Phase::Act, "sleep 600").await).contains("the run's time"));
}

#[tokio::test]
async fn dropping_a_call_ends_its_processes() {
    let bench = Bench::new();
    tokio::select! {
        outcome = bench.call(Phase::Act, "echo $$ > pids; exec sleep 600") => panic!("{outcome:?}"),
        () = bench.until_started() => {}
    }
    until("the sleeper is gone", async || !bench.any_alive()).await;
}

#[tokio::test]
async fn a_server_that_a_verify_list_starts_lives_until_the_list_ends() {
    let bench = Bench::new();
    let server = "(while echo serving; do touch beat; sleep 0.01; done) & echo $! > pids";
    let tests = "for i in 1 2 3; do rm -f beat; until [ -e beat ]; do sleep 0.01; done; done";
    assert_eq!(bench.reply(Phase::Verify, json!([server, tests])).await.goal_met, Some(true));
    assert!(!bench.any_alive());
}

#[tokio::test]
async fn only_an_approved_call_that_exits_0_may_leave_something_running() {
    let bench = Bench { approved: true, ..Bench::new() };
    bench.output("sleep 600 & echo $! > pids; exit 1").await;
    assert!(!bench.any_alive());

    let talker = "while [ -d data ] && [ ! -e go ]; do sleep 0.01; done; head -c 999999 /dev/zero && echo yes > heard";
    bench.output(&format!("({talker}) &")).await;
    std::fs::write(bench.folder.path().join("go"), "").unwrap();
    until("it has printed after the call's end", async || bench.file("heard") == "yes\n").await;
}

#[tokio::test]
async fn calls_queue_under_the_cap_but_an_approved_one_does_not() {
    let bench = Bench::new();
    let first = bench.call(Phase::Act, "echo $$ > pids; until [ -e go ]; do sleep 0.01; done; echo first >> order");
    let others = async {
        bench.until_started().await;
        let approved = bench.call_as(true, Phase::Act, json!("echo approved >> order; touch go"));
        tokio::join!(bench.call(Phase::Act, "echo queued >> order"), approved)
    };
    tokio::join!(first, others);
    assert_eq!(bench.file("order"), "approved\nfirst\nqueued\n");
}

#[tokio::test]
async fn a_foreign_signal_leaves_an_approved_call_in_doubt_and_only_fails_a_check() {
    let mut bench = Bench::new();
    let crashed = bench.reply(Phase::Verify, "kill -KILL $$").await;
    assert_eq!(crashed.goal_met, Some(false));
    bench.approved = true;
    assert!(!bench.failure(Phase::Act, "kill -KILL $$").await.1);
}

#[tokio::test]
async fn the_loss_of_a_keeper_has_no_known_outcome_and_the_next_call_works() {
    let bench = Bench::new();
    assert!(!bench.failure(Phase::Act, "echo $$ > pids; kill -KILL $PPID; exec sleep 600").await.1);
    until("the sleeper is gone", async || !bench.any_alive()).await;
    assert_eq!(bench.output("echo fine").await, "fine\n");
}

#[tokio::test]
async fn a_large_action_arrives_byte_for_byte_after_the_act_has_printed_much() {
    let action = "it's \"$(touch spliced)\" `x` \\n 测试🦀\n".repeat(8000);
    let bench = Bench { action: action.clone().into(), ..Bench::new() };
    let output = bench.output("yes 测试🦀 | head -n 100000; cat > got").await;
    assert!(output.len() <= 16 << 10 && !output.contains('\u{fffd}'));
    assert!(bench.file("got") == action && !bench.folder.path().join("spliced").exists());
    assert_eq!(bench.log().await.lines().filter(|line| *line == "测试🦀").count(), 100_000);
    assert!(bench.hooks.logs().prompt(1, "1").await.unwrap() == Some(action));
    assert_eq!(bench.output("echo never read").await, "never read\n");
}

#[tokio::test]
async fn a_hook_has_no_terminal_and_other_phases_have_an_empty_stdin() {
    let bench = Bench { action: "the action".into(), ..Bench::new() };
    let reply = bench.reply(Phase::Verify, "test -z \"$(cat)\" && ! (read line < /dev/tty)").await;
    assert_eq!(reply.goal_met, Some(true));
}

#[tokio::test]
async fn a_hook_gets_only_the_basics_and_what_the_spec_names() {
    // Cargo sets these two for every test.
    let spec = json!({"verify": "true", "env": {"MODE": "a b"}, "pass_env": ["CARGO_PKG_DESCRIPTION", "NEVER_SET"]});
    let mut bench = Bench::with_spec(spec);
    let show = "echo \"$MODE|$CARGO_PKG_DESCRIPTION|$CARGO_PKG_NAME|$LOOPGATE_PHASE $LOOPGATE_ITERATION\"";
    assert_eq!(bench.output(show).await, "a b|***||act 1\n");
    bench.site.inherit_env = true;
    assert_eq!(bench.output(show).await, "a b|***|loopgate|act 1\n");
    assert!(!bench.log().await.contains(env!("CARGO_PKG_DESCRIPTION")));
    assert!(bench.call(Phase::Act, "true").await.warnings[0].contains("NEVER_SET"));
}

#[tokio::test]
async fn without_a_workspace_hooks_share_a_scratch_folder_that_goes_with_the_run() {
    let mut bench = Bench::new();
    bench.site.dir = None;
    bench.output("echo kept > note").await;
    assert_eq!(bench.output("cat note").await, "kept\n");
    bench.hooks.logs().delete_run(1).await.unwrap();
    assert_eq!(bench.output("ls").await, "");

    bench.site.dir = Some(bench.folder.path().join("removed"));
    let (error, known) = bench.failure(Phase::Act, "true").await;
    assert!(known && error.starts_with("cannot work in") && error.contains("removed"), "{error}");
}
