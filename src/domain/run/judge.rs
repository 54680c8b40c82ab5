//! From verify's reply to the recorded step: whether a pass counts.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::{Ending, FilesTask, Next, Purpose, Run, Stage, Verdict};
use crate::domain::call::{Allowance, Reply};
use crate::domain::decision::{DecisionKind, DecisionStatus};
use crate::domain::event::{Check, Event};
use crate::domain::files::Audit;
use crate::domain::spec::Hook;
use crate::domain::spec::forms::FlagOr;
use crate::domain::step::Step;
use crate::domain::text;
use crate::domain::time::{Period, Time};

/// A flaky test must not look like tampering, so a failed recheck is tried once more.
const RECHECKS: u32 = 2;

impl Run {
    /// The check passed before any work on the goal, so passing it shows little.
    pub(super) fn check_says_little(&self) -> bool {
        self.spec.goal.is_some()
            && self.spec.optimize.is_none()
            && self.state.baseline.as_ref().is_some_and(|baseline| baseline.passed)
    }

    pub(super) fn verified(&mut self, reply: &Reply, now: Time) {
        let ran_nothing = reply.tests.as_ref().is_some_and(|tests| tests.ran_nothing());
        let passed = reply.goal_met == Some(true);
        if self.state.work.stage == Stage::Recheck && !self.state.work.passed() {
            return self.rescored(reply);
        }
        if self.state.work.stage == Stage::Recheck {
            return self.rechecked(passed && !ran_nothing, reply, now);
        }
        if let (Purpose::Baseline, Some(why)) = (self.state.work.purpose, &reply.cannot_start) {
            let reason = format!(
                "the check cannot start: {why}. If the act is meant to make it runnable, set `verify_first = false`"
            );
            return self.end_as(Ending::failed(reason), now);
        }
        let work = self.work_mut();
        work.stage = Stage::Record;
        work.polling_since.get_or_insert(work.active);
        work.verdict = Some(Verdict {
            passed,
            detail: reply.detail.clone(),
            score: reply.score,
            components: reply.components.clone().unwrap_or_default(),
            unbacked: reply.backed == Some(false),
            vetoed: false,
            tests: reply.tests.clone(),
        });
        if !passed {
            if self.poll_delay(now).is_some() {
                self.work_mut().round += 1;
                self.go_to(Stage::Poll);
            } else if self.scores_without_passing(reply) {
                self.go_to(Stage::Audit);
            }
        } else if ran_nothing {
            self.work_mut().veto("The check exited 0, but it ran no tests, which is no pass.");
        } else if let Some(why) = self.why_the_pass_says_nothing() {
            self.work_mut().veto(why);
        } else if self.state.work.purpose != Purpose::Baseline {
            self.go_to(if self.state.place.is_some() { Stage::Audit } else { Stage::Review });
        }
    }

    /// How long until the next poll of verify, if there is to be one.
    pub(super) fn poll_delay(&self, now: Time) -> Option<Duration> {
        let work = &self.state.work;
        let within = self.spec.verify_within.filter(|_| work.purpose == Purpose::Iteration && !work.act_skipped)?.0;
        let polled = work.active.0.saturating_sub(work.polling_since?.0);
        let left = within.saturating_sub(polled).min(self.time_for_act(now).unwrap_or(Duration::MAX));
        let Allowance { tokens, cost_usd, .. } = self.allowance();
        (!left.is_zero() && tokens != Some(0) && cost_usd != Some(0.0))
            .then(|| (polled / 4).clamp(Duration::from_millis(100), Duration::from_secs(10)).min(left))
    }

