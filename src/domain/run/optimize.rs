//! Keep or revert: measuring a step that passed, and leaving the files and the branch at the best state.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::layers::{Move, perform};
use super::{CallPlan, Callee, Ending, FilesTask, LayerTask, Next, Purpose, Readiness, Run, Stage, State, Status};
use crate::domain::call::{Phase, Reply};
use crate::domain::event::Event;
use crate::domain::files::{Audit, Sealed};
use crate::domain::optimize::{Best, Comparison, Direction, Optimize, Search, Side, Trial, figure};
use crate::domain::spec::Hook;
use crate::domain::text;
use crate::domain::time::Time;

/// A benchmark may fail now and then. If it keeps failing on the best state, no step can be kept.
const RETRIES_ON_BEST: u32 = 2;

/// The measuring of the step in flight, or of the baseline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialWork {
    /// What the second worktree, which holds the best state, still needs.
    pub mirror: Option<Readiness>,
    /// It is built, and has yet to be marked so.
    just_built: bool,
    comparison: Comparison,
    /// How often `measure` has failed on the best state.
    best_failures: u32,
    pub verdict: Option<Trial>,
    /// The files and the branch are at the best state.
    settled: bool,
}

impl State {
    pub(super) fn apply_measured(&mut self, best: &Best) {
        self.search = Some(Box::new(Search::from_baseline(best)));
        self.verified = self.baseline.as_ref().filter(|baseline| baseline.passed).map(|_| best.checkpoint.clone());
        self.question = self.work.question.take();
        self.close_work(self.work.usage(), self.work.active, false);
    }
}

impl Run {
    pub(super) fn optimize_turn(&mut self, now: Time) -> Move {
        let spec = self.spec.clone();
        let Some(rules) = &spec.optimize else { return Move::Continue(()) };
        let work = &self.state.work;
        Move::Break(match (work.stage, self.state.search.as_deref().cloned()) {
            (Stage::Boundary | Stage::Passed, _) if self.state.question.is_some() => return Move::Continue(()),
            (Stage::Boundary, None) => self.moved_to(Stage::Measure),
            (Stage::Boundary, Some(search)) if self.search_is_over(rules, &search) => self.wrap_up(),
            (Stage::Measure, None) => self.measure_baseline(rules, now),
            (Stage::Measure, Some(search)) => self.compare(rules, &search.best),
            (Stage::Record, Some(search)) if work.purpose == Purpose::Iteration => return self.settle(&search.best),
            (Stage::Passed, Some(search)) if !search.has_succeeded(rules) => {
                self.go_to(Stage::Boundary);
                self.search_ending().into_iter().for_each(|ending| self.end_as(ending, now));
                None
            }
            (Stage::Passed, _) if self.trial().mirror.is_none() => perform(LayerTask::DropMirror),
            _ => return Move::Continue(()),
        })
    }

    fn moved_to(&mut self, stage: Stage) -> Option<Next> {
        self.go_to(stage);
        None
    }

    pub(super) fn trial_mut(&mut self) -> &mut TrialWork {
        self.work_mut().trial.get_or_insert_default()
    }

    fn trial(&self) -> TrialWork {
        self.state.work.trial.as_deref().cloned().unwrap_or_default()
    }

    /// A person who asks for more work after the end gets at least one more step, within the limits.
    fn search_is_over(&self, rules: &Optimize, search: &Search) -> bool {
        self.limit_reached().is_some() || (rules.reaches_target(search.best.score) && !self.state.work.sent_back)
    }

    /// After a revert, verify runs again, so that no build output of the rejected step survives.
    fn wrap_up(&mut self) -> Option<Next> {
        if self.state.verified.is_some() {
            return self.moved_to(Stage::Passed);
        }
        let work = self.work_mut();
        work.check_for(Purpose::Again);
        // The best state had its review when it was kept.
        work.reviewed = true;
        None
    }

    pub(super) fn search_ending(&self) -> Option<Ending> {
        let (rules, search) = (self.spec.optimize.as_ref()?, self.state.search.as_ref()?);
        let Ending { stop, reason, .. } = match rules.target.filter(|_| rules.reaches_target(search.best.score)) {
            Some(target) => Ending::stopped("target", format!("reached the target of {}", figure(target))),
            None => self.limit_reached()?,
        };
        let status = if search.has_succeeded(rules) { Status::Succeeded } else { Status::Stopped };
        Some(Ending { status, stop, reason: format!("{reason}; {}", search.summary(rules)) })
    }

    /// Why there is nothing to optimize, after a verify that was no step has failed.
    pub(super) fn broken_best(&self, detail: Option<&str>) -> Ending {
        let when = if self.state.search.is_some() {
            "at the best state, where it had passed"
        } else {
            "before any change, and optimize keeps only what passes"
        };
        let said = crate::domain::checks::headline(detail.unwrap_or_default());
        Ending::failed(format!("verify fails {when}: {}", text::one_line(said, 300)))
    }

