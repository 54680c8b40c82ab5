use super::*;

fn writes(reply: Value, then: &str) -> String {
    format!("echo '{reply}' > \"$LOOPGATE_REPLY\"; {then}")
}

#[tokio::test]
async fn a_reply_can_fail_a_command_but_never_overrule_its_exit_code() {
    let bench = Bench::new();
    for (said, code, passes) in [(true, 0, true), (true, 1, false), (false, 0, false)] {
        let command = writes(json!({"goal_met": said, "approved": said, "failed": !said}), &format!("exit {code}"));
        assert_eq!(bench.reply(Phase::Verify, &*command).await.goal_met, Some(passes));
        assert_eq!(bench.reply(Phase::Review, &*command).await.approved, Some(passes));
        assert_eq!(bench.reply(Phase::Act, &*command).await.failed, Some(!passes));
    }
}

#[tokio::test]
async fn a_hook_reads_its_request_and_finds_no_earlier_reply() {
    let bench = Bench::new();
    bench.reply(Phase::Act, writes(json!({"tokens": 5}), "seq 999 >> \"$LOOPGATE_REQUEST\"")).await;
    let output = bench.output("test ! -e \"$LOOPGATE_REPLY\" && cat \"$LOOPGATE_REQUEST\"").await;
    assert_eq!(serde_json::from_str::<Value>(&output).unwrap()["idempotency_key"], "demo.1");
}

#[tokio::test]
async fn a_malformed_reply_names_its_fault_and_spoils_no_later_call() {
    let bench = Bench::new();
    for (command, fault) in [
        (&*writes(json!({"tokens": -1}), "true"), "tokens"),
        ("echo nonsense > \"$LOOPGATE_REPLY\"", "not valid JSON"),
        ("head -c 5000000 /dev/zero > \"$LOOPGATE_REPLY\"", "4 MiB"),
        ("mkdir \"$LOOPGATE_REPLY\"", "cannot be read"),
    ] {
        let (error, known) = bench.failure(Phase::Verify, command).await;
        assert!(known && error.contains(fault), "{error}");
        assert_eq!(bench.reply(Phase::Verify, "true").await.goal_met, Some(true));
    }
}

#[tokio::test]
async fn a_list_stops_at_its_first_failure_and_sums_what_ran() {
    let bench = Bench::new();
    let summary = "echo '=== 2 passed in 0.01s ==='";
    let first = writes(json!({"tokens": 3, "score": 1.0}), summary);
    let list =
        json!([first, {"replies": [{"goal_met": true, "tokens": 4}]}, format!("{summary}; exit 3"), "touch ran"]);
    let Outcome { end: CallEnd::Replied(reply), usage, .. } = bench.call(Phase::Verify, list).await else { panic!() };
    assert_eq!((reply.goal_met, reply.score, usage.tokens), (Some(false), None, 7));
    assert_eq!(reply.tests.as_ref().unwrap().counts.passed, 4);
    assert!(reply.detail.as_ref().unwrap().contains("exit 3` exited with code 3"));
    assert!(!bench.folder.path().join("ran").exists());
}

#[tokio::test]
async fn a_check_that_cannot_start_names_its_command() {
    let reply = Bench::new().reply(Phase::Verify, "no-such-runner -q").await;
    assert!(reply.cannot_start.as_ref().unwrap().contains("`no-such-runner -q`"));
}

#[tokio::test]
async fn phases_that_ask_a_question_take_the_answer_from_stdout() {
    let bench = Bench::new();
    let gathered =
        bench.reply(Phase::Gather, writes(json!({"irreversible": true}), "echo ' deploy '; echo x >&2")).await;
    assert_eq!((gathered.action.as_deref(), gathered.irreversible), (Some(&json!("deploy")), Some(true)));
    let skipped = bench.reply(Phase::Gather, writes(json!({"action": null}), "echo noise")).await;
    assert_eq!(skipped.action.as_deref(), Some(&Value::Null));
    assert_eq!(bench.reply(Phase::Evaluator, "echo judging; echo 0.25").await.score, Some(0.25));
    assert_eq!(bench.reply(Phase::Reflect, r#"echo '{"lesson": "x"}'"#).await.lesson.as_deref(), Some("x"));
    assert_eq!(bench.reply(Phase::ProposeRubric, "true").await.rubric, None);
    assert_eq!(bench.reply(Phase::Discover, r#"echo '[{"id": "a"}]'"#).await.tasks, Some(json!([{"id": "a"}])));
    assert_eq!(bench.reply(Phase::Measure, "echo took 3 ms").await.detail.as_deref(), Some("took 3 ms"));
    let (error, _) = bench.failure(Phase::Gather, "echo no ticket >&2; exit 2").await;
    assert!(error.ends_with("exited with code 2: no ticket"), "{error}");
}

#[tokio::test]
async fn an_act_that_ends_by_saying_it_is_stuck_escalates() {
    let reply = Bench::new().reply(Phase::Act, "echo trying; echo 'STUCK: no password'").await;
    assert!(reply.escalate.as_ref().unwrap().ends_with("no password"));
}

#[tokio::test]
async fn canned_replies_go_by_iteration_and_the_last_repeats() {
    let bench = Bench::new();
    let score = async |replies| bench.reply(Phase::Evaluator, json!({"replies": replies})).await.score;
    assert_eq!(score(json!([{"score": 0}, {"score": 1}, {"score": 2}])).await, Some(1.0));
    assert_eq!(score(json!([{"score": 0}])).await, Some(0.0));
    assert!(bench.failure(Phase::Verify, json!({"replies": [{}]})).await.0.contains("goal_met: is required"));
}
