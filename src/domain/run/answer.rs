//! What each answer to each kind of decision does.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Ending, Run, Stage, Work};
use crate::domain::call::CallFate;
use crate::domain::decision::{Answer, Choice, Decision, DecisionKind as Kind, DecisionStatus};
use crate::domain::event::{Answered, Event};
use crate::domain::input::{self, Invalid};
use crate::domain::refusal::Refusal;
use crate::domain::spec::{Stop, check_command};
use crate::domain::text;
use crate::domain::time::Time;

impl Run {
    /// Answers the pending decision. The run leaves `paused`.
    pub fn answer(&mut self, answer: &Answer, by: &str, now: Time) -> Result<(), Refusal> {
        let decision =
            self.pending().ok_or_else(|| Refusal::conflict("not_pending", "the run waits for no decision"))?;
        decision.admits(answer)?;
        if self.open_episode().is_some() {
            // The question is the episode's, which acts on the answer in the same commit.
            self.record(
                Event::Answer(Answered { key: decision.key.clone(), answer: answer.clone(), by: by.into() }),
                now,
            );
            return Ok(());
        }
        let limits = self.check_payload(decision, answer).map_err(|invalid| invalid.under("payload"))?;
        let (kind, key, payload) = (decision.kind, decision.key.clone(), &answer.payload);
        self.record(Event::Answer(Answered { key: key.clone(), answer: answer.clone(), by: by.into() }), now);
        match (kind, answer.decision) {
            (Kind::Action | Kind::ToolCall | Kind::InDoubt | Kind::Finish, Choice::Approve) => self.approve(kind),
            (Kind::Action | Kind::ToolCall | Kind::InDoubt | Kind::Finish, Choice::Edit) => {
                self.edit(payload);
                self.approve(kind);
            }

            (Kind::Action, Choice::Reject) => self.skip_act(Arc::new(json!({"rejected": key}))),
            (Kind::Action, Choice::Respond) => self.skip_act(payload.clone()),

            (Kind::ToolCall, Choice::Reject) => {
                self.deny("A person rejected this command. Do not run it, in this or another form.".into())
            }
            (Kind::ToolCall, Choice::Respond) => self.deny(text::of_value(payload).into()),

            (Kind::InDoubt, Choice::Reject) => {
                self.end(
                    Ending::failed(format!(
                        "the outcome of an approved action is unknown, and {by} chose not to repeat it"
                    )),
                    now,
                );
            }
            (Kind::InDoubt, Choice::Respond) => {
                self.work_mut().doubt = None;
                self.effect_ended(payload.clone(), false, now);
            }

            (Kind::Finish, Choice::Reject) => {
                let success = self.success();
                self.end(Ending { reason: format!("{}; {by} declined finish", success.reason), ..success }, now)
            }
            (Kind::Finish, Choice::Respond) => self.send_back(payload, by, now),

            (Kind::Escalation, Choice::Approve | Choice::Edit) => {
                limits.into_iter().for_each(|stop| self.record(Event::Limits(stop), now))
            }
            (Kind::Escalation, Choice::Reject) => {
                self.end(Ending::stopped("escalated", format!("{by} stopped it at {key}")), now)
            }
            (Kind::Escalation, Choice::Respond) if self.state.work.stage == Stage::Passed => {
                self.send_back(payload, by, now)
            }
            (Kind::Escalation, Choice::Respond) => self.record_guidance(&text::of_value(payload), by, now),

            (Kind::Tamper, Choice::Approve) => self.go_to(Stage::ConfirmTamper),
            (Kind::Tamper, Choice::Reject) => self.go_to(Stage::PutBack),
            (Kind::Tamper, Choice::Respond) => {
                self.record_guidance(&text::of_value(payload), by, now);
                self.go_to(Stage::PutBack);
            }
            (Kind::Tamper, Choice::Edit) | (Kind::Discovery, _) => {
                unreachable!("check_payload refuses the first, and only queues ask the second")
            }
        }
        Ok(())
    }

    /// Lets the pending decision lapse if its time is up. Silence never approves.
    pub fn expire(&mut self, now: Time) {
        let Some(decision) = self.pending().filter(|decision| decision.expires_at.is_some_and(|at| at <= now)) else {
            return;
        };
        let (kind, key) = (decision.kind, decision.key.clone());
        self.mark(DecisionStatus::Expired, Arc::default(), now);
        match kind {
            _ if self.open_episode().is_some() => {}
            Kind::ToolCall => {
                self.deny("Nobody approved this command in time. Do not run it, in this or another form.".into())
            }
            _ => self.skip_act(Arc::new(json!({"expired": key}))),
        }
    }

    /// Refuses an edit that cannot be used. For an escalation it gives the new limits.
    fn check_payload(&self, decision: &Decision, answer: &Answer) -> Result<Option<Stop>, Invalid> {
        match (decision.kind, answer.decision) {
            (Kind::Tamper, Choice::Edit) => {
                Err(Invalid::new("", "a tamper decision has nothing to edit; approve, reject or respond"))
            }
            (Kind::Escalation, Choice::Edit) => self.merged_limits(input::from_value(&*answer.payload)?).map(Some),
            (_, Choice::Edit) if decision.shows_command() => {
                let command = answer
                    .payload
                    .as_str()
                    .ok_or_else(|| Invalid::new("", "replaces a shell command, so it must be text"))?;
                check_command(command).map(|()| None)
            }
            _ => Ok(None),
        }
    }

    fn approve(&mut self, kind: Kind) {
        let bound_to_files = kind == Kind::Finish && self.state.place.is_some();
        let work = self.work_mut();
        (work.approved, work.doubt) = (true, None);
        if bound_to_files {
            work.stage = Stage::ConfirmFinish;
        }
    }

    fn edit(&mut self, payload: &Arc<Value>) {
        let work = self.work_mut();
        work.round += 1;
        match &mut work.command {
            Some(command) => *command = text::of_value(payload).into(),
            None => work.action = Some(payload.clone()),
        }
    }

    /// Uses up the iteration, with neither act nor verify.
    fn skip_act(&mut self, observation: Arc<Value>) {
        let work = self.work_mut();
        (work.observation, work.act_skipped, work.stage) = (observation, true, Stage::Record);
    }

    fn deny(&mut self, message: String) {
        let work = self.work_mut();
        (work.command, work.fate, work.stage) = (None, Some(CallFate::Denied { message }), Stage::Act);
    }

    /// Asks for more work after a pass.
    fn send_back(&mut self, guidance: &Value, by: &str, now: Time) {
        self.record_guidance(&text::of_value(guidance), by, now);
        let work = self.work_mut();
        *work = Work { sent_back: true, ..work.restarted_at(Stage::Boundary) };
    }
}
