//! What follows an episode: its reward, its lesson, and at an epoch's end the contest of evaluators.
//! All of it is recorded in one commit.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Callee, EpisodeReport, Next, Run, episode_id};
use crate::domain::call::{Phase, Reply};
use crate::domain::event::Event;
use crate::domain::reflexion::{
    Contest, Deposit, Draft, Episode, EpisodeEnd, EpochBoundary, Lesson, LessonDecision, Memory, MemoryRules,
    Reflexion, Reward, Scored, Succession,
};
use crate::domain::spec::Hook;
use crate::domain::text;
use crate::domain::time::Time;

/// The replies so far, in the order in which they are asked for. An error says why a hook gave none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reflection {
    reward: Option<Result<Option<Reward>, String>>,
    draft: Option<Result<Draft, String>>,
    judged: Option<(LessonDecision, Option<Lesson>)>,
    /// Null if the rubric is to stay.
    proposal: Option<Result<Value, String>>,
    /// For each probe, the incumbent's score and then the candidate's.
    probe_scores: Vec<f64>,
    probe_error: Option<String>,
}

impl Run {
    pub(super) fn reflect(&mut self, reflexion: &Reflexion, now: Time) -> Option<Next> {
        let work = self.episode_work().cloned().unwrap_or_default();
        let (report, so_far) = (work.report.expect("an episode's report leads to this stage"), work.reflection);
        let rubric = self.learning().evaluator.as_ref().map(|evaluator| evaluator.rubric.clone());

        let Some(reward) = so_far.reward.clone() else {
            let Some(evaluator) = &reflexion.evaluator else {
                self.reflection_mut().reward = Some(Ok(None));
                return None;
            };
            return self.consult(
                Phase::Evaluator,
                evaluator,
                json!({"rubric": rubric, "outcome": report.legacy.last_step}),
            );
        };
        if so_far.draft.is_none() {
            return self.draw_lesson(reflexion, &report, reward);
        }
        let Some((decision, lesson)) = so_far.judged.clone() else { return self.recall(reflexion) };

        let episode = self.finished_episode(reflexion, &report, reward.unwrap_or_default(), lesson);
        let mut after = self.learning().clone();
        after.close_episode(&episode, &reflexion.memory);
        // After a person asked for more, an unbacked episode must not succeed on the streak before it.
        let converged = episode.score.is_some() && after.standing.converged(self.stop()).is_some();
        let fires =
            self.limit_reached().is_some() || self.stop().0.iter().any(|one| after.standing.fires(one).is_some());
        let mut boundary = None;
        if after.standing.episodes.is_multiple_of(reflexion.epoch_len) && !converged && !fires {
            let epoch = after.epochs + 1;
            if let Some((phase, hook, extra)) = next_in_contest(reflexion, &so_far, rubric.unwrap_or_default(), epoch) {
                return self.consult(phase, hook, extra);
            }
            boundary = Some(self.epoch_boundary(reflexion, &so_far, epoch));
        }

        let rules = &reflexion.memory;
        let deposit = |name| Deposit { name, max_lessons: rules.max_lessons, lesson: episode.lesson.clone() };
        self.changes.deposit = rules.name.clone().map(deposit);
        let (usage, escalate) = (self.state.work.usage(), self.state.work.question.clone());
        self.record(Event::LessonDecision(Box::new(decision)), now);
        let end = EpisodeEnd { episode, converged, usage, escalate, legacy: report.legacy.clone() };
        self.record(Event::EpisodeEnd(Box::new(end)), now);
        if let Some(boundary) = boundary {
            self.record(Event::EpochBoundary(Box::new(boundary)), now);
        }
        Some(Next::Commit)
    }

    fn reflection_mut(&mut self) -> &mut Reflection {
        &mut self.episode_work_mut().reflection
    }

