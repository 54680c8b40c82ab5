//! Taking in what came of a call or of work on the files.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Ending, Landing, LayerDone, Run, Stage, Status};
use crate::domain::call::{CallEnd, CallFate, HeldCall, Outcome, Reply, limit_lifts_at};
use crate::domain::decision::{DecisionKind, DecisionStatus};
use crate::domain::event::Event;
use crate::domain::files::{ActChange, Audit, Place, Sealed};
use crate::domain::reflexion::Signal;
use crate::domain::text;
use crate::domain::time::Time;
use crate::domain::usage::Usage;

/// After this many usage limits in a row a person is asked, so that no run waits for ever.
const MAX_LIMIT_WAITS: u32 = 24;

/// The result of a [`Next`](super::Next).
#[derive(Debug, Clone)]
pub enum Done {
    Called(Outcome),
    /// Verify ran with the original checks. The checkpoint is of the files once the act's were back.
    Rechecked(Outcome, String),
    Prepared(Place, Vec<String>),
    Checkpoint(String),
    Acted(Arc<ActChange>),
    Audited(Arc<Audit>),
    PutBack,
    Sealed(Arc<Sealed>),
    Landed(Landing),
    Layer(LayerDone),
    /// With the reason, if the lessons page could not be written.
    Noted(Option<String>),
    Slept,
    FilesFailed(String),
    /// Work on the files was interrupted, and is still to be done.
    Abandoned,
}

impl Run {
    pub fn absorb(&mut self, done: Done, now: Time) {
        match done {
            Done::Called(outcome) => self.called(outcome, now),
            Done::Rechecked(outcome, tree) => {
                if let Some(audit) = &mut self.work_mut().audit {
                    Arc::make_mut(audit).tree = tree;
                }
                self.called(outcome, now);
            }
            Done::Prepared(place, warnings) => {
                self.record(Event::Workspace(place), now);
                warnings.into_iter().for_each(|warning| self.warn(warning, now));
            }
            Done::Checkpoint(tree) if matches!(self.state.work.stage, Stage::Act | Stage::Measure) => {
                // Saved, so that the step's diff also holds what an interrupted act did.
                self.work_mut().before = Some(tree);
                self.save_work(now);
            }
            Done::Checkpoint(tree) => self.confirm(&tree, now),
            Done::Acted(files) => {
                if files.unwatched {
                    self.warn("`watch` matches no file, so `stalled` cannot fire".into(), now);
                }
                self.work_mut().files = Some(files);
                self.go_to(Stage::Verify);
            }
            Done::Audited(audit) => self.audited(audit, now),
            Done::PutBack => {
                let why = self.state.decision.as_ref().map_or("", |decision| &decision.reason);
                let detail = format!(
                    "A person rejected this pass: {why}.\nThe checks are as they were at the start. Fix the code so that they all run and pass."
                );
                self.work_mut().veto(&detail);
            }
            Done::Sealed(sealed) => self.work_mut().sealed = Some(sealed),
            Done::Landed(landing) => self.landed(landing, now),
            Done::Layer(done) => self.absorb_layer(done, now),
            Done::Noted(failure) => {
                if let Some(error) = failure {
                    self.warn(format!("the lessons page could not be written: {error}"), now);
                }
                self.work_mut().noted = true;
            }
            Done::Slept => self.go_to(Stage::Verify),
            Done::Abandoned => {}
            Done::FilesFailed(error) => self.files_failed(error, now),
        }
    }

    fn files_failed(&mut self, error: String, now: Time) {
        match self.state.work.ending.clone() {
            Some(ending) if ending.status != Status::Succeeded => {
                self.warn(format!("the work could not be committed on its branch: {error}"), now);
                self.end(ending, now);
            }
            _ => self.end(Ending::failed(error), now),
        }
    }

