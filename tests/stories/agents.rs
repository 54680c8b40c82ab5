//! Runs whose agents are fakes that replay what the real programs printed.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{Home, Server, assert_has, eventually, until};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents");
const FIXES: &str = "touch fixed; replay claude/success";

/// Asks to run `ship`, which the spec gates, and is told the outcome on its second start.
const SHIPS: [&str; 2] = [
    "ask 'sh ../ship v1' > /dev/null; replay claude/gate_deferred",
    "ask 'sh ../ship v1' > ../told; touch fixed; replay claude/resume",
];

/// Installs a fake `agent` that runs one of `turns` at each start, the last repeating.
fn install(home: &Home, agent: &str, turns: &[&str]) {
    fs::create_dir_all(home.path("bin")).unwrap();
    symlink(format!("{FIXTURES}/fake.sh"), home.path(&format!("bin/{agent}"))).unwrap();
    for (index, turn) in turns.iter().enumerate() {
        fs::write(home.path(&format!("bin/{agent}.{}", index + 1)), turn).unwrap();
    }
}

fn with_claude(turns: &[&str]) -> (Home, Server) {
    let home = Home::new();
    install(&home, "claude", turns);
    fs::write(home.path("ship"), "echo \"$1\" >> ../shipped; echo \"shipped $1\"").unwrap();
    let server = home.serve();
    (home, server)
}

fn spec(home: &Home, changes: Value) -> Value {
    let env = json!({"TRANSCRIPTS": format!("{FIXTURES}/transcripts")});
    let mut spec =
        json!({"workdir": home.project(), "act": {"agent": "claude"}, "verify": "test -f fixed", "env": env});
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    spec
}

fn shipping(home: &Home) -> Value {
    spec(home, json!({"gate": {"on": ["ship"]}}))
}

fn beside(home: &Home, name: &str) -> String {
    fs::read_to_string(home.path(name)).unwrap_or_default()
}

fn starts(home: &Home, agent: &str) -> usize {
    beside(home, &format!("bin/{agent}.starts")).len()
}

fn id(run: &Value) -> &str {
    run["id"].as_str().unwrap()
}

#[test]
fn an_agent_gets_the_prompt_and_its_work_is_metered_and_shown() {
    let (home, server) = with_claude(&[FIXES]);
    let run = server.run(spec(&home, json!({"goal": "Fix the \"parser\" $(now)"})));
    assert_has(&run, json!({"status": "succeeded", "tokens_used": 780, "cache_read_tokens": 6000, "cost_usd": 0.0027}));

    let prompt = beside(&home, "bin/claude.1.prompt");
    assert!(prompt.contains("Fix the \"parser\" $(now)"));
    assert_eq!(server.get(&format!("/runs/{}/steps/0/prompt", id(&run))).text, prompt);
    assert!(server.get(&format!("/runs/{}/steps/0/output", id(&run))).text.contains("$ cat hello.txt\n  hello\n"));
}

#[test]
fn a_passed_secret_is_never_shown_or_held_and_does_not_garble_the_counts() {
    let home = Home::new();
    install(&home, "claude", &["ask \"git push $KEY\" > ../told; touch fixed; say \"It is $KEY.\""]);
    let server = home.serve_with(|serve| _ = serve.env("KEY", "hunter2").env("MAX_TOKENS", "6000"));
    let run = server.run(spec(&home, json!({"pass_env": ["KEY", "MAX_TOKENS"]})));
    assert_has(&run, json!({"cache_read_tokens": 6000, "last_step": {"observation": {"output": "It is ***."}}}));
    assert!(server.get(&format!("/runs/{}/steps/0/output", id(&run))).text.contains("It is ***."));
    assert!(beside(&home, "told").contains("$KEY"));
}

#[test]
fn a_missing_agent_is_named_before_a_run_exists() {
    let (home, server) = with_claude(&[FIXES]);
    let refused = server.post("/runs", spec(&home, json!({"act": {"agent": "codex"}, "env": {"PATH": "/no/agents"}})));
    assert!(refused.status == 422 && refused.text.contains("`codex` is not on PATH (/no/agents)"), "{refused:?}");
}

