//! What can be asked of a queue, and how a turn carries it out.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::tz::TimeZone;
use serde_json::json;

use super::turn::Turn;
use crate::domain::decision::{Answer, Choice, DecisionStatus};
use crate::domain::input::Invalid;
use crate::domain::queue::{Batch, Queue, QueuedTask, Settings, Task, TaskStatus};
use crate::domain::refusal::Refusal;
use crate::domain::run::Lane;
use crate::domain::text;
use crate::domain::time::Time;
use crate::domain::usage::Usage;
use crate::engine::{Error, Result};
use crate::store::Window;

pub(super) enum Order {
    /// Nothing but what is due.
    Proceed,
    Configure {
        settings: Arc<Settings>,
        lane: Lane,
        ends_at: Option<Time>,
    },
    Add {
        batch: Batch,
        by: String,
    },
    /// A call of `discover` is still in flight.
    Discovering,
    Discovered {
        /// The queue as it was when `discover` was called.
        asker: Box<Queue>,
        found: Result<Batch, String>,
        usage: Usage,
    },
    Retry {
        task: String,
        by: String,
    },
    Cancel {
        task: String,
        by: String,
    },
    Pause {
        by: String,
    },
    Resume,
    Decide {
        key: String,
        answer: Answer,
        by: String,
    },
    Delete,
}

/// What becomes of a task that the queue holds with other fields.
#[derive(Clone, Copy, PartialEq)]
enum IfKnown {
    Refuse,
    Replace,
    Ignore,
}

