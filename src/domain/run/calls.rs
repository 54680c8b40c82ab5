//! Which hook to call, and what to tell it.

use std::path::PathBuf;
use std::slice;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::{Ending, Next, Purpose, Run, Stage};
use crate::domain::call::{Allowance, Continuation, Phase, Request};
use crate::domain::decision::{DecisionKind, DecisionStatus};
use crate::domain::prompt::{self, History};
use crate::domain::spec::forms::OrOff;
use crate::domain::spec::{Hook, HookKind, Spec};
use crate::domain::time::Time;

/// Names a hook without copying it out of the spec.
#[derive(Debug, Clone)]
pub enum Callee {
    Setup,
    Gather,
    /// A rung of the ladder.
    Act(usize),
    Verify,
    Review,
    Finish,
    /// One that the spec does not hold, such as an edited command.
    Other(Box<Hook>),
}

impl Callee {
    pub fn hooks<'a>(&'a self, spec: &'a Spec) -> &'a [Hook] {
        match self {
            Self::Setup => spec.setup.as_slice(),
            Self::Gather => spec.gather.as_slice(),
            Self::Act(rung) => spec.acts().get(*rung..=*rung).unwrap_or_default(),
            Self::Verify => &spec.verify,
            Self::Review => spec.review.as_ref().and_then(OrOff::on).map_or(&[], slice::from_ref),
            Self::Finish => spec.finish.as_slice(),
            Self::Other(hook) => slice::from_ref(hook),
        }
    }
}

#[derive(Debug)]
pub struct CallPlan {
    pub callee: Callee,
    pub request: Request,
    /// The name of the log that takes its output.
    pub log: String,
    /// What an act is told, as text.
    pub prompt: Option<Arc<Value>>,
    pub approved: bool,
    pub allowance: Allowance,
    /// How many usage limits in a row it has waited out.
    pub limit_waits: u32,
    pub continuation: Option<Continuation>,
    /// Where an approved tool call runs.
    pub dir: Option<PathBuf>,
    /// Verify is to see the checks as they were at the start.
    pub original_checks: bool,
}

/// What would be wasteful to work out for every call. It is no part of the state.
#[derive(Debug, Default)]
pub(super) struct Cache {
    shared: OnceLock<Shared>,
    /// The prompt that this iteration's act was given.
    pub prompt: Option<Arc<Value>>,
}

#[derive(Debug)]
struct Shared {
    goal: Option<Arc<str>>,
    input: Arc<Value>,
    checks: String,
    key_prefix: String,
}

impl Run {
    fn shared(&self) -> &Shared {
        self.cache.shared.get_or_init(|| Shared {
            goal: self.spec.goal.as_deref().map(Arc::from),
            input: Arc::new(self.spec.input.clone()),
            checks: self.spec.verify.iter().map(Hook::to_string).collect::<Vec<_>>().join("\n"),
            // The time tells apart a run from a deleted one that had its id.
            key_prefix: format!("{}-{:x}", self.id(), self.origin.created_at.0),
        })
    }

    fn rung(&self) -> usize {
        let climbed = self.state.iterations / self.spec.climb_after.map_or(2, |after| after.get().into());
        usize::try_from(climbed).unwrap_or(usize::MAX).min(self.spec.acts().len().saturating_sub(1))
    }

    pub(super) fn act_hook(&self) -> Option<&Hook> {
        self.spec.acts().get(self.rung())
    }

    /// The spec's review, or a fresh agent where a check that already passed says little.
    pub(super) fn reviewer(&self) -> Option<Callee> {
        match &self.spec.review {
            Some(review) => review.on().map(|_| Callee::Review),
            None if self.check_says_little() && self.state.place.is_some() => self
                .act_hook()
                .filter(|hook| hook.agent().is_some())
                .map(|agent| Callee::Other(Box::new(agent.clone()))),
            None => None,
        }
    }

    /// The hook of the act, tool call or finish at hand, with any edit that a person made.
    pub(super) fn approved_callee(&self) -> Callee {
        let work = &self.state.work;
        let own = if work.stage == Stage::Finish { Callee::Finish } else { Callee::Act(self.rung()) };
        let Some(command) = &work.command else { return own };
        let kind = HookKind::Shell(command.clone());
        Callee::Other(Box::new(match own.hooks(&self.spec) {
            [hook] if work.stage != Stage::ToolCall => Hook { kind, ..hook.clone() },
            _ => kind.into(),
        }))
    }

    /// What a decision on the call at hand shows: the action, and its context.
    pub(super) fn approved_action(&self) -> (Arc<Value>, Value) {
        let work = &self.state.work;
        match (&work.command, self.approved_callee().hooks(&self.spec)) {
            (Some(command), _) => {
                let mut context = json!({"command": true});
                if let Some(held) = work.held.as_ref().filter(|_| work.stage == Stage::ToolCall) {
                    context["dir"] = json!(held.dir);
                } else if let Some(action) = work.action.as_ref().filter(|_| work.stage == Stage::Act) {
                    context["stdin"] = json!(action);
                }
                (Arc::new(command.as_str().into()), context)
            }
            (None, hooks) => {
                (work.action.clone().unwrap_or_default(), json!({"hook": hooks.first().map(Hook::to_string)}))
            }
        }
    }