#[test]
fn a_usage_limit_outlasts_a_restart_holds_back_others_and_resume_tries_at_once() {
    let limited = "replay claude/usage_limit | sed \"s/1798901705/$(($(date +%s) + 7200))/g\"; exit 1";
    let (home, server) = with_claude(&[limited, FIXES]);
    let waiting = |server: &Server, id: &str| {
        eventually("it waits", || {
            Some(server.get(&format!("/runs/{id}")).json).filter(|run| run["status"] == "waiting")
        })
    };
    let first = server.start(spec(&home, json!({})));
    let reset = waiting(&server, &first)["waiting_until"].clone();
    server.kill();

    let server = home.serve();
    let second = server.start(spec(&home, json!({"workdir": null})));
    assert_eq!(waiting(&server, &second)["waiting_until"], reset);
    assert_has(&waiting(&server, &first), json!({"iterations": 0, "waiting_until": reset}));
    assert_eq!(starts(&home, "claude"), 1);

    server.post(&format!("/runs/{first}/resume"), json!({})).expect(200);
    assert_has(&server.rest(&first), json!({"status": "succeeded", "iterations": 1}));
}

#[test]
fn a_limit_that_discover_meets_holds_back_discover_and_runs_alike() {
    let limited = "replay claude/usage_limit | sed \"s/1798901705/$(($(date +%s) + 7200))/g\"; exit 1";
    let (home, server) = with_claude(&[limited]);
    for queue in ["/queues/first", "/queues/second"] {
        server.put(queue, json!({"spec": spec(&home, json!({})), "discover": {"agent": "claude"}})).expect(200);
        eventually("it says so", || server.get(queue).json["warnings"].to_string().contains("limit").then_some(()));
    }
    let id = server.start(spec(&home, json!({})));
    eventually("the run waits", || (server.get(&format!("/runs/{id}")).json["status"] == "waiting").then_some(()));
    assert_eq!(starts(&home, "claude"), 1);
}

#[test]
fn a_limit_that_names_no_reset_holds_back_others_too() {
    let (home, server) = with_claude(&["echo 'Too many requests' >&2; exit 1"]);
    let waiting_until = || {
        let id = server.start(spec(&home, json!({"workdir": null})));
        eventually("it waits", || server.get(&format!("/runs/{id}")).json["waiting_until"].as_str().map(String::from))
    };
    assert_eq!(waiting_until(), waiting_until());
    assert_eq!(starts(&home, "claude"), 1);
}

#[test]
fn a_login_error_escalates_and_says_how_to_pass_a_key() {
    let (home, server) = with_claude(&["replay claude/auth_failure; exit 1", FIXES]);
    let run = server.run(spec(&home, json!({})));
    assert_has(&run, json!({"iterations": 0, "pending": {"kind": "escalation"}}));
    assert!(run["pending"]["reason"].as_str().unwrap().contains("pass_env = [\"ANTHROPIC_API_KEY\"]"));
    assert_has(&server.answer(&run, "approve", Value::Null), json!({"status": "succeeded", "iterations": 1}));
}

#[test]
fn a_stuck_agent_pauses_the_run_and_hears_the_answer() {
    let (home, server) = with_claude(&[r"say 'I tried.\nSTUCK: which database?'", FIXES]);
    let run = server.run(spec(&home, json!({})));
    assert!(run["pending"]["reason"].as_str().unwrap().contains("which database?"), "{run:#}");
    assert_has(&server.answer(&run, "respond", "Use SQLite.".into()), json!({"status": "succeeded"}));
    assert!(beside(&home, "bin/claude.2.prompt").contains("Use SQLite."));
}

#[test]
fn a_cost_budget_that_cannot_be_measured_escalates_unless_prices_are_given() {
    let home = Home::new();
    install(&home, "codex", &["date +%N$$ > attempt; replay codex/success"]);
    let (server, stop) = (home.serve(), json!({"cost_budget": 0.01}));
    let run = server.run(spec(&home, json!({"act": {"agent": "codex"}, "stop": stop})));
    assert_has(&run, json!({"iterations": 1, "tokens_used": 660, "cost_usd": null, "pending": {"kind": "escalation"}}));

    let priced = json!({"agent": "codex", "prices": {"input": 10, "cache_read": 1, "output": 50}});
    let run = server.run(spec(&home, json!({"act": priced, "stop": stop})));
    assert_has(&run, json!({"status": "stopped", "stop": "cost_budget", "cost_usd": 0.015}));
}

#[test]
fn a_budget_cuts_the_agent_mid_step_and_a_pass_still_counts() {
    let endless = "replay claude/success | head -n 4; exec sleep 600";
    let (home, server) = with_claude(&[endless, &format!("touch fixed; {endless}")]);
    let limited = spec(&home, json!({"stop": {"token_budget": 300}}));
    assert_has(&server.run(limited.clone()), json!({"stop": "token_budget", "iterations": 1, "tokens_used": 362}));
    assert_has(&server.run(limited), json!({"status": "succeeded", "last_step": {"failed": true}}));
}