    fn measure_baseline(&mut self, rules: &Optimize, now: Time) -> Option<Next> {
        let Some(checkpoint) = self.state.work.before.clone() else { return Some(Next::Files(FilesTask::Checkpoint)) };
        let Some((score, samples)) = self.trial().comparison.baseline(rules) else {
            return self.sample(rules, Side::Candidate, None);
        };
        self.save_work(now);
        self.record(Event::Measured(Box::new(Best { score, samples, checkpoint, iteration: None })), now);
        None
    }

    fn compare(&mut self, rules: &Optimize, best: &Best) -> Option<Next> {
        let trial = self.trial();
        let build =
            |phase, callee| perform(LayerTask::Build(self.measuring_call(phase, callee, Side::Best, best.iteration)));
        match trial.mirror {
            None => perform(LayerTask::Mirror(best.checkpoint.clone())),
            Some(Readiness::Built) => match trial.comparison.verdict(rules) {
                Some(verdict) => self.judged(verdict),
                None if trial.comparison.next_side() == Side::Best => self.sample(rules, Side::Best, best.iteration),
                None => self.sample(rules, Side::Candidate, Some(self.state.iterations)),
            },
            Some(Readiness::NeedsSetup) if self.spec.setup.is_some() => build(Phase::Setup, Callee::Setup),
            // Only a process can build anything in a folder.
            Some(_) if !trial.just_built && self.spec.verify.iter().any(Hook::is_local) => {
                build(Phase::Verify, Callee::Verify)
            }
            Some(_) => perform(LayerTask::MarkBuilt(best.checkpoint.clone())),
        }
    }

    fn sample(&self, rules: &Optimize, side: Side, iteration: Option<u64>) -> Option<Next> {
        let callee = Callee::Other(Box::new(rules.measure.clone()));
        perform(LayerTask::Measure(side, self.measuring_call(Phase::Measure, callee, side, iteration)))
    }

    /// `iteration` is the one that made the files at hand.
    fn measuring_call(&self, phase: Phase, callee: Callee, side: Side, iteration: Option<u64>) -> CallPlan {
        let log = if self.state.search.is_some() { self.state.iterations.to_string() } else { "baseline".into() };
        self.layer_call(phase, callee, iteration, json!({"side": side}), log)
    }

    /// Samples count only if they were taken in one turn, and waiting for it is no active time.
    pub(super) fn waited_to_measure(&mut self, waited: Duration) {
        self.trial_mut().comparison = Comparison::default();
        let active = &mut self.work_mut().active.0;
        *active = active.saturating_sub(waited);
    }

    pub(super) fn measure_called(&mut self, result: Result<&Reply, String>, now: Time) {
        let (spec, trial, is_baseline) = (self.spec.clone(), self.trial(), self.state.search.is_none());
        let Some(rules) = &spec.optimize else { return };
        if !is_baseline && trial.mirror != Some(Readiness::Built) {
            return self.mirror_built(result, now);
        }
        let side = if is_baseline { Side::Candidate } else { trial.comparison.next_side() };
        match (result.and_then(|reply| rules.score(reply)), side) {
            (Ok(score), _) => self.trial_mut().comparison.add(side, score),
            (Err(why), _) if is_baseline => {
                self.end_as(Ending::failed(format!("the baseline could not be measured: {why}")), now)
            }
            (Err(why), Side::Candidate) => drop(self.judged(Trial::unmeasured(format!("measure failed: {why}")))),
            (Err(_), Side::Best) if trial.best_failures < RETRIES_ON_BEST => self.trial_mut().best_failures += 1,
            (Err(why), Side::Best) => {
                self.work_mut().trial = None;
                self.end_as(
                    Ending::failed(format!("measure fails on the best state, in the second worktree: {why}")),
                    now,
                )
            }
        }
    }

    /// A stale build of the best state would make any candidate look good, so a failed build fails the run.
    fn mirror_built(&mut self, result: Result<&Reply, String>, now: Time) {
        let was_setup = self.trial().mirror == Some(Readiness::NeedsSetup) && self.spec.setup.is_some();
        let why = match result {
            Ok(reply) if was_setup && reply.failed != Some(true) => {
                return self.trial_mut().mirror = Some(Readiness::NeedsBuild);
            }
            Ok(reply) if !was_setup && reply.goal_met == Some(true) => return self.trial_mut().just_built = true,
            Ok(reply) if was_setup => {
                format!("setup failed: {}", text::of_value(&reply.observation.clone().unwrap_or_default()))
            }
            Ok(reply) => format!("verify failed: {}", reply.detail.as_deref().unwrap_or_default()),
            Err(why) => why,
        };
        self.work_mut().trial = None;
        let reason = format!("the best state could not be built in the second worktree: {}", text::one_line(&why, 600));
        self.end_as(Ending::failed(reason), now);
    }

    fn judged(&mut self, verdict: Trial) -> Option<Next> {
        let accepted_checks = self.state.work.audit.as_deref().filter(|_| verdict.kept).and_then(changed_checks);
        self.trial_mut().verdict = Some(Trial { accepted_checks, ..verdict });
        self.moved_to(Stage::Record)
    }

