//! An episode: a child run that the outer run's driver drives.
//!
//! People deal with the outer run alone. It asks the episode's questions as its own, and whatever they
//! tell it is passed on in the same commit.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Assignment, Baseline, Ending, Lane, Origin, Resume, Run, Stage, State, Status, Work};
use crate::domain::decision::{Decision, DecisionKind, DecisionStatus};
use crate::domain::event::Event;
use crate::domain::files::{ActChange, Place};
use crate::domain::reflexion::{Legacy, Signal, SignedStep};
use crate::domain::refusal::Refusal;
use crate::domain::spec::forms::OrOff::On;
use crate::domain::spec::{Condition, Spec, Stop};
use crate::domain::step::Step;
use crate::domain::time::{Period, Time};
use crate::domain::usage::Usage;

/// No id that a user chooses holds this, so an episode's id is never taken.
const SEPARATOR: char = '~';

pub fn episode_id(outer: &str, episode: u64) -> String {
    format!("{outer}{SEPARATOR}{episode}")
}

/// The run that people steer: the outer run of an episode, and any other run itself.
pub fn outer_id(id: &str) -> &str {
    id.split_once(SEPARATOR).map_or(id, |(outer, _)| outer)
}

/// What makes a run an episode.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Parentage {
    /// The outer run's internal id, which names the workspace.
    pub outer_key: i64,
    /// When the outer run was created, and when it last came to life. They name its span in the trace.
    pub outer_times: (Time, Time),
    pub episode: u64,
    /// Of earlier episodes. Decisions are numbered on from these, so that no key is used twice.
    pub iterations_before: u64,
    pub lessons: Arc<str>,
    /// What its hooks' requests gain: `episode`, and what the outer run's have.
    pub request_fields: Map<String, Value>,
    /// The end time of the outer run's queue.
    pub ends_at: Option<Time>,
}

/// What an episode starts with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Heritage {
    place: Option<Place>,
    baseline: Option<Baseline>,
    files: Option<Arc<ActChange>>,
    last_check: Option<(Arc<str>, bool)>,
    guidance: Arc<Vec<String>>,
    asked: BTreeMap<DecisionKind, u64>,
}

/// An episode that is no longer running, as the outer run hears of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EpisodeReport {
    /// Its status, whether or not it has ended, and the reason.
    pub state: Ending,
    pub pending: Option<Decision>,
    pub due: Option<Time>,
    pub iterations: u64,
    pub usage: Usage,
    pub elapsed: Period,
    pub warnings: Vec<String>,
    pub signal: Signal,
    pub steps: Vec<SignedStep>,
    pub legacy: Legacy,
}

impl Origin {
    /// What it is told of earlier work: its memory, or earlier attempts at its task.
    pub(super) fn lessons(&self) -> Arc<str> {
        let of_episode = self.episode.as_ref().map(|parentage| &parentage.lessons);
        of_episode.or(self.task.as_ref().map(|task| &task.lessons)).cloned().unwrap_or_default()
    }

    pub(super) fn request_fields(&self) -> Map<String, Value> {
        let of_episode = self.episode.as_ref().map(|parentage| parentage.request_fields.clone());
        of_episode.or_else(|| self.task.as_ref().map(Assignment::request_fields)).unwrap_or_default()
    }

    /// The internal id of the run whose workspace it works in. `key` is its own.
    pub fn workspace_key(&self, key: i64) -> i64 {
        self.episode.as_ref().map_or(key, |parentage| parentage.outer_key)
    }
}

impl State {
    pub(super) fn inherit(&mut self, heritage: &Heritage) {
        let Heritage { place, baseline, files, last_check, guidance, asked } = heritage.clone();
        (self.place, self.baseline, self.files, self.last_check) = (place, baseline, files, last_check);
        (self.guidance, self.asked, self.signal) = (guidance, asked, Some(Signal::default()));
        self.work = Work::at(Stage::Boundary);
    }
}

impl Run {
    /// The id of the episode under way. It may have yet to be created.
    pub fn open_episode(&self) -> Option<String> {
        let learning = self.state.learning.as_ref().filter(|_| self.state.work.stage == Stage::Episode)?;
        Some(episode_id(self.id(), learning.standing.episodes))
    }