    fn called(&mut self, Outcome { end, usage, warnings, withdrawn, .. }: Outcome, now: Time) {
        let work = self.work_mut();
        (work.spent, work.in_flight) = (work.spent + usage, Usage::default());
        if let CallEnd::Replied(reply) = &end {
            let question = reply.escalate.as_deref().filter(|question| !question.trim().is_empty());
            work.question = question.map(|question| text::clip(question, 4000).into()).or(work.question.take());
        }
        warnings.into_iter().for_each(|warning| self.warn(warning, now));
        match end {
            CallEnd::Interrupted if withdrawn => self.keep_approval(now),
            CallEnd::Interrupted if self.is_executing() && !self.may_take_up_approved() => {
                self.doubt("it was interrupted".into(), now)
            }
            CallEnd::Interrupted => {}
            // Only an agent that has done nothing yet can be started again under the same approval.
            CallEnd::Limited { message, .. } if self.is_executing() && usage.tokens > 0 => self.doubt(message, now),
            CallEnd::Limited { until, message } => self.limited(until, &message, now),
            CallEnd::Blocked { message } => self.blocked(message, now),
            CallEnd::Held(call) if self.state.work.stage == Stage::Act => self.hold(call, now),
            CallEnd::Held(call) => self.ended(
                Err(Fault::known(format!("the agent asked to run `{}`, which only an act may", call.command))),
                now,
            ),
            CallEnd::Replied(reply) => self.ended(Ok(&reply), now),
            CallEnd::Cut { why, output } => self.ended(Err(Fault { why, output: Some(output), known: false }), now),
            CallEnd::Failed { error, known } => self.ended(Err(Fault { why: error, output: None, known }), now),
        }
    }

    fn ended(&mut self, result: Result<&Reply, Fault>, now: Time) {
        self.work_mut().limit_waits = 0;
        let stage = self.state.work.stage;
        let is_signal = stage == Stage::Verify && self.origin.episode.is_some();
        let result = result.and_then(|reply| match is_signal.then(|| Signal::check(reply)) {
            Some(Err(invalid)) => Err(Fault::known(format!("it gave a malformed reply: {invalid}"))),
            _ => Ok(reply),
        });
        match (stage, result) {
            (Stage::Measure | Stage::Reflect, result) => self.layer_called(result.map_err(|fault| fault.why), now),
            (Stage::Act | Stage::ToolCall | Stage::Finish, Ok(reply)) => {
                self.effect_ended(reply.observation.clone().unwrap_or_default(), reply.failed == Some(true), now);
            }
            (Stage::Act | Stage::ToolCall | Stage::Finish, Err(fault)) => {
                if self.is_executing() && !fault.known && !self.may_repeat_approved() {
                    self.doubt(fault.why, now);
                } else {
                    self.effect_ended(fault.observation(), true, now);
                }
            }
            (Stage::Setup, Ok(reply)) if reply.failed == Some(true) => {
                self.end_as(Ending::failed(format!("setup failed: {}", summary(reply.observation.as_deref()))), now);
            }
            (Stage::Setup, Ok(_)) => self.leave_setup(now),
            (Stage::Gather, Ok(reply)) => self.gathered(reply),
            (Stage::Verify | Stage::Recheck, Ok(reply)) => self.verified(reply, now),
            (Stage::Verify | Stage::Recheck, Err(Fault { why, output: Some(output), .. })) => {
                let detail = format!("{why}\n{output}");
                self.verified(
                    &Reply { goal_met: Some(false), detail: Some(detail.trim_end().into()), ..Reply::default() },
                    now,
                );
            }
            (Stage::Review, Ok(reply)) => self.reviewed(reply),
            (_, Err(fault)) => {
                let cut_by_limit =
                    (stage == Stage::Gather && fault.output.is_some()).then(|| self.limit_reached()).flatten();
                if cut_by_limit.is_some() {
                    self.go_to(Stage::Boundary);
                }
                self.end_as(
                    cut_by_limit.unwrap_or_else(|| Ending::failed(format!("{stage} failed: {}", fault.why))),
                    now,
                );
            }
            (_, Ok(_)) => unreachable!("no hook is called at the stage {stage}"),
        }
    }

    fn gathered(&mut self, reply: &Reply) {
        let work = self.work_mut();
        work.action = reply.action.clone().filter(|action| !action.is_null());
        work.irreversible = reply.irreversible == Some(true);
        work.act_skipped = work.action.is_none();
        work.stage = if work.act_skipped { Stage::Verify } else { Stage::Gate };
    }

    /// An act, tool call or finish has ended, and its outcome is known.
    pub(super) fn effect_ended(&mut self, observation: Arc<Value>, failed: bool, now: Time) {
        self.settle_approval(observation.clone(), now);
        let work = self.work_mut();
        match work.stage {
            Stage::ToolCall => {
                work.fate = work.command.take().map(|command| CallFate::Ran { command, observation });
                work.stage = Stage::Act;
            }
            Stage::Finish if failed => {
                *work = work.restarted_at(Stage::Passed);
                self.end(Ending::failed(format!("finish failed: {}", summary(Some(&observation)))), now);
            }
            Stage::Finish => self.end_as(self.success(), now),
            _ => {
                (work.observation, work.failed, work.held, work.fate, work.stage) =
                    (observation, failed, None, None, Stage::AfterAct)
            }
        }
    }

