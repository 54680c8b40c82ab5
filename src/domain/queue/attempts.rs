//! Starting a task's run, and what becomes of the task when the run reports.

use std::sync::Arc;

use super::{Attempt, Queue, QueuedTask, Share, TaskStatus, slug};
use crate::domain::refusal::Refusal;
use crate::domain::run::{Assignment, CONFLICT, Origin, Report, Run, Status, UNTIL};
use crate::domain::spec::Stop;
use crate::domain::text;
use crate::domain::time::Time;

const KEPT_LESSONS: usize = 3;

/// What a queue wants of one of its runs.
#[derive(Debug, PartialEq)]
pub enum Demand {
    /// Its task has moved on without it.
    Cancel,
    /// A person has put it back to work, so it needs a share of the budgets again: see [`Queue::readmit`].
    Share,
}

impl Queue {
    /// Begins a ready task's next attempt. `random` makes the run's id unique.
    pub fn start(&mut self, queued: &mut QueuedTask, by: &str, random: &str, now: Time) -> (Run, Attempt) {
        let QueuedTask { task, progress } = queued;
        let stem = slug(&task.id, |c| c.is_ascii_alphanumeric());
        let id = format!("{}-{random}", text::head(&stem, 40).trim_end_matches('-')).trim_start_matches('-').to_owned();
        (progress.attempts, self.state.started) = (progress.attempts + 1, self.state.started + 1);
        let attempt = Attempt {
            task: Some(task.id.clone()),
            attempt: progress.attempts,
            run_id: Some(id.clone()),
            ..self.new_line(Status::Running, now)
        };

        let mut spec = task.spec(&self.settings.spec);
        spec.labels.extend([("queue".into(), self.name.clone()), ("task".into(), task.id.clone())]);
        let share = self.share_for(&attempt).within(spec.limits());
        spec.limits_mut().merge(share.limits());
        self.state.running.insert(attempt.serial, share);

        let afresh = std::mem::take(&mut progress.starts_afresh);
        let assignment = Assignment {
            queue: self.name.clone(),
            queue_key: self.key,
            task: task.id.clone(),
            attempt: progress.attempts,
            serial: attempt.serial,
            lessons: progress.lessons.join("\n\n").into(),
            continues: progress.run_id.replace(id.clone()).filter(|_| !afresh),
            baseline: progress.baseline.clone(),
            ends_at: self.state.ends_at,
        };
        progress.follows = Some(attempt.serial);
        self.set_status(queued, TaskStatus::Running, None);
        let origin = Origin {
            id: id.into(),
            created_at: now,
            started_by: by.into(),
            lane: self.lane.clone(),
            task: Some(assignment),
            ..Origin::default()
        };
        let mut run = Run::begin(origin, Arc::new(spec));
        if let Some(goal) = &self.settings.spec.goal {
            // Only an overlong goal is refused, and the task has a goal of its own.
            run.guide(goal, by, now).ok();
        }
        (run, attempt)
    }

    /// Takes in a run's report. `attempt` is that run's line in the ledger.
    pub fn absorb(&mut self, report: &Report, attempt: &mut Attempt, queued: &mut QueuedTask) -> Option<Demand> {
        let before = attempt.clone();
        attempt.update(report);
        self.state.spent.amend(&before, attempt);
        queued.progress.spent.amend(&before, attempt);
        self.state.throttled_until = self.state.throttled_until.max(report.throttled_until);

        let was_running = before.verdict == Status::Running;
        let is_followed = queued.progress.follows == Some(report.serial);
        if !report.status.is_at_rest() {
            self.state.running.entry(report.serial).or_default().count(attempt);
            if is_followed && !was_running {
                self.set_status(queued, TaskStatus::Running, None);
            }
            return (!was_running).then_some(if is_followed { Demand::Share } else { Demand::Cancel });
        }
        self.state.running.remove(&report.serial);
        (self.state.wants_proposal, self.state.has_worked) = (true, true);
        if report.status == Status::Succeeded && queued.progress.run_id == attempt.run_id {
            // Even if a cancel was on its way: the queue's branch holds the work.
            (queued.progress.lessons, queued.progress.baseline) = (Vec::new(), None);
            self.set_status(queued, TaskStatus::Done, None);
        } else if is_followed {
            self.absorb_setback(report, attempt, queued);
        }
        None
    }

