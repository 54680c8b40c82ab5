//! Follows a running agent: reads its output, meters it, and says when it must be stopped.

use std::time::Instant;

use serde_json::Value;

use super::adapter::{Adapter, Session};
use super::gate::Gate;
use super::report::{Failure, Report};
use super::trouble::Trouble;
use crate::domain::call::{Allowance, HeldCall, KEPT_OUTPUT};
use crate::domain::spec::{AgentHook, AgentName, Prices};
use crate::domain::text;
use crate::domain::usage::Usage;
use crate::hooks::Call;
use crate::hooks::excerpt::Excerpt;
use crate::hooks::mask::Secrets;
use crate::hooks::process::{Exit, Stream};

pub const COST_IS_UP: &str = "cut: the cost budget is used up";
const TOKENS_ARE_UP: &str = "cut: the token budget is used up";

/// A longer line is a tool's output, which nothing here needs whole.
const LONGEST_LINE: usize = 32 << 20;

/// Which budget `spent` has reached, in words for people.
pub fn used_up(left: Allowance, spent: Usage) -> Option<&'static str> {
    let costs_too_much = left.cost_usd.zip(spent.priced_usd).is_some_and(|(left, spent)| spent >= left);
    if left.tokens.is_some_and(|left| spent.tokens >= left) {
        Some(TOKENS_ARE_UP)
    } else {
        costs_too_much.then_some(COST_IS_UP)
    }
}

/// Why loopgate stops the agent.
pub enum Stop {
    Held,
    Budget(&'static str),
    Hopeless,
}

pub struct Listener {
    name: AgentName,
    prices: Option<Prices>,
    adapter: Box<dyn Adapter>,
    gate: Gate,
    held_since: Option<Instant>,
    /// The line that each stream has begun.
    begun: [Vec<u8>; 2],
    stdout_bytes: u64,
    /// What it printed that is no event, by stream.
    plain: [Excerpt; 2],
    pub secrets: Secrets,
    pub report: Report,
    pub stop: Option<Stop>,
}

impl Listener {
    pub fn new(agent: &AgentHook, adapter: Box<dyn Adapter>, gate: Gate, secrets: Secrets) -> Listener {
        Listener {
            name: agent.name,
            prices: agent.prices,
            adapter,
            gate,
            held_since: None,
            begun: Default::default(),
            stdout_bytes: 0,
            plain: Default::default(),
            secrets,
            report: Report::default(),
            stop: None,
        }
    }

    pub fn hear(&mut self, stream: Stream, bytes: &[u8]) {
        if stream == Stream::Stdout {
            self.stdout_bytes += bytes.len() as u64;
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let begun = &mut self.begun[stream as usize];
            if begun.len() < LONGEST_LINE {
                begun.extend_from_slice(piece);
            }
            if piece.ends_with(b"\n") {
                self.end_line(stream);
            }
        }
    }

    fn end_line(&mut self, stream: Stream) {
        let line = std::mem::take(&mut self.begun[stream as usize]);
        let line = String::from_utf8_lossy(&line);
        match serde_json::from_str::<Value>(&line) {
            Ok(mut event) if stream == Stream::Stdout && event["type"].is_string() => {
                self.secrets.mask_value(&mut event);
                self.adapter.hear(&event, &mut self.report);
            }
            _ if self.adapter.is_noise(&line) => {}
            _ => {
                let line = self.secrets.mask(&line);
                self.plain[stream as usize].push(line.as_bytes());
                self.report.say(&text::clip(&line, 4000));
            }
        }
    }

    /// What is new for the log. It is masked again, as a message that came in pieces may have split a secret.
    pub fn take_lines(&mut self) -> String {
        self.secrets.mask(&self.report.take_lines()).into()
    }

    pub fn poll(&mut self) {
        self.adapter.poll(&mut self.report);
    }

    /// Takes in what is left once the agent is gone.
    pub fn finish(&mut self) {
        self.end_line(Stream::Stdout);
        self.end_line(Stream::Stderr);
        self.poll();
    }

    /// Meters what has been spent. Returns the words for the log if the agent must stop.
    pub fn check(&mut self, call: &Call) -> Option<String> {
        let usage = self.report.usage(self.prices);
        call.meter.send_if_modified(|spent| std::mem::replace(spent, usage) != usage);
        if self.held_since.is_none() && self.gate.has_held() {
            self.held_since = Some(Instant::now());
        }
        if self.stop.is_none() {
            self.stop = self.reason_to_stop(call, usage);
        }
        self.stop.as_ref().map(|stop| match stop {
            Stop::Held => "stopped at the gate".into(),
            Stop::Budget(why) => (*why).into(),
            Stop::Hopeless => "stopped: trying again would not help".into(),
        })
    }

    fn reason_to_stop(&self, call: &Call, usage: Usage) -> Option<Stop> {
        if let Some(since) = self.held_since {
            (since.elapsed() >= self.adapter.time_to_settle()).then_some(Stop::Held)
        } else if self.report.failure.as_ref().is_some_and(|failure| failure.hopeless) {
            Some(Stop::Hopeless)
        } else if self.report.ended {
            None
        } else {
            used_up(call.allowance, usage).map(Stop::Budget)
        }
    }

    /// What was spent, and a warning if that is only a guess because the output gave no count.
    pub fn account(&self, exit: &Exit, prompt: &str) -> (Usage, Option<String>) {
        let report = &self.report;
        if report.tokens.is_some() || *exit != Exit::Code(0) || report.failure.is_some() {
            return (report.usage(self.prices), None);
        }
        let warning = format!(
            "loopgate found no token counts in the output of {}, whose format may have changed: its tokens are \
             estimated from the length of the prompt and the output, which is too low, and its cost is unknown",
            self.name.as_str()
        );
        let tokens = (prompt.len() as u64 + self.stdout_bytes).div_ceil(4).max(1);
        (Usage { tokens, unpriced: true, ..Usage::default() }, Some(warning))
    }

    /// The call that waits for a person, without its session.
    pub fn held(&self) -> Option<HeldCall> {
        // One of the user's own hooks may have deferred it.
        let deferred = || {
            let (_, command) = self.report.deferred.clone().filter(|(_, command)| !command.is_empty())?;
            Some(HeldCall {
                command,
                dir: None,
                reason: "the agent put it off for approval".into(),
                session: Value::Null,
            })
        };
        self.gate.held().or_else(deferred)
    }

    pub fn session(&self) -> Option<Session> {
        let report = &self.report;
        Some(Session {
            id: report.session.clone()?,
            deferred: report.deferred.clone().map(|(id, _)| id),
            used: report.total_of_session,
        })
    }

    pub fn last_words(&self) -> String {
        match self.report.final_text.as_str() {
            "" => self.plain[Stream::Stdout as usize].text(),
            words => text::clip(&self.secrets.mask(words), KEPT_OUTPUT).into(),
        }
    }

    /// What went wrong, for an agent that exited with `code`.
    pub fn trouble(&self, code: i32) -> Option<Trouble> {
        let unreported = || {
            let printed = self.plain.each_ref().map(Excerpt::text).concat();
            Failure { said: text::tail(printed.trim(), 2000).into(), ..Failure::default() }
        };
        let mut failure = self.report.failure.clone().or_else(|| (code != 0).then(unreported))?;
        if self.name == AgentName::Gemini {
            failure.status = super::gemini::status_behind(code);
        }
        Some(Trouble::of(failure, jiff::Timestamp::now(), &jiff::tz::TimeZone::system()))
    }
}
