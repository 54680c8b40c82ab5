//! Gemini CLI. The gate is a `BeforeTool` hook.
//!
//! It takes hooks only from settings files, so it gets a home of its own: the user's settings with the hook added,
//! and links to the rest of their files, their login among them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Value, json};

use super::adapter::{Adapter, Job, overlay, own_folder, text_of};
use super::report::{Failure, Report, Tokens};
use super::session_files::{SessionFiles, below, name_holds};
use crate::domain::checks::pattern;
use crate::hooks::logs::create_private;
use crate::hooks::process::Launch;

/// Without its list of trusted folders it ignores a repository's settings, which could switch hooks off.
const NOT_LINKED: [&str; 5] = ["settings.json", "trustedFolders.json", "projects.json", "tmp", "history"];

const SYSTEM_SETTINGS: &str = if cfg!(target_os = "macos") {
    "/Library/Application Support/GeminiCli/settings.json"
} else {
    "/etc/gemini-cli/settings.json"
};

#[derive(Default)]
pub struct Gemini {
    sessions: PathBuf,
    files: SessionFiles,
    /// By message, as the session file repeats each one.
    requests: HashMap<String, Tokens>,
    /// The pieces of the message that is being streamed, and how much of it is in the log.
    speech: String,
    logged: usize,
}

impl Gemini {
    pub fn start(job: &Job, launch: &mut Launch) -> io::Result<Gemini> {
        let system =
            launch.env.get(OsStr::new("GEMINI_CLI_SYSTEM_SETTINGS_PATH")).map_or(SYSTEM_SETTINGS.as_ref(), Path::new);
        let enforced = read_settings(system)?;
        if enforced["hooksConfig"]["enabled"] == false || enforced["security"]["folderTrust"]["enabled"] == false {
            return Err(io::Error::other(format!("{} switches hooks or folder trust off", system.display())));
        }
        let users_home = own_folder(launch, "GEMINI_CLI_HOME", "");
        let (home, sessions) = (job.gate.folder().join("home"), job.scratch.join("gemini-sessions"));
        let (users, own) = (users_home.join(".gemini"), home.join(".gemini"));
        create_private(&own)?;
        create_private(&sessions)?;
        symlink(&sessions, own.join("tmp"))?;
        for entry in below(&users, 0) {
            if let Some(name) = entry.file_name().filter(|name| !NOT_LINKED.iter().any(|kept| name == kept)) {
                symlink(&entry, own.join(name))?;
            }
        }
        for name in [".env", ".agents"] {
            symlink(users_home.join(name), home.join(name))?;
        }
        let hook = json!({"type": "command", "command": job.gate.hook_command(), "timeout": job.gate_timeout.as_secs() * 1000});
        let mut settings = read_settings(&users.join("settings.json"))?;
        let gated = json!({
            "hooks": {"BeforeTool": [{"matcher": "run_shell_command", "hooks": [hook]}]},
            "hooksConfig": {"enabled": true},
            "security": {"folderTrust": {"enabled": true}},
        });
        overlay(&mut settings, gated);
        fs::write(own.join("settings.json"), settings.to_string())?;

        let mut arguments = vec!["--output-format", "stream-json", "--skip-trust"];
        arguments.extend(job.resumed.iter().flat_map(|session| ["--resume", &session.id]));
        let mode = if job.read_only { "default" } else { "yolo" };
        launch.args = job.arguments(&arguments, &[("--approval-mode --yolo -y", mode)]);
        for trusting in ["GEMINI_CLI_TRUST_WORKSPACE", "GEMINI_CLI_TRUSTED_FOLDERS_PATH", "GEMINI_CLI_IDE_SERVER_PORT"]
        {
            launch.env.remove(OsStr::new(trusting));
        }
        launch.env.insert("GEMINI_CLI_HOME".into(), home.clone().into());
        launch.writable.extend([home, sessions.clone(), users.join("oauth_creds.json")]);
        launch.readable.push(users);
        Ok(Gemini {
            sessions,
            files: SessionFiles::starting_now(),
            requests: HashMap::new(),
            speech: String::new(),
            logged: 0,
        })
    }