    /// Calls a hook, unless a budget is used up. Leads to [`Run::reflection_called`].
    fn consult(&mut self, phase: Phase, hook: &Hook, mut extra: Value) -> Option<Next> {
        if let Some(ending) = self.limit_reached() {
            self.reflection_called(Err(format!("it was not called: {}", ending.reason)));
            return None;
        }
        let episode = self.learning().standing.episodes;
        extra["episode"] = json!(episode);
        let mut plan =
            self.layer_call(phase, Callee::Other(Box::new(hook.clone())), None, extra, format!("reflect-{episode}"));
        plan.allowance = self.allowance();
        // A probe is scored by its outcome alone.
        plan.request.previous = None;
        if self.episode_work().is_some_and(|work| work.reflection.judged.is_none()) {
            plan.request.lessons = self.episode_work().and_then(|work| work.lessons.clone()).unwrap_or_default();
            if let Some(task) = self.spec.reflexion.as_ref().and_then(|reflexion| reflexion.task(episode)) {
                plan.request.input = task.clone().into();
            }
        }
        Some(Next::Call(Box::new(plan)))
    }

    pub(super) fn reflection_called(&mut self, result: Result<&Reply, String>) {
        let rules = self.spec.reflexion.as_ref().map(|reflexion| reflexion.memory.clone()).unwrap_or_default();
        let so_far = self.reflection_mut();
        if so_far.reward.is_none() {
            so_far.reward = Some(
                result.map(|reply| reply.score.map(Reward::from)).map_err(|why| format!("the evaluator failed: {why}")),
            );
        } else if so_far.draft.is_none() {
            let draft = |reply: &Reply| Draft {
                lesson: reply.lesson.as_deref().map(|lesson| rules.cut(lesson)),
                provenance: reply.provenance.as_deref().map(|cited| text::head(cited.trim(), 200).into()),
            };
            so_far.draft = Some(result.map(draft).map_err(|why| format!("reflect failed: {why}")));
        } else if so_far.proposal.is_none() {
            so_far.proposal = Some(result.map(|reply| reply.rubric.clone().unwrap_or_default()));
        } else {
            match result.and_then(|reply| reply.score.ok_or_else(|| "it gave no score".into())) {
                Ok(score) => so_far.probe_scores.push(score),
                Err(why) => so_far.probe_error = Some(why),
            }
        }
    }

    fn draw_lesson(
        &mut self,
        reflexion: &Reflexion,
        report: &EpisodeReport,
        reward: Result<Option<Reward>, String>,
    ) -> Option<Next> {
        let spec = self.spec.clone();
        let mut standing = self.learning().standing.clone();
        standing.count(report.signal.aggregate(&reflexion.axes));
        // An agent costs money, so by default it is asked only for a lesson that can be stored and read.
        let has_reader = reflexion.memory.name.is_some() || standing.converged(self.stop()).is_none();
        let agent = spec.acts().iter().find(|hook| hook.agent().is_some());
        let draft = match (reward, reflexion.reflect.as_ref().or(agent.filter(|_| has_reader && report.signal.backed)))
        {
            (Err(why), _) => Err(why),
            (Ok(reward), Some(hook)) => {
                return self.consult(
                    Phase::Reflect,
                    hook,
                    json!({"steps": report.steps, "signal": report.signal, "reward": reward}),
                );
            }
            (Ok(_), None) if agent.is_some() => Ok(Draft::default()),
            (Ok(_), None) => Ok(Draft::from_checks(&report.steps)),
        };
        self.reflection_mut().draft = Some(draft);
        None
    }

    pub(super) fn judge_lesson(&mut self, memory: &Memory, rules: &MemoryRules) {
        let Some(work) = self.episode_work() else { return };
        let (Some(report), Some(offered)) = (&work.report, &work.reflection.draft) else { return };
        let (episode, draft) = (self.learning().standing.episodes, offered.clone().unwrap_or_default());
        let admit = || {
            offered.as_ref().map_err(String::as_str)?;
            let text = rules.cut(draft.lesson.as_deref().ok_or("no lesson was offered")?);
            let (step, id) = (draft.support(&report.steps, &report.signal)?, Lesson::id_of(&text));
            if memory.holds(&id) {
                return Err("it is a duplicate of a lesson that the memory holds");
            }
            let (run_id, iteration, provenance) = (self.id().into(), step.iteration, step.signature.clone());
            Ok(Lesson {
                id,
                text,
                support: 1.0,
                run_id,
                episode,
                iteration,
                provenance,
                memory_episode: memory.episodes,
            })
        };
        let admitted = admit();
        let reason = admitted
            .as_ref()
            .map_or_else(|why| why.to_string(), |lesson| format!("it cites step {}", lesson.iteration));
        let lesson = admitted.ok();
        let decision = LessonDecision {
            episode,
            stored: lesson.is_some(),
            reason,
            lesson: draft.lesson,
            provenance: draft.provenance,
        };
        self.reflection_mut().judged = Some((decision, lesson));
    }