    fn absorb_setback(&mut self, report: &Report, attempt: &Attempt, queued: &mut QueuedTask) {
        let (progress, stop) = (&mut queued.progress, report.stop.as_deref());
        let why = report.reason.clone().unwrap_or_else(|| report.status.to_string());
        progress.baseline = progress.baseline.take().or_else(|| report.baseline.clone());
        if report.status == Status::Paused {
            return self.set_status(queued, TaskStatus::Parked, Some(why));
        }
        let conflicted = stop == Some(CONFLICT);
        let fate = match (conflicted, self.settings.spec.workdir.is_some()) {
            (true, _) => " Its changes were dropped: do the task again on the files as they are now.",
            (false, true) => " Its changes are still in the files, unless they clashed with another task's.",
            (false, false) => "",
        };
        let lesson = format!("Run {} of this task ended: {why}.{fate}\n{}", attempt.attempt, report.tried.join("\n"));
        progress.lessons.drain(..(progress.lessons.len() + 1).saturating_sub(KEPT_LESSONS));
        progress.lessons.push(lesson.trim_end().into());
        if conflicted {
            (progress.starts_afresh, progress.baseline) = (true, None);
        }

        let (status, why) = if report.status == Status::Cancelled || stop == Some("escalated") {
            (TaskStatus::Parked, why)
        } else if report.ran_approved {
            (TaskStatus::Parked, format!("{why}; an approved action ran, so only a person may retry it"))
        } else if conflicted {
            let again = std::mem::replace(&mut progress.has_conflicted, true);
            (if again { TaskStatus::Parked } else { TaskStatus::Pending }, why)
        } else if stop == Some(UNTIL) || self.share_ran_out(attempt) {
            // The queue cut it short, so it has not failed.
            (TaskStatus::Pending, why)
        } else {
            return self.absorb_failure(why, report.at, queued);
        };
        self.set_status(queued, status, Some(why));
    }

    fn absorb_failure(&mut self, why: String, at: Time, queued: &mut QueuedTask) {
        queued.progress.failures += 1;
        let failures = queued.progress.failures;
        if let Some(limit) = self.settings.max_attempts.on().filter(|limit| failures >= limit.get()) {
            return self.set_status(
                queued,
                TaskStatus::Parked,
                Some(format!("attempts used up ({failures}/{limit}): {why}")),
            );
        }
        self.set_status(queued, TaskStatus::Pending, Some(why));
        let retry_at = at + self.settings.retry_after.0;
        queued.progress.retry_at = Some(retry_at);
        self.state.next_retry = Some(self.state.next_retry.map_or(retry_at, |next| next.min(retry_at)));
    }

    /// Gives a run that is back at work a share again. `own` are its limits now, which a person may have raised.
    pub fn readmit(&mut self, attempt: &Attempt, own: &Stop) -> Stop {
        if self.state.running.remove(&attempt.serial).is_none() {
            return Stop::default();
        }
        let share: Share = self.share_for(attempt).within(own);
        self.state.running.insert(attempt.serial, share);
        share.limits()
    }

    /// Gives a task all its attempts back. Its last run is to be cancelled, if it has not ended.
    pub fn retry(&mut self, queued: &mut QueuedTask) -> Result<(), Refusal> {
        self.let_go(queued, &[TaskStatus::Running, TaskStatus::Done], "retried")?;
        (queued.progress.failures, queued.progress.has_conflicted) = (0, false);
        self.set_status(queued, TaskStatus::Pending, None);
        Ok(())
    }

    /// Its last run is to be cancelled too, if it has not ended.
    pub fn cancel(&mut self, queued: &mut QueuedTask, by: &str) -> Result<(), Refusal> {
        self.let_go(queued, &[TaskStatus::Done], "cancelled")?;
        self.set_status(queued, TaskStatus::Cancelled, Some(format!("cancelled by {by}")));
        Ok(())
    }

    /// Counts a task as done without a run. Its last run is to be cancelled, if it has not ended.
    pub fn tick_off(&mut self, queued: &mut QueuedTask) {
        queued.progress.follows = None;
        self.set_status(queued, TaskStatus::Done, Some("marked as done".into()));
    }

    fn let_go(&mut self, queued: &mut QueuedTask, refused: &[TaskStatus], verb: &str) -> Result<(), Refusal> {
        let QueuedTask { task, progress } = queued;
        if refused.contains(&progress.status) {
            let message = format!("task `{}` is {}, so it cannot be {verb}", task.id, progress.status);
            return Err(Refusal::conflict("wrong_task_status", message));
        }
        progress.follows = None;
        Ok(())
    }

    fn set_status(&mut self, queued: &mut QueuedTask, status: TaskStatus, reason: Option<String>) {
        let progress = &mut queued.progress;
        *self.state.counts.of(progress.status) -= 1;
        *self.state.counts.of(status) += 1;
        (progress.status, progress.reason, progress.retry_at) = (status, reason, None);
        self.state.wants_proposal = true;
    }
}
