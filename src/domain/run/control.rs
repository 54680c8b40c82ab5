//! Inputs from outside the loop: who drives it, and a person's pause, cancel, resume and guidance.

use serde::Deserialize;
use utoipa::ToSchema;

use super::{Intent, Run, Status};
use crate::domain::decision::DecisionStatus;
use crate::domain::event::{By, Claim, Event, Guidance, Release, Requested};
use crate::domain::input::{Invalid, require};
use crate::domain::reflexion::Reflexion;
use crate::domain::refusal::Refusal;
use crate::domain::spec::{Hook, Stop};
use crate::domain::text;
use crate::domain::time::Time;
use crate::domain::usage::Usage;

/// A step that keeps taking its process down with it needs a person.
const MAX_INTERRUPTIONS: u32 = 3;
const MAX_GUIDANCE: usize = 16 << 10;

#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Resume {
    /// Merged into the run's limits.
    pub stop: Stop,
    /// Text for the next prompt.
    pub guidance: Option<String>,
}

impl Run {
    /// Whether a node may take it now.
    pub fn is_due(&self, now: Time) -> bool {
        self.state.due.is_some_and(|due| due <= now || self.state.status == Status::Queued)
    }

    pub fn claim(&mut self, node: &str, now: Time) {
        self.record(Event::Claim(Claim { node: node.into() }), now);
    }

    /// Its owner is stopping, or has `crashed`, and nothing of its is in flight any more.
    /// `caveat` is added to the question if an approved call's outcome is now unknown.
    pub fn release(&mut self, crashed: bool, caveat: &str, now: Time) {
        if self.state.work.in_flight != Usage::default() {
            let work = self.work_mut();
            (work.spent, work.in_flight) = (work.spent + work.in_flight, Usage::default());
        }
        self.save_work(now);
        self.record(Event::Release(Release { crashed }), now);
        let keeps_crashing = self.state.interruptions >= MAX_INTERRUPTIONS;
        if self.is_executing() && (keeps_crashing || !self.may_take_up_approved()) {
            self.doubt(format!("loopgate stopped while it ran{caveat}"), now);
        }
        if !self.attend_to_people(now) && keeps_crashing && !self.state.work.approved {
            self.escalate(format!("this step was interrupted {MAX_INTERRUPTIONS} times, because loopgate died during it; try it again?"), now);
        }
    }

    /// For the run as a backup has it. By the time that is restored, what was approved may well have run.
    pub fn hold_in_backup(&mut self, now: Time) -> Result<(), Refusal> {
        if self.is_executing() {
            self.doubt("this is a backup, and it may have run since that was made".into(), now);
            self.release(false, "", now);
        } else if self.state.decision.as_ref().is_some_and(|decision| decision.status == DecisionStatus::Resolved) {
            self.request_halt(Intent::Pause, "a backup; what was approved may have run since it was made", now)?;
        }
        Ok(())
    }

    /// Whether the approved call in flight may be made again by the run's next owner. A worker's
    /// job is in the store, so the same call finds it there and does not repeat it.
    pub(super) fn may_take_up_approved(&self) -> bool {
        self.may_repeat_approved() || self.approved_callee().hooks(&self.spec).iter().all(Hook::is_worker)
    }

    /// Whether the owner is to end the call in flight. Only a forced cancel ends an approved one.
    pub fn wants_interrupt(&self) -> bool {
        self.state
            .requested
            .as_ref()
            .is_some_and(|requested| requested.intent == Intent::ForceCancel || !self.is_executing())
    }

    /// Pauses or cancels: at once, or by asking the owner if the run has one.
    pub fn request_halt(&mut self, intent: Intent, by: &str, now: Time) -> Result<(), Refusal> {
        // An expiry would set the run going again, with nobody there.
        let outlasts_decision = intent == Intent::Pause && self.pending().is_some_and(|it| it.expires_at.is_some());
        let already = match intent {
            Intent::Pause => self.state.status == Status::Paused && !outlasts_decision,
            Intent::Cancel | Intent::ForceCancel => self.state.status == Status::Cancelled,
        };
        if already || self.state.requested.as_ref().is_some_and(|requested| requested.intent >= intent) {
            return Ok(());
        }
        self.require_live()?;
        self.record(Event::Request(Requested { intent, by: by.into() }), now);
        if self.state.owner.is_none() && !outlasts_decision {
            self.attend_to_people(now);
        }
        Ok(())
    }

    pub fn resume(&mut self, resume: &Resume, by: &str, now: Time) -> Result<(), Refusal> {
        let cancelling = self.state.requested.as_ref().is_some_and(|requested| requested.intent >= Intent::Cancel);
        if cancelling || matches!(self.state.status, Status::Succeeded | Status::Cancelled) {
            let what = if self.state.status == Status::Succeeded { "has succeeded" } else { "was cancelled" };
            return Err(Refusal::conflict(
                "run_ended",
                format!("the run {what}, so it cannot be resumed; start a new one"),
            ));
        }
        if let Some(decision) = self.pending() {
            return Err(Refusal::conflict(
                "decision_pending",
                format!("the run waits for an answer to {}, which resume never gives", decision.key),
            ));
        }
        resume.guidance.as_deref().map_or(Ok(()), |text| check_guidance("guidance", text))?;
        let was_stopped = self.state.status == Status::Stopped;
        if !resume.stop.0.is_empty() {
            let limits = self.merged_limits(resume.stop.clone()).map_err(|invalid| invalid.under("stop"))?;
            self.record(Event::Limits(limits), now);
        }
        if self.state.status != Status::Running || self.state.requested.is_some() {
            self.record(Event::Resume(By { by: by.into() }), now);
        }
        if let Some(ending) = self.limit_reached().filter(|_| was_stopped) {
            let limit = ending.stop.unwrap_or_default();
            return Err(Refusal::conflict(
                "limit_reached",
                format!("it would stop again at once: {}; raise `stop.{limit}`", ending.reason),
            ));
        }
        resume.guidance.iter().for_each(|text| self.record_guidance(text, by, now));
        Ok(())
    }

    pub fn guide(&mut self, text: &str, by: &str, now: Time) -> Result<(), Refusal> {
        check_guidance("text", text)?;
        if let status @ (Status::Stopped | Status::Failed) = self.state.status {
            let message = format!("the run has ended as {status}; resume it, and give the guidance with that");
            return Err(Refusal::conflict("run_ended", message));
        }
        self.require_live()?;
        self.record_guidance(text, by, now);
        Ok(())
    }

    pub(super) fn record_guidance(&mut self, text: &str, by: &str, now: Time) {
        self.record(Event::Guidance(Guidance { text: text::clip(text, MAX_GUIDANCE).into(), by: by.into() }), now);
    }

    pub(super) fn merged_limits(&self, changes: Stop) -> Result<Stop, Invalid> {
        let mut limits = self.stop().clone();
        limits.merge(changes);
        let is_outer = self.spec.reflexion.is_some();
        if is_outer { Reflexion::validate_limits(&limits) } else { self.spec.validate_limits(&limits) }.map(|()| limits)
    }

    fn require_live(&self) -> Result<(), Refusal> {
        match self.state.status {
            status if status.has_ended() => {
                Err(Refusal::conflict("run_ended", format!("the run has ended as {status}")))
            }
            _ => Ok(()),
        }
    }
}

fn check_guidance(field: &str, text: &str) -> Result<(), Invalid> {
    require(!text.trim().is_empty(), field, "is blank; write what the next iteration should know")?;
    require(text.len() <= MAX_GUIDANCE, field, "holds at most 16 KiB")
}
