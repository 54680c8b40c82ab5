//! Claude Code. The gate is a `PreToolUse` hook, and the only thing that grants it a shell command.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;

use serde_json::{Value, json};

use super::adapter::{Adapter, Job, own_folder, text_of};
use super::report::{Failure, Report, Tokens};
use crate::domain::time::Time;
use crate::hooks::process::Launch;

/// Variables that would switch hooks off.
const WITHOUT_HOOKS: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];

#[derive(Default)]
pub struct Claude {
    /// The requests since the last result, by message. One message's usage is repeated on several lines.
    requests: HashMap<String, Tokens>,
    /// The message that is being streamed, for each of the agent and its subagents.
    streaming: HashMap<String, String>,
    /// What the results so far account for.
    settled: Tokens,
    settled_usd: Option<f64>,
    resumed: bool,
    resets: Option<Time>,
}

impl Claude {
    pub fn start(job: &Job, launch: &mut Launch) -> io::Result<Claude> {
        let hook =
            json!({"type": "command", "command": job.gate.hook_command(), "timeout": job.gate_timeout.as_secs()});
        // Settings on the command line outrank the repository's, which are otherwise kept.
        let settings = json!({
            "disableAllHooks": false,
            "env": Value::from_iter(WITHOUT_HOOKS.map(|name| (name, "0"))),
            "hooks": {"PreToolUse": [{"matcher": "Bash|PowerShell|Monitor", "hooks": [hook]}]},
        })
        .to_string();
        let mut own = vec!["-p", "--output-format", "stream-json", "--verbose", "--include-partial-messages"];
        if job.read_only {
            own.extend(["--disallowedTools", "Edit,Write,NotebookEdit"]);
        }
        own.extend(["--settings", &settings]);
        if let Some(session) = job.resumed {
            own.extend(["--resume", &session.id]);
            // It asks the gate about the deferred call again, and learns its fate from the answer.
            if session.deferred.is_some() {
                launch.stdin.clear();
            }
        }
        // It tells its cost only at the end, so it must keep to the cost budget itself.
        let budget = job.cost_left.map(|usd| usd.to_string());
        let mut defaults = vec![("--permission-mode", if job.read_only { "dontAsk" } else { "acceptEdits" })];
        defaults.extend(budget.as_deref().map(|usd| ("--max-budget-usd", usd)));
        launch.args = job.arguments(&own, &defaults);

        // Interrupted, it still reports its cost; terminated, it does not.
        launch.interruptible = true;
        for name in WITHOUT_HOOKS {
            launch.env.remove(OsStr::new(name));
        }
        let folder = own_folder(launch, "CLAUDE_CONFIG_DIR", ".claude");
        launch.readable.push(folder.with_extension("json"));
        job.admit(launch, folder, &["settings.json", "CLAUDE.md", "hooks", "plugins", "skills"])?;
        Ok(Claude { resumed: job.resumed.is_some(), ..Claude::default() })
    }

    fn count(&mut self, message: &str, usage: &Value, report: &mut Report) {
        let seen = self.requests.entry(message.into()).or_default();
        let count = |name| usage[name].as_u64().unwrap_or(0);
        let told = Tokens {
            input: count("input_tokens"),
            cache_read: count("cache_read_input_tokens"),
            cache_write: count("cache_creation_input_tokens"),
            output: count("output_tokens"),
        };
        if told != Tokens::default() {
            *seen = seen.zip(told, u64::max);
            report.tokens = Some(self.requests.values().copied().chain([self.settled]).sum());
            (report.cost_usd, report.ended) = (None, false);
        }
    }

    fn stream_event(&mut self, event: &Value, report: &mut Report) {
        let (speaker, event) = (text_of(&event["parent_tool_use_id"]), &event["event"]);
        match text_of(&event["type"]) {
            "message_start" => {
                let id = text_of(&event["message"]["id"]);
                self.streaming.insert(speaker.into(), id.into());
                self.count(id, &event["message"]["usage"], report);
            }
            "message_delta" => {
                let id = self.streaming.get(speaker).cloned().unwrap_or_default();
                self.count(&id, &event["usage"], report);
            }
            _ => {}
        }
    }