    /// Uses up the approval, if there is one: it covers one execution.
    pub(super) fn settle_approval(&mut self, outcome: Arc<Value>, now: Time) {
        if self.state.work.approved {
            self.work_mut().approved = false;
            self.mark(DecisionStatus::Executed, outcome, now);
        }
    }

    pub(super) fn doubt(&mut self, why: String, now: Time) {
        let work = self.work_mut();
        (work.doubt, work.approved) = (Some(why), false);
        self.mark(DecisionStatus::Unknown, Arc::default(), now);
    }

    fn hold(&mut self, call: HeldCall, now: Time) {
        self.settle_approval(Arc::default(), now);
        let reason = call.reason.clone();
        let work = self.work_mut();
        (work.command, work.fate, work.stage) = (Some(call.command.clone()), None, Stage::ToolCall);
        (work.held, work.round) = (Some(Arc::new(call)), work.round + 1);
        let (action, context) = self.approved_action();
        self.ask(DecisionKind::ToolCall, action, reason, context, now);
    }

    /// The call never began, so an approval of it still stands.
    fn keep_approval(&mut self, now: Time) {
        if self.is_executing() {
            self.mark(DecisionStatus::Resolved, Arc::default(), now);
        }
    }

    /// Asks a person. An approved call fails first, as a run has one decision at a time.
    fn blocked(&mut self, message: String, now: Time) {
        if !self.is_executing() {
            return self.escalate(message, now);
        }
        self.work_mut().question = Some(message.clone());
        self.effect_ended(Arc::new(json!({"error": message})), true, now);
    }

    fn limited(&mut self, until: Option<Time>, message: &str, now: Time) {
        let waits = self.state.work.limit_waits;
        if waits >= MAX_LIMIT_WAITS {
            self.work_mut().limit_waits = 0;
            return self.blocked(format!("the agent is still limited after {waits} waits: {message}"), now);
        }
        self.keep_approval(now);
        self.work_mut().limit_waits += 1;
        // A person's request must not be lost to a wait that may last for hours.
        if !self.attend_to_people(now) {
            self.wait(limit_lifts_at(until, waits, now), format!("usage limit: {message}"), now);
        }
    }
}

/// A call that gave no reply. `output` is set if it was cut short.
struct Fault {
    why: String,
    output: Option<String>,
    known: bool,
}

impl Fault {
    fn known(why: String) -> Fault {
        Fault { why, output: None, known: true }
    }

    fn observation(self) -> Arc<Value> {
        Arc::new(match self.output {
            Some(output) => json!({"exit_code": null, "output": output, "error": self.why}),
            None => json!({"error": self.why}),
        })
    }
}

fn summary(observation: Option<&Value>) -> String {
    let observation = observation.unwrap_or(&Value::Null);
    match (observation["error"].as_str(), observation["output"].as_str()) {
        (Some(error), _) => error.into(),
        (None, Some(output)) => format!("exit code {}: {}", observation["exit_code"], text::tail(output.trim(), 600)),
        (None, None) if observation.is_null() => "it gave no reason".into(),
        (None, None) => text::one_line(&text::of_value(observation), 600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::input::from_value;
    use crate::domain::run::{Intent, Next, Origin};
    use crate::domain::spec::Spec;

    #[test]
    fn a_cancel_is_not_lost_to_a_question_that_the_call_in_flight_raises() {
        let held = HeldCall { command: "git push".into(), dir: None, reason: "a rule".into(), session: Value::Null };
        for end in [CallEnd::Held(held), CallEnd::Blocked { message: "log in".into() }] {
            let spec: Spec =
                from_value(json!({"act": {"agent": "claude"}, "verify": "true", "verify_first": false})).unwrap();
            let (mut run, now) = (Run::begin(Origin::default(), Arc::new(spec.freeze().unwrap())), Time(0));
            run.claim("node", now);
            while !matches!(run.advance(now), Next::Call(_)) {
                run.take_changes(now);
            }
            run.request_halt(Intent::Cancel, "tester", now).unwrap();
            run.absorb(Done::Called(end.into()), now);
            assert_eq!((run.status(), run.pending()), (Status::Cancelled, None));
        }
    }
}
