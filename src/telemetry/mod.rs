//! Logs, metrics and traces. They are drawn from what has been committed and from hook calls, and
//! hold names and numbers only: never a goal, a command, an action or a hook's output.

pub mod logs;
pub mod metrics;
pub mod traces;

use std::sync::Arc;
use std::time::Instant;

use self::metrics::METRICS;
use self::traces::{HookSpan, RunTrace};
use crate::domain::call::{CallEnd, Outcome, Request};
use crate::domain::event::{Answered, End, Entry, Event};
use crate::domain::run::{Origin, Run};
use crate::domain::spec::{Hook, HookKind};

/// The events of one commit of one run.
#[derive(Debug)]
pub struct Happenings {
    origin: Arc<Origin>,
    trace: Option<RunTrace>,
    entries: Vec<Entry>,
}

impl Happenings {
    pub fn of(run: &Run, entries: Vec<Entry>) -> Happenings {
        Happenings { origin: run.origin.clone(), trace: RunTrace::of(run), entries }
    }

    /// Call it once they are committed.
    pub fn report(&self) {
        for entry in &self.entries {
            // An episode's beginning, decisions and end are told by its outer run.
            if self.origin.episode.is_none() || matches!(entry.event, Event::Step(_)) {
                METRICS.count(&entry.event);
                log(&self.origin.id, &entry.event);
            }
            self.trace.iter().for_each(|trace| trace.record(entry));
        }
    }
}

fn log(run: &str, event: &Event) {
    match event {
        Event::Begin(begin) => tracing::info!(run, by = begin.by, "run created"),
        Event::Release(release) if release.crashed => tracing::warn!(run, "run recovered from a process that died"),
        Event::Step(step) => {
            tracing::debug!(run, iteration = step.iteration, failed = step.failed, goal_met = step.goal_met, "step");
        }
        Event::Gate(decision) => {
            tracing::info!(run, key = decision.key, kind = decision.kind.as_str(), "decision opened")
        }
        Event::Answer(Answered { key, answer, by }) => {
            tracing::info!(run, key, decision = answer.decision.as_str(), by, "decision answered");
        }
        Event::GateStatus(change) => {
            tracing::info!(run, key = change.key, status = change.status.as_str(), "decision moved on")
        }
        Event::Request(request) => {
            tracing::info!(run, intent = request.intent.as_str(), by = request.by, "halt requested")
        }
        Event::Resume(resume) => tracing::info!(run, by = resume.by, "run resumed"),
        Event::End(End { ending, iterations, tokens_used, cost_usd }) => {
            let (status, stop) = (ending.status.as_str(), ending.stop.as_deref());
            tracing::info!(run, status, stop, iterations, tokens_used, cost_usd, "run ended");
        }
        _ => {}
    }
}

/// A call of a hook, while it runs.
pub struct Calling<'a> {
    request: &'a Request,
    hook: &'a Hook,
    started: Instant,
    span: Option<HookSpan<'a>>,
}

impl<'a> Calling<'a> {
    pub fn begin(trace: Option<&'a RunTrace>, request: &'a Request, hook: &'a Hook) -> Calling<'a> {
        Calling { request, hook, started: Instant::now(), span: trace.map(HookSpan::begin) }
    }

    /// The W3C header that makes the hook's own spans children of this call.
    pub fn traceparent(&self) -> Option<&str> {
        self.span.as_ref().map(|span| span.traceparent.as_str())
    }

    pub fn end(self, outcome: &Outcome) {
        METRICS.spend(outcome.usage);
        // Canned replies take no time worth a histogram's lock.
        if !matches!(self.hook.kind, HookKind::Replies(_)) {
            METRICS.time_hook(self.request.phase, form(self.hook), trouble(&outcome.end), self.started.elapsed());
        }
        self.span.into_iter().for_each(|span| span.end(self.request, self.hook, outcome));
    }
}

fn form(hook: &Hook) -> &'static str {
    match hook.kind {
        HookKind::Shell(_) => "shell",
        HookKind::Http(_) => "http",
        HookKind::Worker(_) => "worker",
        HookKind::Agent(_) => "agent",
        HookKind::Replies(_) => "replies",
    }
}

/// What went wrong with a call. A check that does not pass has worked as it should.
fn trouble(end: &CallEnd) -> Option<&'static str> {
    match end {
        CallEnd::Replied(reply) => (reply.failed == Some(true)).then_some("failed"),
        CallEnd::Held(_) => None,
        CallEnd::Cut { .. } => Some("cut"),
        CallEnd::Failed { .. } => Some("error"),
        CallEnd::Limited { .. } => Some("limited"),
        CallEnd::Blocked { .. } => Some("blocked"),
        CallEnd::Interrupted => Some("interrupted"),
    }
}