    fn assistant(&mut self, event: &Value, report: &mut Report) {
        let message = &event["message"];
        if event["is_api_error_message"] == true {
            return;
        }
        report.failure = None;
        self.count(text_of(&message["id"]), &message["usage"], report);
        for block in blocks(&message["content"]) {
            match text_of(&block["type"]) {
                "text" if event["parent_tool_use_id"].is_null() => report.message(text_of(&block["text"])),
                "tool_use" => report.tool_call(text_of(&block["name"]), &block["input"]),
                _ => {}
            }
        }
    }

    fn result(&mut self, event: &Value, report: &mut Report) {
        // `usage` leaves out subagents. `modelUsage` has them, but also all that came before in the session.
        let fresh = !self.resumed && self.settled == Tokens::default();
        let whole = event["modelUsage"].as_object().filter(|models| fresh && !models.is_empty());
        let (tokens, usd) = match event["model_usage_since_last_result"].as_object().or(whole) {
            Some(models) => {
                let names = ["/inputTokens", "/cacheReadInputTokens", "/cacheCreationInputTokens", "/outputTokens"];
                let tokens = models.values().map(|model| Tokens::read(model, names)).sum::<Option<Tokens>>();
                (tokens, models.values().map(|model| model["costUSD"].as_f64()).sum())
            }
            None => {
                let names =
                    ["/input_tokens", "/cache_read_input_tokens", "/cache_creation_input_tokens", "/output_tokens"];
                (Tokens::read(&event["usage"], names), event["total_cost_usd"].as_f64().filter(|_| fresh))
            }
        };
        if let Some(tokens) = tokens {
            // A request that was broken off is in the stream, but not in the result.
            let streamed = self.requests.drain().map(|(_, request)| request).sum();
            self.settled = [self.settled, tokens.zip(streamed, u64::max)].into_iter().sum();
            self.settled_usd = usd.map(|usd| usd + self.settled_usd.unwrap_or(0.0));
            (report.tokens, report.cost_usd) = (Some(self.settled), self.settled_usd);
        }
        report.ended = true;
        let deferred = &event["deferred_tool_use"];
        if let Some(id) = deferred["id"].as_str() {
            report.deferred = Some((id.into(), text_of(&deferred["input"]["command"]).into()));
        }
        // `subtype` says "success" even after an error.
        if event["is_error"] != true && !text_of(&event["terminal_reason"]).starts_with("aborted") {
            report.failure = None;
            report.final_text = event["result"].as_str().unwrap_or(&report.final_text).into();
        } else if !report.failure.as_ref().is_some_and(|failure| failure.hopeless) {
            let said: Vec<&str> = blocks(&event["errors"]).iter().chain([&event["result"]]).map(text_of).collect();
            report.fail(Failure {
                said: said.join("\n").trim().into(),
                status: event["api_error_status"].as_u64(),
                resets: self.resets,
                over_budget: event["subtype"] == "error_max_budget_usd",
                hopeless: false,
            });
        }
    }
}

impl Adapter for Claude {
    fn hear(&mut self, event: &Value, report: &mut Report) {
        report.set_session(&event["session_id"]);
        match text_of(&event["type"]) {
            "stream_event" => self.stream_event(event, report),
            "assistant" => self.assistant(event, report),
            // The answer to the deferred call repeats what the log already shows.
            "user" if self.resumed && !report.began() => {}
            "user" => {
                for content in blocks(&event["message"]["content"]).iter().map(|block| &block["content"]) {
                    let parts = blocks(content).iter().map(|part| &part["text"]);
                    parts.chain([content]).for_each(|part| report.tool_output(text_of(part)));
                }
            }
            "rate_limit_event" if event["rate_limit_info"]["status"] == "rejected" => {
                self.resets = event["rate_limit_info"]["resetsAt"].as_i64().map(|at| Time(at.saturating_mul(1000)));
            }
            "system" if event["subtype"] == "api_retry" => {
                let (status, error) = (event["error_status"].as_u64(), text_of(&event["error"]));
                // It would try a bad key for three minutes. Its first retry may come with a renewed login.
                if status == Some(401) && event["attempt"].as_u64() >= Some(2) {
                    report.fail(Failure { said: format!("401 {error}"), status, hopeless: true, ..Failure::default() });
                } else {
                    report.say(&format!("retrying after an error: {error}"));
                }
            }
            "result" => self.result(event, report),
            _ => {}
        }
    }
}

fn blocks(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