#[test]
fn tokens_spent_before_a_crash_are_kept() {
    let (home, server) = with_claude(&["replay claude/success | head -n 2; exec sleep 600", FIXES]);
    let id = server.start(spec(&home, json!({})));
    until("the tokens show", || server.get(&format!("/runs/{id}")).json["tokens_used"] == 121);
    server.kill();
    assert_has(&home.serve().rest(&id), json!({"status": "succeeded", "tokens_used": 121 + 780, "cost_usd": null}));
}

#[test]
fn a_tool_call_waits_across_a_restart_and_runs_once() {
    let (home, server) = with_claude(&SHIPS);
    let run = server.run(shipping(&home));
    assert_has(&run, json!({"pending": {"key": "tool-0", "kind": "tool_call", "action": "sh ../ship v1"}}));
    server.kill();

    let server = home.serve();
    assert_eq!(beside(&home, "shipped"), "");
    let run = server.answer(&run, "approve", Value::Null);
    assert_has(&run, json!({"status": "succeeded", "iterations": 1, "tokens_used": 130 + 520, "cost_usd": 0.00225}));
    assert_eq!(beside(&home, "shipped"), "v1\n");
    assert!(beside(&home, "told").contains("shipped v1") && beside(&home, "told").contains("\"deny\""));
}

#[test]
fn only_the_edit_of_a_tool_call_runs_and_the_agent_is_told() {
    let (home, server) = with_claude(&SHIPS);
    server.answer(&server.run(shipping(&home)), "edit", "sh ../ship v2".into());
    assert_eq!(beside(&home, "shipped"), "v2\n");
    let told = beside(&home, "told");
    assert!(told.contains("edited") && told.contains("shipped v2"), "{told}");
}

#[test]
fn a_denied_tool_call_never_runs_and_the_agent_is_told_why() {
    let (home, server) = with_claude(&SHIPS);
    server.answer(&server.run(shipping(&home)), "respond", "Not on a Friday.".into());
    assert!(beside(&home, "shipped").is_empty() && beside(&home, "told").contains("Not on a Friday."));
}

#[test]
fn an_agent_that_asks_again_after_every_expiry_still_runs_out_of_budget() {
    let (home, server) = with_claude(&["ask 'git push' $$ > /dev/null; replay claude/gate_deferred"]);
    let id = server.start(spec(&home, json!({"gate": {"expires": 0.01}, "stop": {"token_budget": 300}})));
    until("it stops", || server.get(&format!("/runs/{id}")).json["stop"] == "token_budget");
    assert_eq!(starts(&home, "claude"), 3);
}

#[test]
fn a_kill_during_an_approved_tool_call_is_in_doubt_and_never_repeats_it() {
    let (home, server) = with_claude(&SHIPS);
    fs::write(home.path("ship"), "echo \"$1\" >> ../shipped; exec sleep 600").unwrap();
    let run = server.run(shipping(&home));
    server.decide(id(&run), "tool-0", "approve", Value::Null).expect(200);
    until("it has begun", || !beside(&home, "shipped").is_empty());
    server.kill();

    let server = home.serve();
    let run = server.rest(id(&run));
    assert_has(&run, json!({"pending": {"kind": "in_doubt", "action": "sh ../ship v1"}}));
    assert_has(&server.answer(&run, "respond", "v1 is live".into()), json!({"status": "succeeded"}));
    assert_eq!(beside(&home, "shipped"), "v1\n");
    assert!(beside(&home, "told").contains("v1 is live"));
}

#[test]
fn an_agent_that_times_out_on_a_green_suite_has_not_succeeded() {
    let (home, server) = with_claude(&["touch half-a-feature; exec sleep 600"]);
    let act = json!({"agent": "claude", "timeout": 0.5});
    let run =
        server.run(spec(&home, json!({"goal": "Add it", "act": act, "verify": "true", "stop": {"max_iterations": 1}})));
    assert_has(&run, json!({"status": "stopped", "last_step": {"failed": true, "goal_met": false}}));
}

#[test]
fn the_ladder_climbs_from_a_cheap_model_to_another_agent() {
    let (home, server) = with_claude(&["replay claude/success"]);
    install(&home, "opencode", &["touch fixed; replay opencode/success"]);
    let run = server.run(spec(&home, json!({"act": [{"agent": "claude", "model": "haiku"}, {"agent": "opencode"}]})));
    assert_has(&run, json!({"status": "succeeded", "iterations": 3, "cost_usd": 0.01035}));
    assert!(beside(&home, "bin/claude.2.args").contains("--model\nhaiku\n"));
    assert_eq!((starts(&home, "claude"), starts(&home, "opencode")), (2, 1));
}

