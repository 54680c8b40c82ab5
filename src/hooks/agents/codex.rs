//! Codex. The gate is a `PreToolUse` hook, and Codex's own sandbox lies beneath it.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use super::adapter::{Adapter, Job, own_folder, text_of};
use super::report::{Failure, Report, Tokens};
use super::session_files::{SessionFiles, below, name_holds};
use crate::hooks::process::Launch;

#[derive(Default)]
pub struct Codex {
    sessions: PathBuf,
    files: SessionFiles,
    own_file: Option<PathBuf>,
    /// Empty folders that its sandbox makes in the workspace, and leaves there when it is cut.
    mount_points: Vec<PathBuf>,
    /// The thread's totals, which run on after a resume: now, and before this process.
    total: Option<Tokens>,
    before: Tokens,
    /// The requests of subagents, which are threads of their own.
    delegated: HashMap<String, Tokens>,
}

impl Codex {
    pub fn start(job: &Job, launch: &mut Launch) -> io::Result<Codex> {
        let (command, timeout) = (toml::Value::from(job.gate.hook_command()), job.gate_timeout.as_secs());
        let hook = format!(
            r#"hooks.PreToolUse=[{{matcher="Bash",hooks=[{{type="command",command={command},timeout={timeout}}}]}}]"#
        );
        // The command line outranks every file. Without the last flag Codex skips the hook and says nothing.
        let gated = ["--enable", "hooks", "-c", &hook, "--dangerously-bypass-hook-trust"];
        let own =
            [&["exec", "--json", "--skip-git-repo-check", "-c", r#"approval_policy="never""#], &gated[..]].concat();
        let sandbox = "--sandbox -s --approve-for-me --yolo --dangerously-bypass-approvals-and-sandbox";
        let mode = match (job.read_only, job.sandboxed) {
            (true, _) => "read-only",
            // Its own sandbox cannot start inside loopgate's, which then does that job.
            (false, true) => "danger-full-access",
            (false, false) => "workspace-write",
        };
        launch.args = job.arguments(&own, &[(sandbox, mode)]);
        launch.args.extend(job.resumed.iter().flat_map(|session| ["resume", &session.id]).chain(["-"]).map(Into::into));

        let home = own_folder(launch, "CODEX_HOME", ".codex");
        job.admit(launch, home.clone(), &["config.toml", "hooks.json", "AGENTS.md", "rules"])?;
        let guarded = [".git", ".codex", ".agents", ".aws"].map(|name| launch.dir.join(name));
        Ok(Codex {
            sessions: home.join("sessions"),
            files: SessionFiles::starting_now(),
            own_file: None,
            mount_points: guarded.into_iter().filter(|path| !path.exists()).collect(),
            total: None,
            before: job.resumed.map(|session| session.used).unwrap_or_default(),
            delegated: HashMap::new(),
        })
    }

    fn count(&mut self, total: Option<Tokens>, report: &mut Report) {
        self.total = self.total.into_iter().chain(total).reduce(|a, b| a.zip(b, u64::max));
        let own = self.total.map(|total| total.zip(self.before, u64::saturating_sub));
        report.tokens = own.map(|own| self.delegated.values().copied().chain([own]).sum());
        report.total_of_session = self.total.unwrap_or(self.before);
    }
}

impl Drop for Codex {
    fn drop(&mut self) {
        self.mount_points.iter().for_each(|folder| _ = std::fs::remove_dir(folder));
    }
}

fn tokens(usage: &Value) -> Option<Tokens> {
    let names = ["/input_tokens", "/cached_input_tokens", "/cache_write_input_tokens", "/output_tokens"];
    Tokens::read(usage, names).map(Tokens::with_cache_apart)
}

impl Adapter for Codex {
    fn hear(&mut self, event: &Value, report: &mut Report) {
        let item = &event["item"];
        match (text_of(&event["type"]), text_of(&item["type"])) {
            ("thread.started", _) => report.set_session(&event["thread_id"]),
            ("item.started", "command_execution") => report.tool_call("shell", item),
            ("item.started", "mcp_tool_call") => report.tool_call(text_of(&item["tool"]), &item["arguments"]),
            ("item.completed", "command_execution") => report.tool_output(text_of(&item["aggregated_output"])),
            ("item.completed", "web_search") => report.tool_call("search", item),
            ("item.completed", "file_change") => {
                for change in item["changes"].as_array().into_iter().flatten() {
                    report.tool_call(text_of(&change["kind"]), &json!({"path": change["path"]}));
                }
            }
            ("item.completed", "agent_message") => report.message(text_of(&item["text"])),
            // These are warnings and retries. Only `turn.failed` is a failure.
            ("item.completed", "error") if !text_of(&item["message"]).contains("bypass-hook-trust") => {
                report.say(text_of(&item["message"]));
            }
            ("error", _) if text_of(&event["message"]).starts_with("Reconnecting") => {
                report.say(text_of(&event["message"]))
            }
            ("turn.completed", _) => {
                self.count(tokens(&event["usage"]), report);
                report.ended = true;
            }
            ("turn.failed", _) => {
                report.fail(Failure { said: text_of(&event["error"]["message"]).into(), ..Failure::default() });
                report.ended = true;
            }
            _ => {}
        }
    }

    /// Session files lie in a folder for each day: `sessions/2027/01/02/rollout-…-THREAD.jsonl`.
    fn poll(&mut self, report: &mut Report) {
        let Some(thread) = report.session.clone() else { return };
        if self.own_file.is_none() {
            self.own_file = below(&self.sessions, 3).find(|file| name_holds(file, &thread));
        }
        let Some(own_file) = self.own_file.clone() else { return };
        let today = below(&self.sessions, 2).next();
        for file in today.iter().flat_map(|today| below(today, 0)) {
            if file != own_file && self.files.changed_since_start(&file) {
                for record in self.files.read_on(&file) {
                    let request = &record["payload"];
                    if request["session_id"] == *thread && self.files.is_new(&record) {
                        let id = text_of(&request["response_id"]).to_owned();
                        self.delegated.extend(tokens(&request["usage"]).map(|tokens| (id, tokens)));
                    }
                }
            }
        }
        for record in self.files.read_on(&own_file) {
            let payload = &record["payload"];
            let total =
                tokens(&payload["thread_token_usage"]).or_else(|| tokens(&payload["info"]["total_token_usage"]));
            match total {
                Some(total) if !self.files.is_new(&record) => self.before = self.before.zip(total, u64::max),
                total => self.count(total, report),
            }
        }
        self.count(None, report);
    }

    /// The gate keeps it waiting; this is for the rest of the response to reach the session file.
    fn time_to_settle(&self) -> Duration {
        Duration::from_millis(300)
    }
}
