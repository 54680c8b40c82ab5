//! What people do with queues. Every change is one turn, under the queue's lock, so any number of processes may serve one.

mod files;
mod orders;
pub(super) mod service;
mod turn;
mod views;

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use self::orders::Order;
pub use self::views::{Board, Ledger, QueueView, TaskView};
use super::{Engine, Error, Result, blocking, now};
use crate::domain::decision::{Answer, Decision};
use crate::domain::input::check_name;
use crate::domain::queue::{Batch, Queue, QueueStatus, Settings};
use crate::domain::refusal::Refusal;
use crate::domain::run::Run;
use crate::domain::text;
use crate::store::{Scope, Topic};

impl Engine {
    pub async fn load_queue(&self, name: &str) -> Result<Queue> {
        self.store.read().await?.queue(name).await?.ok_or_else(|| Error::no_queue(name))
    }

    async fn order(self: &Arc<Self>, name: &str, order: Order) -> Result<QueueView> {
        self.queue_view(self.take_turn(name, order).await?).await
    }

    /// Makes a queue or changes its settings. Its tasks and its ledger stay.
    pub async fn put_queue(self: &Arc<Self>, name: &str, mut settings: Settings) -> Result<QueueView> {
        check_name("name", name)?;
        settings.validate()?;
        settings.spec.worktree |= settings.spec.workdir.is_some();
        settings.spec = self.freeze(settings.spec).map_err(|fault| fault.under("spec"))?;
        let ends_at = settings.ends_at(now(), &TimeZone::system())?;
        let lane = self.lane_for(&settings.spec, &format!("queues/{name}"));
        self.order(name, Order::Configure { settings: Arc::new(settings), lane, ends_at }).await
    }

    /// Makes this process start and drive the tasks of a queue that needs a person's shell.
    pub async fn adopt_queue(self: &Arc<Self>, name: &str) -> Result<()> {
        self.clone().sweep_worktrees().await;
        self.take_on(Scope::Lane(self.load_queue(name).await?.lane));
        self.store.hub().publish([Topic::Queues.into()]);
        Ok(())
    }

    /// The queue, once it has nothing left that it can do by itself or `patience` is used up.
    pub async fn await_queue(&self, name: &str, patience: Duration) -> Result<QueueView> {
        /// A busy queue changes thousands of times a second.
        const BREATH: Duration = Duration::from_millis(20);

        let (deadline, mut changes) = (tokio::time::Instant::now() + patience, self.store.hub().watch(Topic::Runs));
        let mut gave_up = patience.is_zero();
        loop {
            let queue = self.load_queue(name).await?;
            let rests = queue.status(now()).0 != QueueStatus::Waiting || queue.state.proposal.is_some();
            if gave_up || (rests && queue.active_runs() == 0) {
                return self.queue_view(queue).await;
            }
            tokio::time::sleep(BREATH).await;
            _ = self.stopping.run_until_cancelled(tokio::time::timeout_at(deadline, changes.changed())).await;
            gave_up = self.stopping.is_cancelled() || tokio::time::Instant::now() >= deadline;
        }
    }

    pub async fn add_tasks(self: &Arc<Self>, name: &str, batch: Batch, by: &str) -> Result<QueueView> {
        batch.validate(&self.load_queue(name).await?.settings.spec)?;
        self.order(name, Order::Add { batch, by: by.into() }).await
    }

    pub async fn retry_task(self: &Arc<Self>, name: &str, id: &str, by: &str) -> Result<TaskView> {
        self.take_turn(name, Order::Retry { task: id.into(), by: by.into() }).await?;
        self.task(name, id).await
    }

    pub async fn cancel_task(self: &Arc<Self>, name: &str, id: &str, by: &str) -> Result<TaskView> {
        self.take_turn(name, Order::Cancel { task: id.into(), by: by.into() }).await?;
        self.task(name, id).await
    }

    pub async fn pause_queue(self: &Arc<Self>, name: &str, by: &str) -> Result<QueueView> {
        self.order(name, Order::Pause { by: by.into() }).await
    }

    /// An end time that has passed is read again, so "07:00" becomes the next one.
    pub async fn resume_queue(self: &Arc<Self>, name: &str) -> Result<QueueView> {
        self.order(name, Order::Resume).await
    }

    /// The first answer wins. Repeating it changes nothing, and any other is refused.
    pub async fn decide_queue(self: &Arc<Self>, name: &str, key: &str, answer: Answer, by: &str) -> Result<Decision> {
        let queue = self.take_turn(name, Order::Decide { key: key.into(), answer, by: by.into() }).await?;
        self.decision(&queue.path(), key).await
    }

    /// Deletes a queue with its tasks and ledger. Its runs stay, and so does a branch with unmerged work.
    pub async fn delete_queue(self: &Arc<Self>, name: &str) -> Result<()> {
        let queue = self.take_turn(name, Order::Delete).await?;
        self.hooks.logs().delete_run(-queue.key).await.map_err(anyhow::Error::from)?;
        let result = self.result_of(&queue);
        blocking(move || result.remove_result()).await
    }

    /// Refuses to bring back an attempt that its task has left behind, since the task would run twice.
    pub(super) async fn require_followed(&self, run: &Run) -> Result<()> {
        let Some(task) = run.origin.task.as_ref().filter(|_| run.status().has_ended()) else { return Ok(()) };
        let found = self.store.read().await?.tasks_named(task.queue_key, &[&task.task]).await?.pop();
        if found.is_some_and(|queued| queued.progress.follows == Some(task.serial)) {
            return Ok(());
        }
        let message =
            format!("queue `{}` has gone on without this attempt at `{}`; retry the task", task.queue, task.task);
        Err(Refusal::conflict("attempt_superseded", message).into())
    }
}

impl Error {
    fn no_queue(name: &str) -> Error {
        Error::NotFound(format!("queue `{}`", text::one_line(name, 200)))
    }

    fn no_task(queue: &str, id: &str) -> Error {
        Error::NotFound(format!("task `{}` in queue `{queue}`", text::one_line(id, 200)))
    }
}
