//! Agent hooks, against programs that replay what the real ones printed.

use std::os::unix::fs::symlink;

use super::*;
use crate::domain::call::{CallFate, HeldCall};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents");

/// A run whose only agent is a fake that runs `turns`, one for each start.
fn faking(agent: &str, turns: &[&str]) -> Bench {
    let mut bench = Bench::new();
    let (root, bin) = (bench.folder.path(), bench.folder.path().join("bin"));
    std::fs::create_dir(&bin).unwrap();
    symlink(format!("{FIXTURES}/fake.sh"), bin.join(agent)).unwrap();
    for (index, turn) in turns.iter().enumerate() {
        std::fs::write(bin.join(format!("{agent}.{}", index + 1)), turn).unwrap();
    }
    let path = format!("{}:/usr/bin:/bin", bin.display());
    let env = json!({"PATH": path, "HOME": root.join("home"), "TRANSCRIPTS": format!("{FIXTURES}/transcripts")});
    bench.site.spec = Arc::new(from_value(json!({"verify": "true", "env": env, "workdir": root})).unwrap());
    bench.action = "Do the work.".into();
    bench
}

async fn act(bench: &Bench, agent: &str) -> Outcome {
    bench.call(Phase::Act, json!({"agent": agent})).await
}

fn after_push(session: Value) -> Option<Continuation> {
    let call = HeldCall { command: "git push".into(), dir: None, reason: String::new(), session };
    let observation = json!({"exit_code": 0, "output": "main -> main"}).into();
    Some(Continuation { call, fate: CallFate::Ran { command: "git push".into(), observation } })
}

#[tokio::test]
async fn every_recorded_transcript_gives_its_outcome_tokens_and_cost() {
    let expected = std::fs::read(format!("{FIXTURES}/transcripts/expected.json")).unwrap();
    let expected: Value = serde_json::from_slice(&expected).unwrap();
    for (name, case) in expected["cases"].as_object().unwrap() {
        let (agent, _) = name.split_once('/').unwrap();
        let mut bench = faking(agent, &[&format!("cat \"$TRANSCRIPTS/{name}\"; exit {}", case["exit_code"])]);
        if name.contains("resume") {
            let used = json!({"input": 600, "cache_read": 6000, "cache_write": 0, "output": 60});
            bench.continuation = after_push(json!({"id": case["session_id"], "used": used}));
        }
        let Outcome { end, usage, warnings, .. } = act(&bench, agent).await;
        let outcome = match &end {
            CallEnd::Replied(reply) if reply.failed == Some(false) => {
                assert_eq!(reply.observation.as_ref().unwrap()["output"], case["final_text"], "{name}");
                "success"
            }
            CallEnd::Held(held) => {
                assert_eq!(held.session["id"], case["session_id"]);
                "deferred"
            }
            CallEnd::Limited { until, .. } => {
                assert_eq!(until.is_some(), name.contains("usage_limit"), "{name}");
                "rate_limited"
            }
            CallEnd::Blocked { message } if message.contains("pass_env") => "auth_failed",
            CallEnd::Cut { .. } => "budget_exceeded",
            _ => "something else",
        };
        assert_eq!(outcome, case["outcome"], "{name}: {end:?}");
        let count = |kind| case["tokens"][kind].as_u64().unwrap();
        assert_eq!(
            (usage.tokens, usage.cache_read_tokens),
            (count("total") - count("cache_read"), count("cache_read")),
            "{name}"
        );
        assert_eq!(usage.cost_usd(), case["cost_usd"].as_f64(), "{name}");
        assert_eq!(usage.unpriced, case["cost_usd"].is_null() && usage.tokens > 0, "{name}");
        assert_eq!(warnings, [""; 0], "{name}");
    }
}

#[tokio::test]
async fn the_log_reads_as_messages_and_tool_calls() {
    for agent in ["claude", "codex", "gemini", "opencode"] {
        let bench = faking(agent, &[&format!("replay {agent}/success")]);
        act(&bench, agent).await;
        let log = bench.log().await;
        assert!(
            log.contains("/project/hello.txt\n") && log.ends_with("  hello\nAll done.\n") && !log.contains('{'),
            "{log}"
        );
        assert_eq!(bench.file(&format!("bin/{agent}.1.prompt")), "Do the work.");
    }
}

#[tokio::test]
async fn usage_that_repeats_is_counted_once_and_cuts_at_the_budget() {
    let mut bench = faking("claude", &["replay claude/success | sed -n '2{p;p;p;};4p'; exec sleep 600"]);
    bench.allowance.tokens = Some(300);
    let outcome = act(&bench, "claude").await;
    assert!(matches!(&outcome.end, CallEnd::Cut { why, .. } if why.contains("token budget")), "{outcome:?}");
    assert_eq!((outcome.usage.tokens, outcome.usage.unpriced), (121 + 241, true));
}

#[tokio::test]
async fn a_silent_agent_is_metered_from_its_session_file_and_priced_from_the_spec() {
    let codex = r#"replay codex/success | head -n 1; day=~/.codex/sessions/2027/01/02; mkdir -p $day
        echo '{"payload":{"thread_token_usage":{"input_tokens":3300,"cached_input_tokens":3000,"output_tokens":30}}}' \
            > $day/rollout-00000000-0000-4000-8000-000000000001.jsonl; exec sleep 600"#;
    let gemini = r#"replay gemini/success | head -n 1; chats=$GEMINI_CLI_HOME/.gemini/tmp/project/chats; mkdir -p $chats
        for _ in 1 2; do echo '{"id":"a","tokens":{"input":3300,"cached":3000,"output":21,"total":3330}}'; done \
            > $chats/session-00000000.jsonl; exec sleep 600"#;
    for (agent, turn) in [("codex", codex), ("gemini", gemini)] {
        let mut bench = faking(agent, &[turn]);
        bench.allowance.cost_usd = Some(0.001);
        let hook = json!({"agent": agent, "prices": {"input": 2, "output": 10, "cache_read": 0.2}});
        let outcome = bench.call(Phase::Act, hook).await;
        assert!(matches!(&outcome.end, CallEnd::Cut { why, .. } if why.contains("cost budget")), "{outcome:?}");
        assert_eq!((outcome.usage.tokens, outcome.usage.cost_usd()), (330, Some(0.0015)));
    }
}