    /// Logs the whole lines of the message so far, or all of it once it has ended.
    fn speak(&mut self, ended: bool, report: &mut Report) {
        let unlogged = &self.speech[self.logged..];
        let length = if ended { unlogged.len() } else { unlogged.rfind('\n').map_or(0, |at| at + 1) };
        report.say(&unlogged[..length]);
        self.logged += length;
        if ended && !self.speech.is_empty() {
            (report.final_text, self.logged) = (std::mem::take(&mut self.speech), 0);
        }
    }
}

/// Settings are JSON with comments. A missing file has none.
fn read_settings(file: &Path) -> io::Result<Value> {
    let unreadable =
        |error: &dyn std::fmt::Display| io::Error::other(format!("cannot read {}: {error}", file.display()));
    let text = match fs::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(json!({})),
        read => read.map_err(|error| unreadable(&error))?,
    };
    let without_comments = pattern!(r#"("(?:\\.|[^"\\])*")|//.*|(?s:/\*.*?\*/)"#).replace_all(&text, "$1");
    serde_json::from_str(&without_comments).map_err(|error| unreadable(&error))
}

/// It exits with the HTTP status modulo 256, and with 41 when it has no login.
pub fn status_behind(exit_code: i32) -> Option<u64> {
    match exit_code {
        41 | 145 => Some(401),
        146 => Some(402),
        147 => Some(403),
        173 => Some(429),
        _ => None,
    }
}

/// Its own output count leaves out thinking, so the last pointer names the total.
fn tokens(counts: &Value, [input, cached, total]: [&str; 3]) -> Option<Tokens> {
    let read = Tokens::read(counts, [input, cached, "/cache_write", total])?;
    Some(Tokens { output: read.output.saturating_sub(read.input), ..read }.with_cache_apart())
}

impl Adapter for Gemini {
    fn hear(&mut self, event: &Value, report: &mut Report) {
        let kind = text_of(&event["type"]);
        let speaks = kind == "message" && event["role"] == "assistant";
        if speaks {
            self.speech.push_str(text_of(&event["content"]));
        }
        self.speak(!speaks, report);
        match kind {
            "init" => report.set_session(&event["session_id"]),
            "tool_use" => report.tool_call(text_of(&event["tool_name"]), &event["parameters"]),
            "tool_result" => report.tool_output(text_of(&event["output"])),
            "error" => report.say(text_of(&event["message"])),
            "result" => {
                report.tokens =
                    tokens(&event["stats"], ["/input_tokens", "/cached", "/total_tokens"]).or(report.tokens);
                report.ended = true;
                if event["status"] != "success" {
                    report.fail(Failure { said: text_of(&event["error"]["message"]).into(), ..Failure::default() });
                }
            }
            _ => {}
        }
    }

    fn is_noise(&self, line: &str) -> bool {
        pattern!(r"^(YOLO mode|\[STARTUP\]|Ripgrep is not|Warning: \S+ ?color|Error executing tool|    at )")
            .is_match(line)
    }

    /// A session's file is named for the start of its id, and its subagents' files lie in a folder named for it.
    fn poll(&mut self, report: &mut Report) {
        let Some(id) = report.session.as_deref() else { return };
        let ours = below(&self.sessions, 2).filter(|entry| name_holds(entry, id.get(..8).unwrap_or(id)));
        for file in ours.flat_map(|entry| below(&entry, 0).chain([entry])) {
            for record in self.files.read_on(&file) {
                let counts =
                    tokens(&record["tokens"], ["/input", "/cached", "/total"]).filter(|_| self.files.is_new(&record));
                self.requests.extend(counts.map(|counts| (text_of(&record["id"]).into(), counts)));
            }
        }
        if !self.requests.is_empty() {
            let recorded = self.requests.values().copied().sum();
            report.tokens = Some(report.tokens.unwrap_or_default().zip(recorded, u64::max));
        }
    }
}