    /// Begins the open episode. `key` is this run's internal id.
    pub fn begin_episode(&self, key: i64, now: Time) -> Option<Run> {
        let (reflexion, state) = (self.spec.reflexion.as_ref()?, &self.state);
        let episode = state.learning.as_ref()?.standing.episodes;
        let lessons = state.work.episode.as_ref()?.lessons.clone()?;
        let mut request_fields = self.origin.request_fields();
        request_fields.insert("episode".into(), episode.into());
        let origin = Origin {
            id: self.open_episode()?.into(),
            created_at: now,
            started_by: self.origin.started_by.clone(),
            // No scheduler serves either.
            lane: if self.origin.lane.is_shell() { Lane::shell("episodes") } else { Lane("episodes".into()) },
            episode: Some(Parentage {
                outer_key: key,
                outer_times: (self.origin.created_at, state.revived_at.unwrap_or(self.origin.created_at)),
                episode,
                iterations_before: state.iterations,
                lessons,
                request_fields,
                ends_at: self.deadline(),
            }),
            ..Origin::default()
        };
        let mut stop = self.spec.stop.clone();
        stop.merge(self.episode_budgets());
        let spec = Spec {
            id: None,
            input: reflexion.task(episode).unwrap_or(&self.spec.input).clone(),
            labels: BTreeMap::new(),
            stop,
            finish: None,
            setup: None,
            verify_first: Some(false),
            reflexion: None,
            ..Spec::clone(&self.spec)
        };
        let heritage = Heritage {
            place: state.place.clone(),
            baseline: state.baseline.clone(),
            files: state.files.clone(),
            // What the check said of another task would mislead.
            last_check: state.last_check.clone().filter(|_| reflexion.tasks.len() <= 1),
            guidance: state.guidance.clone(),
            asked: state.asked.clone(),
        };
        let mut child = Run::begin(origin, Arc::new(spec));
        child.record(Event::Inherit(Box::new(heritage)), now);
        Some(child)
    }

    /// What earlier episodes have left of the budgets over all of them, held to the spec's limits for one.
    fn episode_budgets(&self) -> Stop {
        let (own, overall, State { usage, elapsed, .. }) = (&self.spec.stop, self.stop(), &self.state);
        let tokens = overall.token_budget().map(|limit| {
            let left = NonZeroU64::new(limit.get().saturating_sub(usage.tokens)).unwrap_or(NonZeroU64::MIN);
            Condition::TokenBudget(On(own.token_budget().map_or(left, |own| left.min(*own))))
        });
        let cost = overall.cost_budget().map(|limit| {
            let left = limit - usage.priced_usd.unwrap_or(0.0);
            Condition::CostBudget(On(own.cost_budget().map_or(left, |own| left.min(*own)).max(1e-9)))
        });
        let time = overall.timeout().map(|limit| {
            let left = limit.0.saturating_sub(elapsed.0).max(Duration::from_millis(1));
            Condition::Timeout(On(Period(own.timeout().map_or(left, |own| left.min(own.0)))))
        });
        Stop([tokens, cost, time].into_iter().flatten().collect())
    }

    /// Lets an input that ends this outer run say what is unknown of its open `episode`.
    pub fn take_note_of(&mut self, episode: &Run) {
        self.episode_is_in_doubt = episode.is_executing() || episode.state.work.doubt.is_some();
    }

    /// Passes on to this episode what people have just told its `outer` run.
    pub fn follow(&mut self, outer: &Run, now: Time) -> Result<(), Refusal> {
        for entry in &outer.changes.entries {
            let is_live = !self.state.status.has_ended();
            match &entry.event {
                Event::Answer(answered) => self.answer(&answered.answer, &answered.by, now)?,
                Event::GateStatus(change) if change.status == DecisionStatus::Expired => self.expire(now),
                Event::Guidance(guidance) if is_live => self.record_guidance(&guidance.text, &guidance.by, now),
                Event::Request(requested) if is_live => self.request_halt(requested.intent, &requested.by, now)?,
                Event::Limits(_) if is_live || self.status() == Status::Failed => {
                    self.limit(outer.episode_budgets(), now)
                }
                Event::Resume(resumed) if self.pending().is_none() && (is_live || self.status() == Status::Failed) => {
                    self.resume(&Resume::default(), &resumed.by, now)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Makes up for a pause, cancel or resume that reached the running `outer` run and missed this episode.
    pub fn keep_step_with(&mut self, outer: &Run, now: Time) -> Result<(), Refusal> {
        match &outer.state.requested {
            Some(requested) if !self.state.status.has_ended() => {
                self.request_halt(requested.intent, &requested.by, now)
            }
            None if self.status() == Status::Paused && self.pending().is_none() => {
                self.resume(&Resume::default(), &outer.origin.started_by, now)
            }
            _ => Ok(()),
        }
    }

    /// `steps` are the last of an episode that has ended, and `checkpoint` is of the files as it left them.
    pub fn episode_report(&self, steps: &[Step], checkpoint: Option<String>) -> EpisodeReport {
        let (state, episode) = (&self.state, self.origin.episode.as_ref().map_or(0, |parentage| parentage.episode));
        EpisodeReport {
            state: Ending {
                status: state.status,
                stop: state.stopped_by.clone(),
                reason: state.reason.clone().unwrap_or_default(),
            },
            pending: self.pending().cloned(),
            due: state.due,
            iterations: state.iterations,
            usage: self.usage(),
            elapsed: self.elapsed(),
            warnings: state.warnings.clone(),
            signal: state.signal.clone().unwrap_or_default(),
            steps: steps.iter().map(|step| SignedStep::new(episode, step)).collect(),
            legacy: Legacy {
                last_step: state.last_step.clone(),
                last_check: state.last_check.clone(),
                attempts: state.attempts.clone(),
                files: state.files.clone(),
                checkpoint: state.verified.clone().or(checkpoint),
                ran_approved: state.ran_approved,
            },
        }
    }
}