    fn why_the_pass_says_nothing(&self) -> Option<&'static str> {
        let work = &self.state.work;
        if !self.check_says_little() || work.purpose != Purpose::Iteration {
            return None;
        }
        if work.failed || work.act_skipped {
            return Some(
                "The check passes, as it did at the start, but the act did not finish, so the goal is not shown to be met.",
            );
        }
        let unchanged = work.files.as_ref().is_some_and(|files| files.edits.is_none());
        unchanged.then_some(
            "The check passes, as it did at the start, but no act has changed a file, so the goal is not met.",
        )
    }

    fn protects_checks(&self) -> bool {
        self.spec.protect != Some(FlagOr::Flag(false))
    }

    /// An episode's score can end its outer run without a pass, so changed checks must not raise it either.
    fn scores_without_passing(&self, reply: &Reply) -> bool {
        let is_protected = self.state.place.is_some() && self.protects_checks();
        self.origin.episode.is_some() && is_protected && reply.score.is_some_and(|score| score > 0.0)
    }

    /// Holds a score that is no pass to what the `original` checks gave.
    fn rescored(&mut self, original: &Reply) {
        let lower = |own: &mut f64, original: f64| *own = own.min(original.max(0.0));
        let score = original.score.unwrap_or(f64::from(u8::from(original.goal_met == Some(true))));
        let work = self.work_mut();
        let verdict = work.verdict.get_or_insert_default();
        verdict.score.iter_mut().for_each(|own| lower(own, score));
        for (name, own) in &mut verdict.components {
            lower(own, original.components.as_ref().and_then(|all| all.get(name)).copied().unwrap_or(0.0));
        }
        work.stage = Stage::Record;
    }

    pub(super) fn audited(&mut self, audit: Arc<Audit>, now: Time) {
        let is_optimizing = self.spec.optimize.is_some();
        let touched = self.protects_checks()
            && if is_optimizing { self.checks_are_unaccepted(&audit) } else { !audit.touched.is_empty() };
        let work = self.work_mut();
        (work.audit, work.failed_rechecks) = (Some(audit), 0);
        if touched && is_optimizing {
            self.ask_about_tampering(
                "verify passes, but the checks or what measures have changed, so scores may not compare",
                None,
                now,
            );
        } else if touched {
            work.round += 1;
            work.stage = Stage::Recheck;
        } else if work.passed() {
            self.hold_to_floor(now);
        } else {
            work.stage = Stage::Record;
        }
    }

    fn rechecked(&mut self, passed: bool, reply: &Reply, now: Time) {
        if passed {
            return self.hold_to_floor(now);
        }
        let work = self.work_mut();
        (work.failed_rechecks, work.round) = (work.failed_rechecks + 1, work.round + 1);
        if work.failed_rechecks >= RECHECKS {
            self.ask_about_tampering(
                "verify passes, but not with the checks as they were at the start",
                reply.detail.as_deref(),
                now,
            );
        }
    }

    fn warn_without_floor(&mut self, now: Time) {
        let why = match &self.state.baseline {
            Some(baseline) if baseline.tests.as_ref().is_some_and(|tests| !tests.ran_nothing()) => return,
            Some(_) => "the baseline reported no tests (`junit` can name a report)",
            None => "there is no baseline",
        };
        if self.state.place.is_some() && self.protects_checks() {
            self.warn(format!("the run has no floor for the number of tests that must pass: {why}"), now);
        }
    }

    fn hold_to_floor(&mut self, now: Time) {
        self.warn_without_floor(now);
        let floor = self
            .state
            .baseline
            .as_ref()
            .and_then(|baseline| baseline.tests.as_deref())
            .filter(|_| self.protects_checks());
        let tests = self.state.work.verdict.as_ref().and_then(|verdict| verdict.tests.as_deref());
        match floor.and_then(|floor| floor.shortfall(tests)) {
            Some(why) => self.ask_about_tampering(&format!("verify passes, but {why}"), None, now),
            None => self.go_to(Stage::Review),
        }
    }

    fn ask_about_tampering(&mut self, why: &str, detail: Option<&str>, now: Time) {
        let audit = self.state.work.audit.clone().unwrap_or_default();
        let reason = match audit.touched.as_slice() {
            [] => why.into(),
            files => format!("{why}; changed: {}", text::one_line(&files.join(", "), 1000)),
        };
        let action = Arc::new(json!({"files": audit.touched, "diff": audit.diff}));
        let mut context = json!({"detail": detail});
        let commands = || self.spec.verify.iter().chain(self.spec.optimize.iter().map(|rules| &rules.measure));
        let is_run = |file: &&String| commands().filter_map(Hook::command).any(|command| command.contains(*file));
        if let Some(file) = audit.touched.iter().find(is_run).filter(|_| self.spec.protect.is_none()) {
            context["why"] =
                format!("{file} counts as a check because the spec runs it; `protect` names the checks instead").into();
        }
        self.ask(DecisionKind::Tamper, action, reason, context, now);
    }

    pub(super) fn reviewed(&mut self, reply: &Reply) {
        let can_write = self.reviewer().is_some_and(|callee| callee.hooks(&self.spec).iter().any(Hook::is_local));
        let work = self.work_mut();
        work.reviewed = true;
        if reply.approved == Some(true) {
            work.stage = if can_write && work.audit.is_some() { Stage::ConfirmReview } else { Stage::Record };
        } else {
            work.veto(&format!(
                "The check passed, but the review did not approve: {}",
                reply.detail.as_deref().unwrap_or("it gave no reason")
            ));
        }
    }

    /// Goes on if the files are still those that passed, and otherwise runs verify again.
    pub(super) fn confirm(&mut self, tree: &str, now: Time) {
        let stage = self.state.work.stage;
        let passed = if stage == Stage::ConfirmFinish {
            self.state.verified.as_ref()
        } else {
            self.state.work.audit.as_ref().map(|audit| &audit.tree)
        };
        if passed.is_some_and(|passed| passed == tree) {
            return self.go_to(match stage {
                Stage::ConfirmFinish => Stage::Finish,
                Stage::ConfirmTamper => Stage::Review,
                _ => Stage::Record,
            });
        }
        if stage != Stage::ConfirmReview {
            self.mark(DecisionStatus::Void, Arc::default(), now);
        }
        let work = self.work_mut();
        if stage == Stage::ConfirmFinish {
            work.check_for(Purpose::Again);
        } else {
            (work.stage, work.audit, work.round) = (Stage::Verify, None, work.round + 1);
        }
    }

    pub(super) fn at_record(&mut self, now: Time) -> Option<Next> {
        let (step, work) = (self.step(), &self.state.work);
        if work.purpose != Purpose::Iteration {
            self.record_check(step, now);
        } else if self.spec.lessons_page.is_some() && !step.goal_met && !work.noted {
            self.save_work(now);
            return Some(Next::Files(FilesTask::Note(Box::new(step))));
        } else {
            let spike = self.state.pace.spike(&step);
            self.record(Event::Step(Arc::new(step)), now);
            if let Some(spike) = spike {
                self.record(Event::Spike(spike), now);
            }
        }
        None
    }

    fn record_check(&mut self, Step { goal_met, detail, score, verified, escalate, duration, .. }: Step, now: Time) {
        let work = &self.state.work;
        let baseline = work.purpose == Purpose::Baseline;
        let tests =
            work.verdict.as_ref().and_then(|verdict| verdict.tests.as_ref()).map(|tests| Arc::new(tests.floor()));
        let broken = (self.spec.optimize.is_some() && !goal_met).then(|| self.broken_best(detail.as_deref()));
        let check =
            Check { baseline, goal_met, detail, score, tests, verified, escalate, usage: work.usage(), duration };
        self.record(Event::Check(Box::new(check)), now);
        if let Some(ending) = broken {
            self.end_as(ending, now);
        } else if baseline && goal_met && self.spec.goal.is_none() && self.spec.optimize.is_none() {
            self.end_as(Ending::succeeded("already passing"), now);
        } else if baseline {
            self.warn_without_floor(now);
        }
    }

    fn step(&self) -> Step {
        let (work, usage) = (&self.state.work, self.state.work.usage());
        let verdict = work.verdict.clone().unwrap_or(Verdict { unbacked: true, ..Verdict::default() });
        let command = || work.command.as_deref().map(|command| Arc::new(command.into()));
        let trial = work.trial.as_ref().and_then(|trial| trial.verdict.clone());
        let stays = work.passed() && trial.as_ref().is_none_or(|trial| trial.kept);
        Step {
            iteration: self.state.iterations,
            action: work.action.clone().or_else(command).unwrap_or_default(),
            observation: work.observation.clone(),
            failed: work.failed,
            goal_met: verdict.passed,
            detail: verdict.detail,
            score: trial.as_ref().map_or(verdict.score, |trial| trial.score),
            tokens: usage.tokens,
            cost_usd: usage.cost_usd(),
            // Whole microseconds are shorter to store, and read back exactly.
            duration: Period(Duration::new(work.active.0.as_secs(), work.active.0.subsec_micros() * 1000)),
            cache_read_tokens: usage.cache_read_tokens,
            priced_usd: usage.priced_usd.filter(|_| usage.unpriced),
            components: verdict.components,
            act_skipped: work.act_skipped,
            unbacked: verdict.unbacked,
            vetoed: verdict.vetoed,
            escalate: work.question.clone(),
            tests: verdict.tests.map(|tests| tests.counts),
            files: work.files.clone(),
            verified: work.audit.as_ref().filter(|_| stays).map(|audit| audit.tree.clone()),
            trial: trial.map(Box::new),
        }
    }
}
