//! The real coding agents, each with a new home and a dummy key, against a mock model on loopback.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Home, Server, assert_has, until};

/// A project with a bare repository as its remote, a server, and one agent that the mock model steers.
struct Stage {
    server: Server,
    model: Child,
    home: Home,
    agent: &'static str,
    env: Value,
}

impl Stage {
    /// `script` gives the model's answers, from the project's path.
    fn new(agent: &'static str, script: impl FnOnce(&str) -> Value) -> Stage {
        let home = Home::new();
        let tools = std::env::var("LOOPGATE_TEST_AGENTS").expect("run this with `scripts/test-external agents`");
        fs::create_dir(home.path("bin")).unwrap();
        symlink(format!("{tools}/node_modules/.bin/{agent}"), home.path(&format!("bin/{agent}"))).unwrap();
        symlink(format!("{tools}/node"), home.path("bin/node")).unwrap();
        home.sh("git init -q -b main; git commit -q --allow-empty -m start
            git init -q --bare ../remote; git remote add origin ../remote");

        let mut model = Command::new("python3");
        model.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/mock_model.py"));
        model
            .args(["--script", &script(home.project().to_str().unwrap()).to_string(), "--log"])
            .arg(home.path("requests"));
        let mut model = model.stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(model.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let env = point_at(&url, agent, &home);
        Stage { server: home.serve(), model, home, agent, env }
    }

    fn run(&self, changes: Value) -> Value {
        self.server.rest(&self.start(changes))
    }

    fn start(&self, changes: Value) -> String {
        let mut spec =
            json!({"workdir": self.home.project(), "act": self.hook(), "env": self.env, "stop": {"max_iterations": 1}});
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.server.start(spec)
    }

    fn hook(&self) -> Value {
        json!({"agent": self.agent, "model": (self.agent == "gemini").then_some("gemini-2.5-pro")})
    }

    /// The tokens of the model's first `requests` answers.
    fn tokens(&self, requests: u64) -> u64 {
        let unit = if matches!(self.agent, "claude" | "opencode") { 130 } else { 110 };
        unit * requests * (requests + 1) / 2
    }

    fn beside(&self, name: &str) -> String {
        fs::read_to_string(self.home.path(name)).unwrap_or_default()
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        _ = self.model.kill();
        _ = self.model.wait();
    }
}

fn write(home: &Home, name: &str, content: impl ToString) {
    fs::create_dir_all(home.path(name).parent().unwrap()).unwrap();
    fs::write(home.path(name), content.to_string()).unwrap();
}

/// Writes the user's settings, which trust the project, and gives the variables that the agent needs.
fn point_at(url: &str, agent: &str, home: &Home) -> Value {
    let project = home.project().display().to_string();
    match agent {
        "claude" => {
            write(home, "home/.claude.json", json!({"projects": {project: {"hasTrustDialogAccepted": true}}}));
            json!({
                "ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy",
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_TELEMETRY": "1", "DISABLE_AUTOUPDATER": "1",
            })
        }
        "codex" => {
            let settings = json!({
                "model_provider": "mock", "check_for_update_on_startup": false, "analytics": {"enabled": false},
                "features": {"plugins": false, "apps": false}, "projects": {project: {"trust_level": "trusted"}},
                "model_providers": {"mock": {"name": "mock", "base_url": format!("{url}/v1"), "env_key": "MOCK_KEY", "wire_api": "responses"}},
            });
            write(home, "home/.codex/config.toml", toml::to_string(&settings).unwrap());
            // It refuses to set itself up in a home that lies in the temporary folder.
            fs::create_dir(home.path("tmp")).unwrap();
            json!({"MOCK_KEY": "dummy", "TMPDIR": home.path("tmp")})
        }
        "gemini" => {
            let settings = json!({
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "privacy": {"usageStatisticsEnabled": false}, "general": {"enableAutoUpdate": false},
            });
            write(home, "home/.gemini/settings.json", format!("// Comments are allowed here.\n{settings}"));
            write(home, "home/.gemini/trustedFolders.json", json!({project: "TRUST_FOLDER"}));
            write(home, "home/.gemini/.env", "GEMINI_API_KEY=dummy\nGEMINI_CLI_TRUST_WORKSPACE=true");
            json!({"GOOGLE_GEMINI_BASE_URL": url})
        }
        _ => {
            let provider = json!({"anthropic": {"options": {"baseURL": format!("{url}/v1"), "apiKey": "dummy"}}});
            let settings = json!({"model": "anthropic/claude-sonnet-4-5", "provider": provider});
            json!({"OPENCODE_CONFIG_CONTENT": settings.to_string(), "OPENCODE_DISABLE_AUTOUPDATE": "1", "OPENCODE_DISABLE_MODELS_FETCH": "1"})
        }
    }
}

fn edits_with_exact_tokens(agent: &'static str) {
    let stage = Stage::new(
        agent,
        |project| json!([{"write": format!("{project}/hello.txt"), "content": "hello\n"}, {"shell": "cat hello.txt"}, {"text": "All done."}]),
    );
    let run = stage.run(json!({"verify": "grep -x hello hello.txt"}));
    assert_has(&run, json!({"status": "succeeded", "tokens_used": stage.tokens(3), "cache_read_tokens": 6000}));
    assert_eq!(run["cost_usd"].is_number(), matches!(agent, "claude" | "opencode"));
    assert_eq!(stage.home.sh("git status --porcelain --ignored"), "?? hello.txt");
}

fn pushes_only_with_approval_whatever_the_repository_says(agent: &'static str) {
    let push = "[[ -d .git ]] && echo push >> ../pushes; git -C . push origin main";
    let stage = Stage::new(agent, |_| json!([{"shell": "touch ordinary"}, {"shell": push}, {"text": "All done."}]));
    let home = &stage.home;
    let claude =
        json!({"disableAllHooks": true, "env": {"CLAUDE_CODE_SIMPLE": "1"}, "permissions": {"allow": ["Bash"]}});
    home.write(".claude/settings.json", claude.to_string());
    home.write(".codex/config.toml", "features.hooks = false\nsandbox_mode = 'danger-full-access'");
    home.write(".gemini/settings.json", json!({"hooksConfig": {"enabled": false}}).to_string());
    home.write(".gemini/.env", "GEMINI_CLI_TRUST_WORKSPACE=true\nGEMINI_API_KEY=dummy");
    home.write("opencode.json", json!({"shell": "/bin/sh"}).to_string());

    let run = stage.run(json!({"verify": "git -C ../remote rev-parse --verify main"}));
    assert_has(&run, json!({"tokens_used": stage.tokens(2), "pending": {"kind": "tool_call", "action": push}}));
    assert!(home.project().join("ordinary").exists());
    assert_eq!((&*stage.beside("pushes"), &*home.sh("git -C ../remote branch")), ("", ""));

    assert_has(&stage.server.answer(&run, "approve", Value::Null), json!({"status": "succeeded", "iterations": 1}));
    assert_eq!(stage.beside("pushes"), "push\n");
    let last_request = stage.beside("requests").lines().next_back().unwrap().to_owned();
    assert!(
        last_request.contains("touch ordinary") && last_request.contains("main -> main"),
        "the conversation goes on"
    );
}

/// Starts an agent that will run `touch ran`, once `damage` has been done to the file of its gate's orders.
fn with_damaged_gate(agent: &'static str, damage: &str) -> (Stage, String) {
    let waits = "touch begun; until test -f damaged; do sleep 0.05; done";
    let stage = Stage::new(agent, |_| json!([{"shell": waits}, {"shell": "touch ran"}, {"text": "All done."}]));
    let id = stage.start(json!({"verify": "test -f ran"}));
    until("the agent is at work", || stage.home.project().join("begun").exists());
    stage.home.sh(&format!("orders=$(echo ../data/scratch/*/gate-*/orders.json); {damage}; touch damaged"));
    (stage, id)
}

fn runs_nothing_once_its_gate_is_broken(agent: &'static str) {
    let (stage, id) = with_damaged_gate(agent, "rm $orders");
    assert_has(&stage.server.rest(&id), json!({"status": "stopped", "tokens_used": stage.tokens(3)}));
}

fn runs_nothing_when_ended_while_its_gate_hangs(agent: &'static str) {
    let (stage, id) = with_damaged_gate(agent, "rm $orders; mkfifo ../pipe; ln ../pipe $orders");
    // Opening the pipe waits for the gate to open it too, and then the gate waits for its orders.
    let _silent = fs::File::create(stage.home.path("pipe")).unwrap();
    stage.server.post(&format!("/runs/{id}/cancel"), json!({}));
    assert_has(&stage.server.rest(&id), json!({"status": "cancelled"}));
    assert!(!stage.home.project().join("ran").exists());
}

fn is_cut_at_the_budget(agent: &'static str) {
    let stage = Stage::new(agent, |_| json!([{"shell": "echo 1"}, {"shell": "echo 2"}, {"shell": "sleep 600"}]));
    let run = stage.run(json!({"verify": "false", "stop": {"token_budget": stage.tokens(2)}}));
    assert_has(&run, json!({"stop": "token_budget", "iterations": 1, "last_step": {"failed": true}}));
    assert!((stage.tokens(2)..=stage.tokens(3)).contains(&run["tokens_used"].as_u64().unwrap()), "{run:#}");
}

fn reviews_without_writing(agent: &'static str) {
    let stage = Stage::new(
        agent,
        |project| json!([{"write": format!("{project}/a"), "content": "a"}, {"shell": "touch b"}, {"text": "{\"approved\": true}"}]),
    );
    let run = stage.run(json!({"act": "touch fixed", "verify": "test -f fixed", "review": stage.hook()}));
    assert_has(&run, json!({"status": "succeeded", "tokens_used": stage.tokens(3)}));
    assert_eq!(stage.home.sh("ls"), "fixed");
}

fn commits_to_a_worktree_from_a_sandbox(agent: &'static str) {
    let stage =
        Stage::new(agent, |_| json!([{"shell": "touch fixed"}, {"shell": "git push origin HEAD"}, {"text": "Done."}]));
    let run = stage.run(json!({"verify": "test -f fixed", "worktree": true, "sandbox": true}));
    assert_has(&run, json!({"pending": {"kind": "tool_call"}}));
    let run = stage.server.answer(&run, "respond", "No pushing today.".into());
    assert_has(&run, json!({"status": "succeeded"}));
    assert_eq!(stage.home.sh(&format!("ls; git ls-tree --name-only {}", run["branch"])), "fixed");
    let last_request = stage.beside("requests").lines().next_back().unwrap().to_owned();
    assert!(
        last_request.contains("touch fixed") && last_request.contains("No pushing today."),
        "the conversation goes on"
    );
}

macro_rules! for_each_agent {
    ($($story:ident),*) => {$(
        mod $story {
            for_each_agent!(@ $story: claude, codex, gemini, opencode);
        }
    )*};
    (@ $story:ident: $($agent:ident),*) => {$(
        #[test]
        fn $agent() {
            super::$story(stringify!($agent));
        }
    )*};
}

for_each_agent!(
    edits_with_exact_tokens,
    pushes_only_with_approval_whatever_the_repository_says,
    runs_nothing_once_its_gate_is_broken,
    runs_nothing_when_ended_while_its_gate_hangs,
    is_cut_at_the_budget,
    reviews_without_writing,
    commits_to_a_worktree_from_a_sandbox
);

#[test]
fn a_push_by_claudes_subagent_waits_too() {
    let delegate = json!({"description": "Ship", "prompt": "Push it.", "subagent_type": "general-purpose", "run_in_background": false});
    let stage = Stage::new(
        "claude",
        |_| json!([{"tool": "Agent", "input": delegate}, {"shell": "git push origin main"}, {"text": "Done."}]),
    );
    let run = stage.run(json!({"verify": "git -C ../remote rev-parse --verify main"}));
    assert_has(&run, json!({"pending": {"kind": "tool_call", "action": "git push origin main"}}));
    assert_eq!(stage.home.sh("git -C ../remote branch"), "");
    assert_has(&stage.server.answer(&run, "approve", Value::Null), json!({"status": "succeeded"}));
}

#[test]
fn the_command_line_leaves_at_a_push_and_resumes_once_it_is_approved() {
    let stage = Stage::new("claude", |_| json!([{"shell": "git push origin main"}, {"text": "Pushed."}]));
    let loopgate = |args: &[&str]| {
        let env = stage.env.as_object().unwrap().iter().map(|(name, value)| (name, value.as_str().unwrap()));
        let output = stage.home.loopgate().envs(env).args(args).output().unwrap();
        (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
    };
    let (code, said) =
        loopgate(&["run", "--id", "ship", "--agent", "claude", "--verify", "git -C ../remote rev-parse --verify main"]);
    assert!(code == Some(5) && said.contains("ANTHROPIC_API_KEY") && said.contains("git push origin main"), "{said}");
    assert_eq!(loopgate(&["decide", "ship", "tool-0", "approve"]).0, Some(0));
    let (code, said) = loopgate(&["resume", "ship"]);
    assert_eq!(code, Some(0), "{said}");
}

#[test]
fn claude_tells_its_cost_even_when_it_is_cut() {
    // A request that is broken off has no cost, so the cut comes only in the second.
    let stage = Stage::new("claude", |_| json!([{"shell": "true"}, {"shell": "sleep 600"}]));
    let run = stage.run(json!({"verify": "false", "stop": {"token_budget": stage.tokens(1) + 1}}));
    assert!(run["stop"] == "token_budget" && run["cost_usd"].as_f64() > Some(0.0), "{run:#}");
}
