//! The gate inside an agent.
//!
//! Before each shell call the agent runs loopgate's own program, which reads its orders from a folder and needs no
//! store. A call that must wait is recorded in that folder and does not run. loopgate runs it itself once approved.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::adapter::{Session, text_of};
use super::{brief, preflight};
use crate::domain::call::{HeldCall, Phase};
use crate::domain::gate::{Places, Policy};
use crate::domain::spec::{AgentName, check_command};
use crate::hooks::logs::create_private;
use crate::hooks::mask::Secrets;
use crate::hooks::process::Launch;
use crate::hooks::{Call, Hooks};

/// Makes this program the gate. The number changes with the format of the orders.
pub const GATE_ARGUMENT: &str = "__gate1";
const ORDERS: &str = "orders.json";
const OUTBOX: &str = "out";
const HELD: &str = "out/held.json";

pub const WAITS: &str =
    "A call waits for a person's approval, so this one was not run. Stop now; you will be told the outcome.";

#[derive(Serialize, Deserialize)]
struct Orders {
    agent: AgentName,
    policy: Policy,
    /// A match waits for a person. Otherwise it is refused.
    may_hold: bool,
    read_only: bool,
    /// Variables whose values a held call must not spell out, since it is stored.
    secrets: Vec<String>,
    /// The id of a call that was held before, and what became of it.
    settled: Option<(String, String)>,
}

/// One process's gate. Its folder goes when it is dropped, and a gate without orders refuses everything.
pub struct Gate {
    folder: TempDir,
    program: PathBuf,
}

impl Gate {
    /// `resumed` is the session that goes on, and the fate of its held call.
    pub fn open(
        hooks: &Hooks,
        call: &Call,
        agent: AgentName,
        launch: &mut Launch,
        resumed: Option<(&Session, &str)>,
    ) -> io::Result<Gate> {
        let (spec, phase) = (&call.site.spec, call.request.phase);
        let scratch = hooks.logs().scratch(call.site.run);
        create_private(&scratch)?;
        let folder = tempfile::Builder::new().prefix("gate-").tempdir_in(scratch)?;
        let variable = |name| launch.env.get(OsStr::new(name)).map(PathBuf::from).filter(|path| path.is_absolute());
        let temp = ["/tmp", "/var/tmp"].map(PathBuf::from).into_iter().chain(variable("TMPDIR"));
        let places = Places {
            workspace: real(&launch.dir),
            users_folder: spec.workdir.as_deref().map(real),
            data: hooks.data.clone(),
            home: variable("HOME").as_deref().map(real),
            temp: temp.flat_map(|folder| [real(&folder), folder]).collect(),
        };
        let (rules, defaults) = (spec.gate.on.clone(), spec.gate.defaults);
        let orders = Orders {
            agent,
            policy: Policy { rules, defaults, may_ship: phase == Phase::Finish && call.approved, places },
            may_hold: phase == Phase::Act,
            secrets: preflight::secrets(spec, &launch.env).map(|(name, _)| name.into()).collect(),
            read_only: brief::read_only(phase),
            settled: resumed.and_then(|(session, fate)| Some((session.deferred.clone()?, fate.into()))),
        };
        fs::write(folder.path().join(ORDERS), serde_json::to_vec(&orders)?)?;
        fs::create_dir(folder.path().join(OUTBOX))?;

        // After an upgrade Linux marks the old file's path; the new file there is a gate too, or fails closed.
        let program = PathBuf::from(std::env::current_exe()?.to_string_lossy().trim_end_matches(" (deleted)"));
        launch.readable.extend([folder.path().into(), program.clone()]);
        launch.writable.push(folder.path().join(OUTBOX));
        Ok(Gate { folder, program })
    }

    /// A place for files that the agent may read for as long as it runs.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The shell command that asks the gate, given the call as JSON on its stdin or as its last argument.
    pub fn command(&self) -> String {
        format!("{} {GATE_ARGUMENT} {}", quoted(&self.program), quoted(self.folder()))
    }

    /// For a pre-tool hook. Agents run the call if their hook dies or exits with any code but 2.
    pub fn hook_command(&self) -> String {
        format!(
            "trap : HUP INT TERM; {} || {{ echo 'not run: the gate did not allow it' >&2; exit 2; }}",
            self.command()
        )
    }

    pub fn has_held(&self) -> bool {
        self.folder().join(HELD).is_file()
    }