    /// Comes before the step is recorded.
    fn settle(&mut self, best: &Best) -> Move {
        let (work, trial) = (&self.state.work, self.trial());
        let Some(verdict) = trial.verdict else {
            return Move::Break(match (work.passed(), work.files.as_ref().is_some_and(|files| files.changed > 0)) {
                (true, true) => self.moved_to(Stage::Measure),
                (true, false) => self.judged(Trial::unmeasured("it changed no file")),
                (false, _) if work.verdict.is_none() => self.judged(Trial::unmeasured("the action was not approved")),
                (false, _) if work.reviewed => self.judged(Trial::unmeasured("the review did not approve")),
                (false, _) => self.judged(Trial::unmeasured("the check did not pass")),
            });
        };
        if trial.settled {
            return Move::Continue(());
        }
        Move::Break(match work.audit.as_ref().filter(|_| verdict.kept) {
            Some(audit) => {
                let subject = text::one_line(self.spec.goal.as_deref().unwrap_or("Improve the score"), 68);
                let message = format!(
                    "{subject}\n\nStep {} of loopgate run {} scored {}.",
                    self.state.iterations,
                    self.id(),
                    verdict.reason
                );
                perform(LayerTask::Settle { checkpoint: audit.tree.clone(), message })
            }
            None => self.go_back_to(best),
        })
    }

    /// It commits only if the act did, to undo that.
    fn go_back_to(&self, best: &Best) -> Option<Next> {
        perform(LayerTask::Settle { checkpoint: best.checkpoint.clone(), message: self.revert_message() })
    }

    fn revert_message(&self) -> String {
        format!("Go back to the best state\n\nloopgate run {} did not keep the last change.", self.id())
    }

    /// The checkpoint of an optimization's best state, and the message of a commit that goes back to it.
    pub fn way_back(&self) -> Option<(String, String)> {
        self.state.search.as_ref().map(|search| (search.best.checkpoint.clone(), self.revert_message()))
    }

    pub(super) fn settled(&mut self, sealed: Arc<Sealed>) {
        let trial = self.trial_mut();
        trial.settled = true;
        if let Some(kept) = trial.verdict.as_mut().filter(|verdict| verdict.kept) {
            kept.commit.clone_from(&sealed.commit);
        }
    }

    pub(super) fn mirror_dropped(&mut self) {
        match self.state.work.ending {
            Some(_) => self.work_mut().sealed = Some(Arc::default()),
            None => self.trial_mut().mirror = Some(Readiness::NeedsSetup),
        }
    }

    /// Takes the place of committing the files as they are: the branch only ever gets what was kept.
    pub(super) fn conclude_search(&mut self, status: Status) -> Option<Next> {
        if status != Status::Failed && self.trial().verdict.is_some_and(|verdict| verdict.kept) {
            // The step will never be recorded, so the branch must not stay ahead of the journal.
            self.work_mut().trial = None;
        }
        let mid_step = self.state.work.before.is_some() && !self.trial().settled;
        match &self.state.search {
            // A failed run can be resumed, and goes on with its step.
            _ if status == Status::Failed => self.work_mut().sealed = Some(Arc::default()),
            Some(search) if mid_step => return self.go_back_to(&search.best),
            _ => return perform(LayerTask::DropMirror),
        }
        None
    }

    /// Whether the checks differ in a way that nobody has accepted. Any of them may be what measures.
    pub(super) fn checks_are_unaccepted(&self, audit: &Audit) -> bool {
        let accepted = self.state.search.as_ref().and_then(|search| search.accepted_checks.as_ref());
        changed_checks(audit).is_some_and(|changed| Some(&changed) != accepted)
    }

    /// What the prompt says of the score.
    pub(super) fn score_briefing(&self) -> Option<String> {
        let (rules, search) = (self.spec.optimize.as_ref()?, self.state.search.as_ref()?);
        let better = if rules.direction == Direction::Min { "Lower" } else { "Higher" };
        let (baseline, best) = (figure(search.baseline), figure(search.best.score));
        let mut briefing = format!(
            "It is measured by: {}\n\n{better} is better. It was {baseline} at the start, and is {best} now.",
            rules.measure
        );
        if let Some(target) = rules.target {
            _ = write!(briefing, " The target is {}.", figure(target));
        }
        _ = write!(
            briefing,
            "\n\nTry one idea. It is kept only if the check passes and the score improves by at least {}% in repeated \
             measurements; otherwise all of it is reverted. The files are at the best state so far. Do not repeat an \
             idea that was reverted, and do not change tests or benchmarks. End by saying in one sentence what you tried.",
            figure(rules.min_gain * 100.0)
        );
        Some(briefing)
    }
}

fn changed_checks(audit: &Audit) -> Option<String> {
    (!audit.touched.is_empty()).then(|| text::fingerprint(&json!([audit.touched, audit.diff])))
}