#[tokio::test]
async fn output_that_is_not_understood_is_reported_and_never_free() {
    for turn in ["echo Done.", "replay codex/success | sed s/_tokens/_units/g"] {
        let Outcome { usage, warnings, .. } = act(&faking("codex", &[turn]), "codex").await;
        assert!(usage.tokens > 0 && usage.unpriced && warnings[0].contains("no token counts"), "{turn}");
    }
}

#[tokio::test]
async fn a_bad_key_is_not_tried_for_minutes() {
    let bench = faking("claude", &["replay claude/auth_failure | head -n 3; exec sleep 600"]);
    assert!(matches!(act(&bench, "claude").await.end, CallEnd::Blocked { .. }));
}

#[tokio::test]
async fn only_a_closing_json_object_is_a_verdict() {
    let review = async |words: &str| {
        faking("claude", &[&format!("say '{words}'")]).call(Phase::Review, json!({"agent": "claude"})).await.end
    };
    let fenced =
        review(r#"Fine {really}.\n```json\n{\"approved\": true, \"detail\": \"a {b}\", \"tokens\": 1}\n```"#).await;
    assert!(
        matches!(&fenced, CallEnd::Replied(reply) if reply.approved == Some(true) && reply.tokens.is_none()),
        "{fenced:?}"
    );
    for words in [
        "Looks good, approved!",
        r#"I would say {\"approved\": true} but cannot."#,
        "{}",
        r#"{\"approved\": \"yes\"}"#,
        "",
    ] {
        assert!(matches!(review(words).await, CallEnd::Failed { .. }), "{words}");
    }
}

#[tokio::test]
async fn the_gate_allows_the_ordinary_holds_one_match_and_then_nothing_runs() {
    let turn = "{ ask 'cargo test'; ask 'git push'; ask ls; } > answers; replay claude/gate_deferred";
    let mut bench = faking("claude", &[turn, "ask 'git push' > answers; replay claude/resume"]);
    let CallEnd::Held(held) = act(&bench, "claude").await.end else { panic!("{}", bench.log().await) };
    let decision =
        |line| serde_json::from_str::<Value>(line).unwrap()["hookSpecificOutput"]["permissionDecision"].clone();
    assert_eq!(bench.file("answers").lines().map(decision).collect::<Vec<_>>(), ["allow", "defer", "deny"]);
    assert_eq!((&*held.command, held.dir), ("git push", bench.folder.path().canonicalize().ok()));

    bench.continuation = after_push(held.session);
    assert!(matches!(act(&bench, "claude").await.end, CallEnd::Replied(_)));
    let answer = bench.file("answers");
    assert!(answer.contains("\"deny\"") && answer.contains("main -> main"), "{answer}");
    assert!(bench.file("bin/claude.2.args").contains("--resume\n00000000-"));
}

#[tokio::test]
async fn a_gate_that_is_broken_or_may_not_ask_refuses() {
    let broken = faking("claude", &["rm data/scratch/1/gate-*/orders.json; ask ls; echo $? > code; say ok"]);
    act(&broken, "claude").await;
    assert_eq!(broken.file("code"), "2\n");

    let gathering = faking("claude", &[r#"ask 'git push' > answer; say '{\"action\": 1}'"#]);
    gathering.reply(Phase::Gather, json!({"agent": "claude"})).await;
    assert!(gathering.file("answer").contains("\"deny\""));
}

#[tokio::test]
async fn a_session_that_is_gone_starts_afresh_with_the_fate() {
    let mut bench = faking("codex", &["echo 'no rollout found' >&2; exit 1", "replay codex/success"]);
    bench.continuation = after_push(json!({"id": "gone"}));
    assert_eq!(act(&bench, "codex").await.usage.tokens, 660);
    let prompt = bench.file("bin/codex.2.prompt");
    assert!(prompt.starts_with("Do the work.") && prompt.contains("main -> main"), "{prompt}");
    assert!(
        bench.file("bin/codex.1.args").contains("resume\ngone") && !bench.file("bin/codex.2.args").contains("gone")
    );
}

#[test]
fn the_preflight_names_a_missing_program_and_arguments_that_drop_the_gate() {
    let refusal = |act: Value| {
        let spec = from_value(json!({"verify": "true", "act": act, "env": {"PATH": "/nowhere:/else"}})).unwrap();
        Bench::new().hooks.preflight(&spec, false).unwrap_err().to_string()
    };
    assert!(refusal(json!({"agent": "codex"})).contains("`codex` is not on PATH (/nowhere:/else)"));
    assert!(refusal(json!({"agent": "claude", "args": ["--bare"]})).contains("--bare"));
    assert!(refusal(json!({"agent": "claude", "args": ["--worktree=x"]})).contains("--worktree"));
    for joined in
        ["--disable=hooks", "-chooks.PreToolUse=[]", "--config=features.hooks=false", "features={hooks=false}"]
    {
        assert!(refusal(json!({"agent": "codex", "args": [joined]})).contains(joined));
    }
}