#[test]
fn an_agent_gathers_and_its_action_is_gated() {
    let (home, server) = with_claude(&[r#"say 'Next:\n{\"action\": \"touch fixed\", \"irreversible\": true}'"#]);
    let run = server.run(spec(&home, json!({"gather": {"agent": "claude"}, "act": "sh"})));
    assert_has(&run, json!({"pending": {"kind": "action", "action": "touch fixed"}}));
    assert_has(&server.answer(&run, "approve", Value::Null), json!({"status": "succeeded", "tokens_used": 780}));
}

#[test]
fn a_green_suite_gets_a_fresh_read_only_review_of_the_diff() {
    let (refuses, approves) =
        (r#"say '{\"approved\": false, \"detail\": \"only a stub\"}'"#, r#"say '{\"approved\": true}'"#);
    let (home, server) =
        with_claude(&["echo stub > feature; say ok", refuses, "echo whole > feature; say ok", approves]);
    let run = server.run(spec(&home, json!({"goal": "Add the feature", "verify": "true"})));
    assert_has(&run, json!({"status": "succeeded", "iterations": 2, "tokens_used": 4 * 780}));

    let review = beside(&home, "bin/claude.2.prompt");
    assert!(review.contains("Add the feature") && review.contains("+stub"), "{review}");
    assert_eq!(server.get(&format!("/runs/{}/steps/0/prompt?phase=review", id(&run))).text, review);
    assert!(beside(&home, "bin/claude.2.args").contains("dontAsk"));
    assert!(beside(&home, "bin/claude.3.prompt").contains("only a stub"));
}

#[test]
fn a_review_without_a_verdict_is_no_approval() {
    let (home, server) = with_claude(&["say 'Looks good to me. Approved!'", r#"say '{\"approved\": true}'"#]);
    let run = server.run(spec(&home, json!({"act": "touch fixed", "review": {"agent": "claude"}})));
    assert!(run["status"] == "failed" && run["reason"].as_str().unwrap().contains("JSON reply"), "{run:#}");
    server.post(&format!("/runs/{}/resume", id(&run)), json!({})).expect(200);
    assert_has(&server.rest(id(&run)), json!({"status": "succeeded"}));
}

#[test]
fn an_agent_as_finish_may_push_once_approved_but_not_destroy() {
    let (home, server) =
        with_claude(&[r#"{ ask 'git push'; ask 'git reset --hard'; } > ../told; say '{\"observation\": \"pushed\"}'"#]);
    let run = server.run(spec(&home, json!({"act": "touch fixed", "finish": {"agent": "claude"}})));
    assert_eq!(starts(&home, "claude"), 0);
    assert_has(&server.answer(&run, "approve", Value::Null), json!({"status": "succeeded"}));
    let told = beside(&home, "told");
    assert_eq!(told.lines().map(|answer| answer.contains("\"allow\"")).collect::<Vec<_>>(), [true, false], "{told}");
}

#[test]
fn nothing_that_an_agent_is_given_can_answer_a_decision() {
    let tries = format!(
        "{{ env; cat \"$LOOPGATE_REQUEST\"; }} > ../given; '{}' --data ../data decide other gate-0 approve 2> ../refusal; {FIXES}",
        env!("CARGO_BIN_EXE_loopgate")
    );
    let (home, server) = with_claude(&[&tries]);
    server.run(json!({"id": "other", "act": "true", "verify": "false", "gate": {"always": true}}));
    server.run(spec(&home, json!({})));

    assert!(beside(&home, "refusal").contains("inside a hook"), "{}", beside(&home, "refusal"));
    let given = beside(&home, "given");
    assert!(!given.contains(&server.token));
    for (_, value) in given.lines().filter_map(|line| line.split_once('=')).filter(|(_, value)| !value.is_empty()) {
        server.with_token(value).decide("other", "gate-0", "approve", Value::Null).expect(401);
    }
    assert_has(&server.rest("other"), json!({"pending": {"key": "gate-0"}}));
}

#[test]
fn with_episodes_the_agent_reflects_by_default_but_not_on_the_last_success() {
    let reflects = r#"cited=$(sed -n 's/.*"signature":"\([0-9a-f]*\)".*/\1/p' "$0.$start.prompt")
        say "{\\\"lesson\\\": \\\"Create the file.\\\", \\\"provenance\\\": \\\"$cited\\\"}""#;
    let (home, server) = with_claude(&["replay claude/success", reflects, FIXES]);
    let run = server.run(spec(&home, json!({"stop": {"max_iterations": 1}, "reflexion": {}})));
    assert_has(&run, json!({"status": "succeeded", "episodes": 2}));
    assert!(fs::read_to_string(home.path("bin/claude.3.prompt")).unwrap().contains("- Create the file."));
    assert!(!home.path("bin/claude.4.prompt").exists());
}