    pub(super) fn may_repeat_approved(&self) -> bool {
        self.approved_callee().hooks(&self.spec).iter().all(|hook| hook.idempotent)
    }

    /// Plans a call. If a person approved it, `executing` goes into the commit that precedes it.
    pub(super) fn call(&mut self, phase: Phase, callee: Callee, now: Time) -> Option<Next> {
        let prompt = match self.prompt_for(phase) {
            Ok(prompt) => prompt,
            Err(ending) => {
                self.end_as(ending, now);
                return None;
            }
        };
        let approved = phase.has_effects() && self.state.work.approved;
        if approved && !self.is_executing() {
            self.save_work(now);
            self.mark(DecisionStatus::Executing, Arc::default(), now);
        }
        let mut request = self.request(phase);
        let work = &self.state.work;
        if work.action.is_none() && phase != Phase::ToolCall {
            request.action = prompt.clone().unwrap_or_default();
        }
        let held = work.held.as_deref();
        Some(Next::Call(Box::new(CallPlan {
            callee,
            log: match (phase, work.purpose, request.iteration) {
                (Phase::Setup | Phase::Finish, _, _) => phase.as_str().into(),
                (_, Purpose::Iteration | Purpose::Again, Some(iteration)) => iteration.to_string(),
                _ => "baseline".into(),
            },
            request,
            prompt: prompt.filter(|_| phase == Phase::Act),
            approved,
            allowance: match phase {
                Phase::Act if !approved => Allowance { time: self.time_for_act(now), ..self.allowance() },
                Phase::Act | Phase::Gather => Allowance { time: None, ..self.allowance() },
                // A pass beats every limit, so no limit cuts what leads to one.
                _ => Allowance::default(),
            },
            limit_waits: work.limit_waits,
            continuation: held
                .zip(work.fate.clone())
                .filter(|_| phase == Phase::Act)
                .map(|(call, fate)| Continuation { call: call.clone(), fate }),
            dir: held.filter(|_| phase == Phase::ToolCall).and_then(|call| call.dir.clone()),
            original_checks: work.stage == Stage::Recheck,
        })))
    }

    /// The rendered prompt, where the call needs one: as the action, or as a template over gather's.
    fn prompt_for(&mut self, phase: Phase) -> Result<Option<Arc<Value>>, Ending> {
        let work = &self.state.work;
        match phase {
            Phase::Act if work.action.is_none() || (self.spec.gather.is_some() && self.spec.prompt.is_some()) => {
                self.prompt().map(Some)
            }
            Phase::Act => Ok(work.action.clone()),
            Phase::Verify | Phase::Review
                if work.action.is_none() && work.purpose == Purpose::Iteration && !work.act_skipped =>
            {
                self.cache.prompt.clone().map_or_else(|| self.prompt(), Ok).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub(super) fn prompt(&mut self) -> Result<Arc<Value>, Ending> {
        let request = self.request(Phase::Act);
        let last_check = self.state.last_check.as_ref().map(|(detail, passed)| (&**detail, *passed));
        let history = History {
            checks: &self.shared().checks,
            last_check,
            attempts: &self.state.attempts,
            score: self.score_briefing(),
        };
        let prompt = match &self.spec.prompt {
            Some(template) => prompt::render(template, &request, &history)
                .map_err(|why| Ending::failed(format!("the prompt could not be rendered: {why}")))?,
            None => prompt::default(&request, &history),
        };
        Ok(self.cache.prompt.insert(Arc::new(prompt.into())).clone())
    }

    pub(super) fn request(&self, phase: Phase) -> Request {
        let (state, work, shared) = (&self.state, &self.state.work, self.shared());
        let iteration = match (phase, work.purpose) {
            (Phase::Setup, _) | (_, Purpose::Baseline) => None,
            (Phase::Finish, _) | (_, Purpose::Again) => Some(state.iterations.saturating_sub(1)),
            (_, Purpose::Iteration) => Some(state.iterations),
        };
        let again = state.last_step.as_ref().filter(|_| work.purpose == Purpose::Again);
        // Each finish decision, and each verify after a void one, is a call of its own.
        let (finishes, round) = (state.asked(DecisionKind::Finish), work.round);
        let serial = iteration.map_or(0, |iteration| iteration + 1);
        Request {
            run_id: self.origin.id.clone(),
            phase,
            iteration,
            idempotency_key: format!("{}-{}-{serial}-{finishes}-{round}", shared.key_prefix, phase.as_str()),
            goal: shared.goal.clone(),
            input: shared.input.clone(),
            action: again
                .map(|step| step.action.clone())
                .or(work.action.clone().filter(|_| phase != Phase::ToolCall))
                .unwrap_or_default(),
            observation: again.map_or(&work.observation, |step| &step.observation).clone(),
            previous: state.last_step.clone(),
            lessons: self.origin.lessons(),
            guidance: state.guidance.clone(),
            tokens_used: self.usage().tokens,
            elapsed: self.elapsed(),
            extra: self.origin.request_fields(),
        }
    }
}
