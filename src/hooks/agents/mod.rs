//! Agent hooks: runs a coding agent's command-line program, with the gate inside it.

mod adapter;
mod brief;
mod claude;
mod codex;
mod gate;
mod gemini;
mod listener;
mod opencode;
mod preflight;
#[cfg(any(test, fuzzing))]
pub mod replay;
mod report;
mod session_files;
mod trouble;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use self::adapter::{Job, Session};
use self::gate::Gate;
pub(super) use self::gate::{GATE_ARGUMENT, run_gate};
use self::listener::{Listener, Stop};
pub use self::preflight::credential_names;
pub(super) use self::preflight::preflight;
use self::trouble::Trouble;
use super::mask::Secrets;
use super::process::{Exit, Launch, Tree};
use super::{Call, Hooks};
use crate::domain::call::{CallEnd, HeldCall, KEPT_OUTPUT, Outcome, Phase, Reply};
use crate::domain::spec::{AgentHook, Hook};
use crate::domain::usage::Usage;
use crate::domain::{prompt, text};

/// How often the gate and the agent's session files are looked at.
const POLL: Duration = Duration::from_millis(100);

pub(super) async fn call(hooks: &Hooks, call: &Call<'_>, hook: &Hook, agent: &AgentHook) -> Outcome {
    // An agent that is held again after every request would otherwise never be cut.
    if let Some(why) = listener::used_up(call.allowance, Usage { priced_usd: Some(0.0), ..Usage::default() }) {
        return super::limits::cut(why).into();
    }
    let attempt = Attempt { hooks, call, hook, agent };
    let prompt = brief::prompt(call);
    let Some(continuation) = call.continuation else { return attempt.run(&prompt, None).await.0 };
    let fate = brief::fate(continuation);
    let mut resumable: Option<Session> = serde_json::from_value(continuation.call.session.clone()).ok();
    while let Some(session) = resumable {
        let (outcome, never_began) = attempt.run(&fate, Some(&session)).await;
        if !never_began {
            return outcome;
        }
        // An earlier try, ended by a crash or a usage limit, may have used up the deferral but left the session.
        resumable = session.deferred.is_some().then_some(Session { deferred: None, ..session });
    }
    attempt.run(&brief::afresh(&prompt, &fate), None).await.0
}

/// The name under which the prompt of a phase is kept. The phases of one step share a log.
pub fn prompt_name(log: &str, phase: Phase) -> String {
    if phase == Phase::Act { log.into() } else { format!("{log}.{}", phase.as_str()) }
}

/// One process of the agent.
struct Attempt<'a> {
    hooks: &'a Hooks,
    call: &'a Call<'a>,
    hook: &'a Hook,
    agent: &'a AgentHook,
}