    pub fn held(&self) -> Option<HeldCall> {
        serde_json::from_slice(&self.has_held().then(|| fs::read(self.folder().join(HELD)))?.ok()?).ok()
    }
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

pub fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

enum Verdict {
    Allow,
    /// The agent's own permissions decide.
    Abstain,
    Refuse(String),
    /// This call is the one that now waits.
    Hold,
    /// Another call waits, and nothing more runs until it is settled.
    Wait,
}

/// Answers one question from an agent, and exits.
pub fn run_gate() -> ! {
    let code = answer().unwrap_or_else(|error| {
        eprintln!("loopgate's gate failed: {error}");
        2
    });
    std::process::exit(code)
}

fn answer() -> io::Result<i32> {
    let mut arguments = std::env::args_os().skip(2);
    let folder = PathBuf::from(arguments.next().unwrap_or_default());
    let orders: Orders = serde_json::from_slice(&fs::read(folder.join(ORDERS))?)?;
    let asked: Value = match arguments.next_back() {
        Some(command) => json!({"tool_input": {"command": command.to_string_lossy()}}),
        None => serde_json::from_reader(io::stdin().lock())?,
    };
    let verdict = judge(&orders, &asked, &folder)?;
    let decision = |decision: &str, reason: &str| {
        let output =
            json!({"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason});
        json!({"hookSpecificOutput": output})
    };
    let stop = |mut answer: Value| {
        (answer["continue"], answer["stopReason"]) = (false.into(), WAITS.into());
        answer
    };
    let answer = match (orders.agent, verdict) {
        (AgentName::Claude, Verdict::Allow) => decision("allow", "an ordinary command"),
        (_, Verdict::Allow | Verdict::Abstain) => return Ok(0),
        // A subagent's call cannot be deferred.
        (AgentName::Claude, Verdict::Hold) if asked["agent_id"].is_null() => decision("defer", WAITS),
        (AgentName::Claude, Verdict::Wait) if asked["agent_id"].is_null() => decision("deny", WAITS),
        (AgentName::Claude, Verdict::Hold | Verdict::Wait) => stop(decision("deny", WAITS)),
        (AgentName::Claude | AgentName::Codex, Verdict::Refuse(why)) => decision("deny", &why),
        (AgentName::Codex, Verdict::Hold | Verdict::Wait) => {
            // A refusal would cost another request; loopgate ends the process well before this.
            std::thread::sleep(Duration::from_secs(20));
            decision("deny", WAITS)
        }
        (AgentName::Gemini, Verdict::Refuse(why)) => json!({"decision": "deny", "reason": why}),
        (AgentName::Gemini, Verdict::Hold | Verdict::Wait) => stop(json!({"decision": "deny", "reason": WAITS})),
        (AgentName::Opencode, verdict) => {
            eprintln!("{}", if let Verdict::Refuse(why) = &verdict { why } else { WAITS });
            return Ok(2);
        }
    };
    let mut stdout = io::stdout();
    writeln!(stdout, "{answer}").and_then(|()| stdout.flush()).map(|()| 0)
}

fn judge(orders: &Orders, asked: &Value, folder: &Path) -> io::Result<Verdict> {
    if let Some((_, fate)) = orders.settled.as_ref().filter(|(id, _)| asked["tool_use_id"] == **id) {
        return Ok(Verdict::Refuse(fate.clone()));
    }
    if folder.join(HELD).exists() {
        return Ok(Verdict::Wait);
    }
    let input = &asked["tool_input"];
    let command = input["command"].as_str().ok_or_else(|| io::Error::other("the call names no command"))?;
    let dir = real(&std::env::current_dir()?.join(text_of(&asked["cwd"])).join(text_of(&input["dir_path"])));
    let Some(reason) = orders.policy.hold_reason(command, &dir) else {
        return Ok(if orders.read_only { Verdict::Abstain } else { Verdict::Allow });
    };
    if !orders.may_hold {
        return Ok(Verdict::Refuse(format!("Not run: {reason}, which this task may not do.")));
    }
    if check_command(command).is_err() {
        return Ok(Verdict::Refuse(format!("Not run: {reason}. Send that part as a short command, for approval.")));
    }
    let spelled_out = |name: &&String| {
        let mut secret = Secrets::default();
        secret.add(name, &std::env::var(name).unwrap_or_default());
        secret.mask(command) != command
    };
    if let Some(name) = orders.secrets.iter().find(spelled_out) {
        return Ok(Verdict::Refuse(format!(
            "Not run: {reason}. For approval, write \"${name}\" instead of its value."
        )));
    }
    let mut record = NamedTempFile::new_in(folder.join(OUTBOX))?;
    record.write_all(&serde_json::to_vec(&HeldCall {
        command: command.into(),
        dir: Some(dir),
        reason,
        session: Value::Null,
    })?)?;
    // Of calls made side by side, one is held.
    match record.persist_noclobber(folder.join(HELD)) {
        Ok(_) => Ok(Verdict::Hold),
        Err(lost) if lost.error.kind() == io::ErrorKind::AlreadyExists => Ok(Verdict::Wait),
        Err(failed) => Err(failed.error),
    }
}
