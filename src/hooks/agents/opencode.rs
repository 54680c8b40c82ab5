//! opencode. The gate is its shell: a script that asks first, and only then becomes the real shell.

use std::ffi::OsStr;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use serde_json::{Value, json};

use super::adapter::{Adapter, Job, overlay, own_folder, text_of};
use super::gate::{WAITS, quoted};
use super::report::{Failure, Report, Tokens};
use crate::domain::time::Time;
use crate::hooks::environment::find_program;
use crate::hooks::process::Launch;

/// Settings in this variable outrank the repository's.
const SETTINGS: &str = "OPENCODE_CONFIG_CONTENT";

#[derive(Default)]
pub struct Opencode {
    /// A tool's output has shown the gate's refusal, and the usage of its step has come since.
    stopped_at_gate: bool,
    step_counted: bool,
    errors_since_tool: u32,
    unpriced: bool,
}

impl Opencode {
    pub fn start(job: &Job, launch: &mut Launch) -> io::Result<Opencode> {
        let path = launch.env.get(OsStr::new("PATH")).map(AsRef::as_ref);
        let real_shell = find_program("bash", path).unwrap_or_else(|| "/bin/sh".into());
        let shell = job.gate.folder().join(real_shell.file_name().unwrap_or_default());
        let script = format!(
            "#!/bin/sh\n{} \"$@\" </dev/null || exit 126\nexec {} \"$@\"\n",
            job.gate.command(),
            quoted(&real_shell)
        );
        OpenOptions::new().write(true).create_new(true).mode(0o700).open(&shell)?.write_all(script.as_bytes())?;
        // opencode takes the system's shell in place of one that it cannot run.
        rustix::fs::access(&shell, rustix::fs::Access::EXEC_OK)?;

        let mut settings = match launch.env.get(OsStr::new(SETTINGS)).filter(|text| !text.is_empty()) {
            Some(text) => serde_json::from_slice(text.as_encoded_bytes())
                .map_err(|error| io::Error::other(format!("{SETTINGS} is not JSON: {error}")))?,
            None => json!({}),
        };
        // It reports nothing of what its subagents spend.
        let mut permission = json!({"task": "deny"});
        if job.read_only {
            overlay(&mut permission, json!({"edit": "deny", "bash": "deny"}));
        }
        let gated = json!({"shell": shell, "permission": permission, "experimental": {"continue_loop_on_deny": true}});
        overlay(&mut settings, gated);
        launch.env.insert(SETTINGS.into(), settings.to_string().into());

        let mut own = vec!["run", "--format", "json"];
        own.extend(job.resumed.iter().flat_map(|session| ["--session", &session.id]));
        // Without a title it asks the model for one, and does not report that request.
        launch.args = job.arguments(&own, &[("--title", "loopgate")]);
        for (variable, usual) in
            [("XDG_DATA_HOME", ".local/share"), ("XDG_STATE_HOME", ".local/state"), ("XDG_CACHE_HOME", ".cache")]
        {
            job.admit(launch, own_folder(launch, variable, usual).join("opencode"), &[])?;
        }
        let settings = ["opencode.json", "opencode.jsonc", "config.json", "AGENTS.md", "plugin", "plugins"];
        job.admit(launch, own_folder(launch, "XDG_CONFIG_HOME", ".config").join("opencode"), &settings)?;
        Ok(Opencode::default())
    }

    fn step_finished(&mut self, step: &Value, report: &mut Report) {
        self.step_counted = self.stopped_at_gate;
        report.failure.take_if(|failure| !failure.hopeless);
        report.ended = step["reason"] == "stop";
        let Some(mut tokens) = Tokens::read(&step["tokens"], ["/input", "/cache/read", "/cache/write", "/output"])
        else {
            return;
        };
        tokens.output = tokens.output.saturating_add(step["tokens"]["reasoning"].as_u64().unwrap_or(0));
        report.tokens = Some(report.tokens.into_iter().chain([tokens]).sum());
        self.unpriced |= !step["cost"].is_number();
        report.cost_usd =
            step["cost"].as_f64().filter(|_| !self.unpriced).map(|usd| usd + report.cost_usd.unwrap_or(0.0));
    }

    fn error(&mut self, error: &Value, report: &mut Report) {
        let data = &error["data"];
        let wait = text_of(&data["responseHeaders"]["retry-after"]).parse().map(Duration::from_secs);
        self.errors_since_tool += 1;
        report.fail(Failure {
            said: data["message"].as_str().unwrap_or(text_of(&error["name"])).into(),
            status: if error["name"] == "ProviderAuthError" { Some(401) } else { data["statusCode"].as_u64() },
            resets: wait.ok().map(|wait| Time::from(jiff::Timestamp::now()) + wait),
            // When a prompt is too long it compacts and tries again without end.
            hopeless: self.errors_since_tool >= 5,
            over_budget: false,
        });
    }
}

impl Adapter for Opencode {
    fn hear(&mut self, event: &Value, report: &mut Report) {
        report.set_session(&event["sessionID"]);
        let part = &event["part"];
        match text_of(&event["type"]) {
            "step_start" => report.ended = false,
            "text" if part["synthetic"] != true => report.message(text_of(&part["text"])),
            "tool_use" => {
                let state = &part["state"];
                self.errors_since_tool = 0;
                self.stopped_at_gate |= text_of(&state["output"]).starts_with(WAITS);
                report.tool_call(text_of(&part["tool"]), &state["input"]);
                report.tool_output(state["output"].as_str().unwrap_or(text_of(&state["error"])));
            }
            "step_finish" => self.step_finished(part, report),
            "error" => self.error(&event["error"], report),
            _ => {}
        }
    }

    /// A step's usage comes once its tools have ended, and the next request right after.
    fn time_to_settle(&self) -> Duration {
        Duration::from_secs(if self.step_counted { 0 } else { 10 })
    }
}