impl Attempt<'_> {
    /// Also says whether the agent failed before it did anything, as when the session to resume is gone.
    async fn run(&self, words: &str, resumed: Option<&Session>) -> (Outcome, bool) {
        let (launch, listener) = match self.prepare(words, resumed) {
            Ok(prepared) => prepared,
            Err(message) => return (CallEnd::Blocked { message }.into(), false),
        };
        let stop = self.call.cancel.child_token();
        let call = Call { cancel: &stop, prompt: None, ..*self.call };
        let mut tree = match Tree::open(self.hooks, &call).await {
            Ok(tree) => tree,
            Err(end) => return (end.into(), false),
        };
        // Masking the raw output could break its JSON, as when a secret is a number. The listener masks what it reads.
        tree.secrets = Secrets::default();
        if resumed.is_none() {
            let (name, prompt) = (prompt_name(call.log, call.request.phase), listener.secrets.mask(words).into());
            tree.log.note_failure(self.hooks.logs().keep_prompt(call.site.run, &name, prompt).await.err());
        }

        let listener = Mutex::new(listener);
        let running = tree.run(self.hook, launch, |stream, bytes, log| {
            let mut listener = listener.lock();
            listener.hear(stream, bytes);
            log.write(listener.take_lines().as_bytes());
            listener.check(self.call).map_or(ControlFlow::Continue(()), ControlFlow::Break)
        });
        let watching = async {
            loop {
                tokio::time::sleep(POLL).await;
                let mut listener = listener.lock();
                listener.poll();
                if listener.stop.is_none() && listener.check(self.call).is_some() {
                    stop.cancel();
                }
            }
        };
        let exit = tokio::select! {
            finished = running => finished.exit,
            never = watching => never,
        };

        let mut listener = listener.into_inner();
        listener.finish();
        let (usage, misread) = listener.account(&exit, words);
        self.call.meter.send_replace(usage);
        let end = self.ending(&listener, &exit);
        match &end {
            CallEnd::Held(HeldCall { command, reason, .. }) => {
                listener.report.say(&format!("--- `{}` waits for a person: {reason}", text::one_line(command, 200)));
            }
            CallEnd::Cut { why, .. } if exit == Exit::Interrupted => listener.report.say(&format!("--- {why}")),
            _ => {}
        }
        tree.log.write(listener.take_lines().as_bytes());
        let never_began = matches!(end, CallEnd::Replied(_) | CallEnd::Failed { .. })
            && !listener.report.began()
            && (exit != Exit::Code(0) || listener.report.failure.is_some() || listener.report.ended);
        let mut warnings = tree.close().await;
        warnings.extend(misread);
        (Outcome { usage, tokens: listener.report.tokens, warnings, ..end.into() }, never_began)
    }

    fn prepare(&self, words: &str, resumed: Option<&Session>) -> Result<(Launch, Listener), String> {
        let name = self.agent.name;
        let mut launch = Launch::new(self.hooks, self.call, name.as_str());
        launch.program = preflight::locate(name, &launch.env)?;
        launch.readable.extend(preflight::installation(&launch.program));
        launch.stdin = words.into();
        let unprepared =
            |error| format!("cannot set up the gate for {}, so it was not started: {error}", name.as_str());
        let gate =
            Gate::open(self.hooks, self.call, name, &mut launch, resumed.zip(Some(words))).map_err(unprepared)?;
        let job = Job {
            agent: self.agent,
            read_only: brief::read_only(self.call.request.phase),
            sandboxed: self.call.site.spec.sandbox_writable().is_some(),
            resumed,
            gate: &gate,
            // A program that gives up on its gate runs the command, so it must not give up before loopgate does.
            gate_timeout: (self.hook.time_limit() + Duration::from_secs(60)).min(Duration::from_secs(2_000_000)),
            cost_left: self.call.allowance.cost_usd,
            scratch: self.hooks.logs().scratch(self.call.site.run),
        };
        let adapter = adapter::start(&job, &mut launch).map_err(unprepared)?;
        let mut secrets = Secrets::default();
        preflight::secrets(&self.call.site.spec, &launch.env).for_each(|(name, value)| secrets.add(name, value));
        let mut listener = Listener::new(self.agent, adapter, gate, secrets);
        if resumed.is_some() {
            listener.report.say("--- resuming the conversation, with the outcome of its call");
        }
        Ok((launch, listener))
    }

    fn ending(&self, listener: &Listener, exit: &Exit) -> CallEnd {
        let (name, Listener { report, secrets, .. }) = (self.agent.name.as_str(), listener);
        if let Some(held) = listener.held().filter(|_| !self.call.cancel.is_cancelled()) {
            if secrets.mask(&held.command) != held.command {
                let error = format!("{name} asked to run a command that spells out a secret, so it was not run");
                return CallEnd::Failed { error, known: true };
            }
            let session = serde_json::to_value(listener.session()).unwrap_or_default();
            return CallEnd::Held(HeldCall { session, ..held });
        }
        let cut = |why: &str| CallEnd::Cut { why: why.into(), output: listener.last_words() };
        let code = match (exit, &listener.stop) {
            (Exit::Code(code), _) => *code,
            (Exit::NotStarted(error), _) => return CallEnd::Failed { error: error.clone(), known: true },
            (Exit::Interrupted, _) if self.call.cancel.is_cancelled() => return CallEnd::Interrupted,
            // Its last request crossed the budget, and it got to its end all the same.
            (_, Some(Stop::Budget(_))) if report.ended && report.failure.is_none() => 0,
            (_, Some(Stop::Budget(why))) => return cut(why),
            (_, Some(Stop::Hopeless)) => 1,
            (Exit::Cut(why), _) => return cut(why),
            (Exit::Signal(signal), _) if !self.call.approved => 128 + signal,
            (Exit::Signal(_) | Exit::Lost | Exit::Interrupted, _) => {
                return CallEnd::Failed { error: format!("{name} was killed"), known: false };
            }
        };
        let error = match listener.trouble(code) {
            None => None,
            Some(Trouble::Limit { until, said }) => {
                return CallEnd::Limited { until, message: format!("{name} reached a usage limit: {said}") };
            }
            Some(Trouble::Login(said)) => {
                let advice = preflight::login_advice(self.agent.name, self.call.site.inherit_env);
                return CallEnd::Blocked { message: format!("{name} cannot log in: {said}\n{advice}") };
            }
            Some(Trouble::Billing(said)) => {
                return CallEnd::Blocked { message: format!("{name} has a billing problem: {said}") };
            }
            Some(Trouble::Budget) => return cut(listener::COST_IS_UP),
            Some(Trouble::Other(said)) => Some(said),
        };
        let failed = |error| CallEnd::Failed { error, known: true };
        match (self.call.request.phase, error) {
            (Phase::Act, error) => CallEnd::Replied(Arc::new(act_reply(code, error, &listener.last_words()))),
            (_, Some(said)) => failed(format!("{name} failed (exit code {code}): {said}")),
            (phase, None) => match brief::reply(&report.final_text, phase, secrets) {
                Ok(reply) => CallEnd::Replied(Arc::new(reply)),
                Err(why) => {
                    let said = text::one_line(text::tail(&listener.last_words(), 300), 300);
                    failed(format!(
                        "{name} did not end with the JSON reply that {} needs ({why}): {said}",
                        phase.as_str()
                    ))
                }
            },
        }
    }
}

fn act_reply(code: i32, error: Option<String>, last_words: &str) -> Reply {
    let output = text::clip(error.as_deref().unwrap_or(last_words), KEPT_OUTPUT);
    Reply {
        observation: Some(json!({"exit_code": code, "output": output}).into()),
        failed: Some(error.is_some()),
        escalate: prompt::stuck_reason(last_words),
        ..Reply::default()
    }
}