    fn finished_episode(
        &self,
        reflexion: &Reflexion,
        report: &EpisodeReport,
        reward: Option<Reward>,
        lesson: Option<Lesson>,
    ) -> Episode {
        let (learning, usage) = (self.learning(), self.state.work.usage());
        Episode {
            episode: learning.standing.episodes,
            run_id: episode_id(self.id(), learning.standing.episodes),
            epoch: learning.epochs,
            evaluator_version: learning.evaluator_version(),
            status: report.state.status,
            stop: report.state.stop.clone(),
            reason: report.state.reason.clone(),
            iterations: report.iterations,
            signal: report.signal.clone(),
            score: report.signal.aggregate(&reflexion.axes),
            reward,
            lesson,
            tokens: usage.tokens,
            cost_usd: usage.cost_usd(),
            duration: self.state.work.active,
        }
    }

    fn epoch_boundary(&self, reflexion: &Reflexion, so_far: &Reflection, epoch: u64) -> EpochBoundary {
        let mut boundary = EpochBoundary {
            epoch,
            outcome: Succession::Unchanged,
            reason: "no rubric was proposed".into(),
            test: None,
            candidate: None,
            incumbent_agreement: None,
            candidate_agreement: None,
            evaluator_version: self.learning().evaluator_version(),
        };
        match &so_far.proposal {
            None | Some(Ok(Value::Null)) => return boundary,
            Some(Err(why)) => return EpochBoundary { reason: format!("propose_rubric failed: {why}"), ..boundary },
            Some(Ok(rubric)) => {
                (boundary.outcome, boundary.candidate) = (Succession::Rejected, reflexion.evaluator_with(rubric, epoch))
            }
        }
        if let Some(why) = &so_far.probe_error {
            return EpochBoundary { reason: format!("the evaluator failed on a probe: {why}"), ..boundary };
        }
        let scores = reflexion.held_out.iter().zip(so_far.probe_scores.as_chunks().0);
        let scored: Vec<_> =
            scores.map(|(probe, &[incumbent, candidate])| Scored { probe, incumbent, candidate }).collect();
        let contest = Contest::hold(&scored, Some(epoch), reflexion.epsilon, reflexion.delta);
        boundary.incumbent_agreement = Some(contest.incumbent_agreement);
        boundary.candidate_agreement = Some(contest.candidate_agreement);
        match contest.failure {
            Some((test, reason)) => EpochBoundary { test: Some(test), reason, ..boundary },
            None => EpochBoundary {
                outcome: Succession::Promoted,
                reason: "it passed all three tests".into(),
                evaluator_version: boundary.candidate.as_ref().map(|candidate| candidate.version.clone()),
                ..boundary
            },
        }
    }
}

/// The next call that an epoch's end needs. A probe's request holds its outcome, and never its gold label.
fn next_in_contest<'a>(
    reflexion: &'a Reflexion,
    so_far: &Reflection,
    incumbent: Value,
    epoch: u64,
) -> Option<(Phase, &'a Hook, Value)> {
    let Some(proposal) = &so_far.proposal else {
        return Some((
            Phase::ProposeRubric,
            reflexion.propose_rubric.as_ref()?,
            json!({"rubric": incumbent, "epoch": epoch}),
        ));
    };
    let candidate = proposal.as_ref().ok().filter(|rubric| !rubric.is_null() && so_far.probe_error.is_none())?;
    let scored = so_far.probe_scores.len();
    let (probe, rubric) =
        (reflexion.held_out.get(scored / 2)?, if scored.is_multiple_of(2) { &incumbent } else { candidate });
    Some((Phase::Evaluator, reflexion.evaluator.as_ref()?, json!({"rubric": rubric, "outcome": probe.outcome})))
}
