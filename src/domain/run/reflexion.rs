//! The outer run of Reflexion: starting episodes, and keeping in step with the one that is open.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::layers::{Move, perform};
use super::reflection::Reflection;
use super::{Ending, EpisodeReport, LayerTask, Next, Run, Stage, State, Status, episode_id};
use crate::domain::event::Event;
use crate::domain::reflexion::{
    EpisodeBegin, EpisodeEnd, Learning, LearningSummary, Memory, Reflexion, ReflexionBegin, ReflexionEnd,
};
use crate::domain::spec::Spec;
use crate::domain::time::Time;

/// What the outer run knows of the episode under way.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EpisodeWork {
    /// The memory, as the episode is told it.
    pub lessons: Option<Arc<str>>,
    pub report: Option<Arc<EpisodeReport>>,
    /// A person stopped the episode, and the outer run with it. Resumed, that goes on to the next.
    pub was_stopped: bool,
    pub reflection: Reflection,
}

impl State {
    pub(super) fn apply_episode_end(&mut self, spec: &Spec, end: &EpisodeEnd, at: Time) {
        if let (Some(learning), Some(reflexion)) = (&mut self.learning, &spec.reflexion) {
            learning.close_episode(&end.episode, &reflexion.memory);
        }
        let legacy = end.legacy.clone();
        self.iterations += end.episode.iterations;
        self.ran_approved |= legacy.ran_approved;
        self.attempts = legacy.attempts;
        self.pace.not_before = spec.interval.map(|interval| at + interval.0);
        (self.last_step, self.last_check, self.files) = (legacy.last_step, legacy.last_check, legacy.files);
        (self.verified, self.question) = (legacy.checkpoint, end.escalate.clone());
        self.close_work(end.usage, end.episode.duration, end.converged);
    }
}

impl Run {
    pub(super) fn reflexion_turn(&mut self, now: Time) -> Move {
        let spec = self.spec.clone();
        let Some(reflexion) = &spec.reflexion else { return Move::Continue(()) };
        if self.state.learning.is_none() {
            let evaluator = reflexion.evaluator_with(&reflexion.rubric, 0);
            let begin = ReflexionBegin { evaluator, memory: reflexion.memory.name.clone() };
            self.record(Event::ReflexionBegin(Box::new(begin)), now);
        }
        Move::Break(match self.state.work.stage {
            // The plain loop asks the question, ends the run, or waits.
            Stage::Boundary
                if self.state.question.is_some()
                    || self.limit_reached().is_some()
                    || self.state.pace.not_before > Some(now) =>
            {
                return Move::Continue(());
            }
            Stage::Boundary => self.open_next_episode(now),
            Stage::Episode if self.episode_work().is_some_and(|work| work.lessons.is_some()) => {
                // The episode is made from what the journal holds.
                self.save_work(now);
                perform(LayerTask::Episode)
            }
            Stage::Episode => self.recall(reflexion),
            Stage::Reflect => self.reflect(reflexion, now),
            _ => return Move::Continue(()),
        })
    }

    /// How far a run of episodes has come, whether or not it has begun.
    pub fn learned(&self) -> Option<LearningSummary> {
        let reflexion = self.spec.reflexion.as_ref()?;
        let first =
            || Learning { evaluator: reflexion.evaluator_with(&reflexion.rubric, 0), ..Learning::default() }.summary();
        Some(self.state.learning.as_deref().map_or_else(first, Learning::summary))
    }

    pub(super) fn learning(&self) -> &Learning {
        self.state.learning.as_deref().expect("a run of episodes records `reflexion_begin` before its first move")
    }

    pub(super) fn episode_work(&self) -> Option<&EpisodeWork> {
        self.state.work.episode.as_deref()
    }

    /// Whether anything that a person approved has been started, be it in the open episode.
    pub(super) fn has_run_approved(&self) -> bool {
        let report = self.episode_work().and_then(|work| work.report.as_ref());
        self.state.ran_approved || report.is_some_and(|report| report.legacy.ran_approved)
    }

    pub(super) fn episode_work_mut(&mut self) -> &mut EpisodeWork {
        self.work_mut().episode.get_or_insert_default()
    }

    fn open_next_episode(&mut self, now: Time) -> Option<Next> {
        let learning = self.learning();
        let (episode, epoch) = (learning.standing.episodes, learning.epochs);
        let (run_id, evaluator_version) = (episode_id(self.id(), episode), learning.evaluator_version());
        self.record(Event::EpisodeBegin(EpisodeBegin { episode, run_id, epoch, evaluator_version }), now);
        self.go_to(Stage::Episode);
        None
    }

    /// Leads to [`Run::recalled`]. A named memory is read afresh, because other runs and people change it.
    pub(super) fn recall(&mut self, reflexion: &Reflexion) -> Option<Next> {
        if let Some(name) = &reflexion.memory.name {
            return perform(LayerTask::Recall(name.clone()));
        }
        self.recalled(&self.learning().memory.clone());
        None
    }

    pub(super) fn recalled(&mut self, memory: &Memory) {
        let spec = self.spec.clone();
        let Some(reflexion) = &spec.reflexion else { return };
        if self.state.work.stage == Stage::Reflect {
            return self.judge_lesson(memory, &reflexion.memory);
        }
        // A queue tells a task's run what earlier attempts found.
        let told = [&*self.origin.lessons(), &memory.render(reflexion.memory.max_bytes)].join("\n");
        self.episode_work_mut().lessons = Some(told.trim().into());
    }

    pub(super) fn episode_rested(&mut self, report: Arc<EpisodeReport>, now: Time) {
        let was_stopped = self.episode_work().is_some_and(|work| work.was_stopped);
        self.episode_work_mut().report = Some(report.clone());
        // The episode's own count survives a crash, which this run's does not.
        let work = self.work_mut();
        work.active = work.active.max(report.elapsed);
        report.warnings.iter().for_each(|warning| self.warn(warning.clone(), now));

        let Ending { status, stop, reason } = report.state.clone();
        let episode = self.learning().standing.episodes;
        let with_it = Ending { status, stop: stop.clone(), reason: format!("episode {episode}: {reason}") };
        match (status, &report.pending, report.due) {
            (Status::Cancelled, ..) => self.end_as(report.state.clone(), now),
            // A person's pause or cancel comes first, and the episode will say the same again.
            _ if self.state.requested.is_some() => {}
            (Status::Failed, ..) => self.end_as(with_it, now),
            (Status::Stopped, ..) if stop.as_deref() == Some("escalated") && !was_stopped => {
                self.episode_work_mut().was_stopped = true;
                self.end_as(with_it, now);
            }
            (Status::Succeeded | Status::Stopped, ..) => self.go_to(Stage::Reflect),
            (Status::Paused, Some(decision), _) => {
                self.save_work(now);
                self.record(Event::Gate(Box::new(decision.clone())), now);
            }
            (Status::Waiting, _, Some(until)) => self.wait(until, reason, now),
            (Status::Queued | Status::Running | Status::Waiting | Status::Paused, ..) => {}
        }
    }

    pub(super) fn convergence(&self) -> Option<Ending> {
        let reason = self.state.learning.as_ref()?.standing.converged(self.stop())?;
        Some(Ending { status: Status::Succeeded, stop: Some("rubric_threshold".into()), reason })
    }

    /// Precedes `loop_end`.
    pub(super) fn end_reflexion(&mut self, ending: &Ending, now: Time) {
        if let Some(learning) = &self.state.learning {
            let end = ReflexionEnd { ending: ending.clone(), summary: learning.summary() };
            self.record(Event::ReflexionEnd(Box::new(end)), now);
        }
    }
}
