//! What a run does besides, when it is one attempt at a queue's task.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Baseline, Ending, FilesTask, Next, Purpose, Run, Stage, Status};
use crate::domain::event::{Check, Entry, Event};
use crate::domain::files::Place;
use crate::domain::spec::Stop;
use crate::domain::text;
use crate::domain::time::{Period, Time};
use crate::domain::usage::Usage;

/// The `stop` of a run whose result cannot be merged into its queue's.
pub const CONFLICT: &str = "conflict";
/// The `stop` of a run that its queue's end time overtook.
pub const UNTIL: &str = "until";

/// What a queue tells the run that it starts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Assignment {
    pub queue: String,
    /// Unlike the queue's name, it is never reused.
    pub queue_key: i64,
    pub task: String,
    /// From 1.
    pub attempt: u32,
    /// Its line in the queue's ledger.
    pub serial: u64,
    /// What earlier attempts tried.
    pub lessons: Arc<str>,
    /// The run whose unfinished work this one takes over.
    pub continues: Option<String>,
    /// The first attempt's, since work that is taken over must not set the floor.
    pub baseline: Option<Baseline>,
    pub ends_at: Option<Time>,
}

impl Assignment {
    /// What hook requests gain.
    pub(super) fn request_fields(&self) -> Map<String, Value> {
        let fields = [
            ("queue", self.queue.as_str().into()),
            ("task", self.task.as_str().into()),
            ("attempt", self.attempt.into()),
        ];
        fields.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}

/// What a run tells its queue. It commits with the events that it tells of.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub task: String,
    pub serial: u64,
    pub at: Time,
    pub status: Status,
    pub stop: Option<String>,
    pub reason: Option<String>,
    pub iterations: u64,
    /// All that the run has spent so far.
    pub usage: Usage,
    pub elapsed: Period,
    pub ran_approved: bool,
    /// A line for each of the last steps, if it ended badly.
    pub tried: Vec<String>,
    pub baseline: Option<Baseline>,
    /// Set after spikes in a row.
    pub throttled_until: Option<Time>,
}

/// What came of offering a verified result to the queue.
#[derive(Debug, Clone, PartialEq)]
pub enum Landing {
    /// The queue's branch holds it.
    Landed,
    /// The worktree has taken in what other tasks landed meanwhile, and so has its start.
    Merged(Place),
    /// These files cannot be merged.
    Conflict(Vec<String>),
}

impl Run {
    /// What its queue must hear of these new events, if anything.
    pub fn report(&self, entries: &[Entry]) -> Option<Report> {
        let (task, state, at) = (self.origin.task.as_ref()?, &self.state, entries.last()?.at);
        let is_news = |entry: &Entry| {
            use Event::{Answer, End, Gate, GateStatus, Pause, Resume, Spike};
            matches!(entry.event, End(_) | Pause(_) | Gate(_) | Answer(_) | GateStatus(_) | Resume(_) | Spike(_))
        };
        let (failed, throttle) = (state.status != Status::Succeeded, state.pace.throttle());
        entries.iter().any(is_news).then(|| Report {
            task: task.task.clone(),
            serial: task.serial,
            at,
            status: state.status,
            stop: state.stopped_by.clone(),
            reason: state.reason.as_deref().map(|reason| text::one_line(reason, 1200)),
            iterations: state.iterations,
            usage: self.usage(),
            elapsed: self.elapsed(),
            ran_approved: self.has_run_approved(),
            tried: if failed { state.attempts.clone() } else { Vec::new() },
            baseline: state.baseline.clone().filter(|_| failed),
            throttled_until: (!throttle.is_zero()).then(|| at + throttle),
        })
    }

    /// Takes on limits that its queue or its outer run has set.
    pub fn limit(&mut self, limits: Stop, now: Time) {
        if let Some(limits) = self.merged_limits(limits).ok().filter(|limits| limits != self.stop()) {
            self.record(Event::Limits(limits), now);
        }
    }

    /// The queue's end time, unless a person has let the run go on since.
    pub(super) fn deadline(&self) -> Option<Time> {
        let of_episode = self.origin.episode.as_ref().and_then(|parentage| parentage.ends_at);
        of_episode
            .or_else(|| self.origin.task.as_ref()?.ends_at)
            .filter(|end| self.state.attended_at.is_none_or(|at| at < *end))
    }

    /// How long an act may take, or verify be polled.
    pub(super) fn time_for_act(&self, now: Time) -> Option<Duration> {
        self.allowance().time.into_iter().chain(self.deadline().map(|end| end.since(now))).min()
    }

    /// Ends the run if it would start new work past its queue's end time. Says whether it did.
    pub(super) fn stop_at_deadline(&mut self, now: Time) -> bool {
        let work = &self.state.work;
        let starts_work = matches!(work.stage, Stage::Boundary | Stage::Gather | Stage::Act) && !work.approved;
        let is_late = starts_work && self.deadline().is_some_and(|end| end <= now);
        if is_late {
            self.end_as(Ending::stopped(UNTIL, "the queue's end time has come".into()), now);
        }
        is_late
    }

    /// Takes the baseline from the task's first attempt, if this is a later one.
    pub(super) fn inherit_baseline(&mut self, now: Time) -> bool {
        let Some(Baseline { passed, tests }) = self.origin.task.as_ref().and_then(|task| task.baseline.clone()) else {
            return false;
        };
        let check = Check {
            baseline: true,
            goal_met: passed,
            detail: None,
            score: None,
            tests,
            verified: None,
            escalate: None,
            usage: self.state.work.usage(),
            duration: self.state.work.active,
        };
        self.record(Event::Check(Box::new(check)), now);
        true
    }

    /// The next move toward the queue's branch, after a pass.
    pub(super) fn toward_landing(&self) -> Option<Next> {
        let (work, verified) = (&self.state.work, self.state.verified.as_ref()?);
        (self.origin.task.is_some() && !work.landed).then(|| match work.sealed {
            Some(_) => Next::Files(FilesTask::Land { verified: verified.clone() }),
            None => self.seal(Status::Succeeded),
        })
    }

    pub(super) fn landed(&mut self, landing: Landing, now: Time) {
        match landing {
            Landing::Landed if self.spec.finish.is_some() => self.work_mut().landed = true,
            // Here and not at the next move, so that no cancel comes between the landing and the success.
            Landing::Landed => self.end_as(self.success(), now),
            Landing::Merged(place) => {
                self.record(Event::Workspace(place), now);
                let seq = self.seq;
                let work = self.work_mut();
                work.check_for(Purpose::Again);
                // The review has approved this task's changes, and the others have had their own.
                work.reviewed = true;
                // A key of its own, or a verify that remembers its calls would answer for the files before the merge.
                work.round = u32::try_from(seq).unwrap_or(u32::MAX / 2);
            }
            Landing::Conflict(files) => {
                let files = text::one_line(&files.join(", "), 1000);
                let reason = format!("the check passed, but the work conflicts with another task's in {files}");
                self.end_as(Ending::stopped(CONFLICT, reason), now);
            }
        }
    }
}