impl Turn<'_> {
    pub async fn carry_out(&mut self, order: &Order) -> Result<()> {
        match order {
            Order::Proceed => {}
            Order::Configure { settings, lane, ends_at } => {
                if settings.spec.workdir != self.queue.settings.spec.workdir && self.queue.state.started > 0 {
                    let message = "the queue has worked in another `workdir`; use another name, or remove it first";
                    return Err(Refusal::conflict("workdir_changed", message).into());
                }
                self.tx.put_queue_settings(self.queue.key, settings).await?;
                self.queue.configure(settings.clone(), lane.clone(), *ends_at);
            }
            Order::Add { batch, by } => {
                self.add(batch, if batch.replace { IfKnown::Replace } else { IfKnown::Refuse }).await?;
                self.tick_off(&batch.done, by).await?;
            }
            Order::Discovering => self.queue.renew_discovery(self.now),
            Order::Discovered { asker, .. } if asker.key != self.queue.key => {}
            Order::Discovered { asker, found, usage } => {
                let found = Some(found).filter(|_| asker.settings.discover == self.queue.settings.discover);
                if let Some(Ok(batch)) = found {
                    self.add(batch, IfKnown::Ignore).await?;
                }
                let line =
                    self.queue.end_discovery(*usage, found.and_then(|found| found.as_ref().err().cloned()), self.now);
                self.lines.extend(line.map(|line| (line.serial, line)));
            }
            Order::Retry { task, by } => {
                let mut queued = self.task(task).await?;
                self.queue.retry(&mut queued)?;
                self.save_without_run(&[queued], by).await?;
            }
            Order::Cancel { task, by } => {
                let mut queued = self.task(task).await?;
                self.queue.cancel(&mut queued, by)?;
                self.save_without_run(&[queued], by).await?;
            }
            Order::Pause { by } => self.queue.state.paused_by = Some(by.clone()),
            Order::Resume => {
                let state = &mut self.queue.state;
                if state.ends_at.is_some_and(|end| end <= self.now) {
                    state.ends_at = self.queue.settings.ends_at(self.now, &TimeZone::system())?;
                }
                (state.paused_by, state.wants_proposal) = (None, state.wants_proposal || state.proposal.is_none());
            }
            Order::Decide { key, answer, by } => self.decide(key, answer, by).await?,
            Order::Delete => self.wind_up().await?,
        }
        Ok(())
    }

    async fn task(&mut self, id: &str) -> Result<QueuedTask> {
        let found = self.tx.tasks_named(self.queue.key, &[id]).await?.pop();
        found.ok_or_else(|| Error::no_task(&self.queue.name, id))
    }

    /// Saves tasks that have let go of their last runs, and cancels those.
    async fn save_without_run(&mut self, tasks: &[QueuedTask], by: &str) -> Result<()> {
        for id in tasks.iter().filter_map(|queued| queued.progress.run_id.as_deref()) {
            self.cancel_run(id, by).await?;
        }
        Ok(self.tx.save_progress(self.queue.key, &tasks.iter().collect::<Vec<_>>(), self.now).await?)
    }

    async fn add(&mut self, batch: &Batch, if_known: IfKnown) -> Result<()> {
        let key = self.queue.key;
        let listed: HashSet<&str> = batch.tasks.iter().map(|task| task.id.as_str()).collect();
        let only_done: HashSet<&str> =
            batch.done.iter().map(String::as_str).filter(|id| !listed.contains(id)).collect();
        let known = self.tx.tasks_named(key, &listed.union(&only_done).copied().collect::<Vec<_>>()).await?;
        let mut known: HashMap<_, _> = known.into_iter().map(|queued| (queued.task.id.clone(), queued)).collect();

        let mut defined = Vec::new();
        for task in &batch.tasks {
            match (known.remove(&task.id), if_known) {
                (None, _) => defined.push(self.queue.admit(task.clone(), batch.source.clone())),
                (Some(held), _) if held.task == *task => {}
                (Some(_), IfKnown::Ignore) => {}
                (Some(held), IfKnown::Replace) => {
                    self.tx.forget_needs(key, &held.task).await?;
                    self.queue.state.wants_proposal = true;
                    defined.push(QueuedTask { task: task.clone(), ..held });
                }
                (Some(_), IfKnown::Refuse) => {
                    let message = format!("duplicate id `{}`: the queue holds that task with other fields", task.id);
                    return Err(
                        Refusal::conflict("task_exists", message + "; send `replace: true` to change it").into()
                    );
                }
            }
        }
        let unknown = only_done.into_iter().filter(|id| !known.contains_key(*id));
        defined.extend(unknown.map(|id| self.queue.admit(Task::named(id), batch.source.clone())));

        let needed: HashSet<&str> =
            defined.iter().flat_map(|queued| &queued.task.depends_on).map(String::as_str).collect();
        let statuses = self.tx.task_statuses(key, &Vec::from_iter(needed)).await?;
        Ok(self.tx.define_tasks(key, &defined, |id| statuses.get(id) == Some(&TaskStatus::Done)).await?)
    }

    async fn tick_off(&mut self, ids: &[String], by: &str) -> Result<()> {
        let ids: HashSet<&str> = ids.iter().map(String::as_str).collect();
        let mut tasks = self.tx.tasks_named(self.queue.key, &Vec::from_iter(ids)).await?;
        tasks.retain(|queued| queued.progress.status != TaskStatus::Done);
        tasks.iter_mut().for_each(|queued| self.queue.tick_off(queued));
        self.save_without_run(&tasks, by).await
    }

    async fn decide(&mut self, key: &str, answer: &Answer, by: &str) -> Result<()> {
        let path = self.queue.path();
        let mut decision = self.tx.decision(&path, key).await?.ok_or_else(|| Error::no_decision(&path, key))?;
        if !decision.admits(answer)? {
            return Ok(());
        }
        decision.resolve(answer, by, self.now);
        let chosen = match answer.decision {
            Choice::Approve => text::of_value(&decision.action).into_owned(),
            Choice::Edit => text::of_value(&answer.payload).into_owned(),
            Choice::Reject | Choice::Respond => return self.settle_proposal(&decision).await,
        };
        if !self.tx.is_ready(self.queue.key, &chosen).await? {
            let message =
                format!("`{}` is not a task that is ready; the triage lists those", text::one_line(&chosen, 128));
            return Err(Invalid::new("payload", message).into());
        }
        if let Some(obstacle) = self.queue.obstacle(self.now) {
            return Err(Refusal::conflict("queue_held", format!("the queue cannot start a task: {obstacle}")).into());
        }
        let mut queued = self.task(&chosen).await?;
        let run_id = self.start(&mut queued, by);
        self.tx.save_progress(self.queue.key, &[&queued], self.now).await?;
        (decision.status, decision.outcome) =
            (DecisionStatus::Executed, Arc::new(json!({"task": chosen, "run_id": run_id})));
        self.settle_proposal(&decision).await
    }

    /// Leaves nothing that waits for a person, before the queue is deleted.
    async fn wind_up(&mut self) -> Result<()> {
        if self.queue.active_runs() > 0 {
            return Err(Refusal::conflict("queue_running", "the queue has running tasks; cancel them first").into());
        }
        let all = Window::first(usize::MAX - 1);
        let parked = self.tx.tasks(self.queue.key, Some(TaskStatus::Parked), all).await?.items;
        self.save_without_run(&parked, "the queue's removal").await?;
        self.void_proposal().await
    }
}
