//! Where Reflexion and optimize take over from the plain loop.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::{CallPlan, Callee, Ending, EpisodeReport, Next, Run, Stage};
use crate::domain::call::{Allowance, Phase, Reply};
use crate::domain::files::Sealed;
use crate::domain::optimize::Side;
use crate::domain::reflexion::Memory;
use crate::domain::time::Time;

/// An effect that only a layer asks for.
#[derive(Debug)]
pub enum LayerTask {
    /// Drive the open episode, creating it if need be, until it rests.
    Episode,
    /// Read a named memory.
    Recall(String),
    /// Make the second worktree hold this checkpoint.
    Mirror(String),
    /// Run `setup` or verify in the second worktree.
    Build(CallPlan),
    /// Note that the second worktree is built from this checkpoint.
    MarkBuilt(String),
    Measure(Side, CallPlan),
    /// Make the files match a checkpoint, and commit them.
    Settle {
        checkpoint: String,
        message: String,
    },
    /// Remove the second worktree.
    DropMirror,
}

words! {
    /// What the second worktree needs before it can be measured.
    pub enum Readiness {
        NeedsSetup = "needs_setup",
        NeedsBuild = "needs_build",
        Built = "built",
    }
}

#[derive(Debug, Clone)]
pub enum LayerDone {
    Episode(Arc<EpisodeReport>),
    Recalled(Arc<Memory>),
    Mirrored(Readiness),
    /// It waited this long for its turn to measure, and has measured nothing yet.
    Waited(Duration),
    Settled(Arc<Sealed>),
    MirrorDropped,
}

/// `Break` holds the layer's move; `Continue` leaves the move to the plain loop.
pub(super) type Move = ControlFlow<Option<Next>>;

pub(super) fn perform(task: LayerTask) -> Option<Next> {
    Some(Next::Layer(Box::new(task)))
}

impl Run {
    pub(super) fn layer_turn(&mut self, now: Time) -> Move {
        if self.spec.reflexion.is_some() {
            self.reflexion_turn(now)
        } else if self.spec.optimize.is_some() {
            self.optimize_turn(now)
        } else {
            Move::Continue(())
        }
    }

    pub(super) fn absorb_layer(&mut self, done: LayerDone, now: Time) {
        match done {
            LayerDone::Episode(report) => self.episode_rested(report, now),
            LayerDone::Recalled(memory) => self.recalled(&memory),
            LayerDone::Mirrored(readiness) => self.trial_mut().mirror = Some(readiness),
            LayerDone::Waited(waited) => self.waited_to_measure(waited),
            LayerDone::Settled(sealed) => self.settled(sealed),
            LayerDone::MirrorDropped => self.mirror_dropped(),
        }
    }

    /// Takes in the reply of a hook that a layer called, or why there is none.
    pub(super) fn layer_called(&mut self, result: Result<&Reply, String>, now: Time) {
        self.work_mut().round += 1;
        if self.state.work.stage == Stage::Measure {
            self.measure_called(result, now)
        } else {
            self.reflection_called(result)
        }
    }

    /// How the run ends, once its layer has nothing more to do.
    pub(super) fn layer_ending(&self) -> Option<Ending> {
        self.convergence().or_else(|| self.search_ending())
    }

    /// A call whose request is about `iteration`, and has `extra` added. Its output goes to `log`.
    pub(super) fn layer_call(
        &self,
        phase: Phase,
        callee: Callee,
        iteration: Option<u64>,
        extra: Value,
        log: String,
    ) -> CallPlan {
        let mut request = self.request(phase);
        request.iteration = iteration;
        request.idempotency_key += &format!(".{log}");
        request.extra.extend(if let Value::Object(fields) = extra { fields } else { Map::new() });
        CallPlan {
            callee,
            request,
            log,
            prompt: None,
            approved: false,
            allowance: Allowance::default(),
            limit_waits: self.state.work.limit_waits,
            continuation: None,
            dir: None,
            original_checks: false,
        }
    }
}
