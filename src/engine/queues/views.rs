//! Queues and tasks as clients see them.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::domain::decision::Decision;
use crate::domain::queue::{
    Attempt, Blocked, Counts, Queue, QueueStatus, QueuedTask, Settings, Spend, Task, TaskStatus, Triage, triage,
    whole_if_possible,
};
use crate::domain::spec::Hook;
use crate::domain::spec::forms::{FlagOr, OneOrMany};
use crate::domain::time::Time;
use crate::engine::{Engine, Result, now};
use crate::store::{Conn, Page, Window};
use crate::workspace::Workspace;

/// A list of some tasks looks for cycles among these and this many other blocked ones.
const CYCLE_SEARCH: usize = 1000;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = Queue)]
pub struct QueueView {
    pub name: String,
    pub status: QueueStatus,
    /// The limit that it has reached: `token_budget`, `cost_budget`, `max_tasks` or `until`.
    pub stop: Option<String>,
    /// Why it is waiting, paused or stopped.
    pub reason: Option<String>,
    pub counts: Counts,
    /// How many runs it has started.
    pub attempts: u64,
    /// The ledger's totals.
    #[serde(flatten)]
    pub spent: Spend,
    /// When `until` comes.
    pub ends_at: Option<Time>,
    /// The open proposal.
    pub pending: Option<Decision>,
    /// The branch that holds its verified result.
    pub branch: Option<String>,
    /// Where that branch is checked out.
    #[schema(value_type = Option<String>)]
    pub workspace: Option<PathBuf>,
    /// Only `loopgate queue run` starts its tasks, because they need a person's shell.
    pub needs_shell: bool,
    pub warnings: Vec<String>,
    pub url: String,
    pub created_at: Time,
    /// The fields of `QueueSettings`, with defaults filled in and secrets masked.
    #[serde(flatten)]
    #[schema(value_type = HashMap<String, Value>)]
    pub settings: Settings,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = QueuedTask)]
pub struct TaskView {
    pub id: String,
    pub status: TaskStatus,
    /// Why it is blocked, parked, cancelled or pending again.
    pub reason: Option<String>,
    /// It is pending, and a dependency is not done.
    pub blocked: bool,
    pub attempts: u32,
    /// Its latest run.
    pub run_id: Option<String>,
    /// When a task that failed is ready again.
    pub retry_at: Option<Time>,
    /// Over all its attempts.
    #[serde(flatten)]
    pub spent: Spend,
    pub summary: Option<String>,
    pub payload: Value,
    #[serde(serialize_with = "whole_if_possible")]
    pub priority: f64,
    #[serde(serialize_with = "whole_if_possible")]
    pub effort: f64,
    pub depends_on: Vec<String>,
    #[schema(inline)]
    pub verify: Option<OneOrMany<Hook>>,
    #[schema(inline)]
    pub protect: Option<FlagOr<OneOrMany<String>>>,
    pub source: Option<String>,
}

/// A page of a queue's attempts.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Ledger {
    pub items: Vec<Attempt>,
    /// Pass it as `after` to get the next page. Null on the last.
    pub next: Option<String>,
    /// Of all pages.
    pub totals: Spend,
}

/// The first tasks of each kind. The queue's `counts` say how many there are.
#[derive(Debug, Default)]
pub struct Board {
    /// Best first, and then those that wait for `retry_at`.
    pub ready: Vec<TaskView>,
    pub running: Vec<TaskView>,
    pub blocked: Vec<TaskView>,
    pub parked: Vec<TaskView>,
    pub done: Vec<TaskView>,
    pub cancelled: Vec<TaskView>,
}

impl Engine {
    pub(super) async fn queue_view(&self, queue: Queue) -> Result<QueueView> {
        let pending = match &queue.state.proposal {
            Some(key) => self.store.read().await?.decision(&queue.path(), key).await?,
            None => None,
        };
        let place = self.result_of(&queue).place()?;
        let stop = queue.limit_reached(now()).and_then(|limit| limit.stop);
        let ((status, reason), url, state) = (queue.status(now()), self.url(&queue.path()), queue.state);
        Ok(QueueView {
            name: queue.name,
            status,
            stop,
            reason,
            counts: state.counts,
            attempts: state.started,
            spent: state.spent,
            ends_at: state.ends_at,
            pending,
            branch: place.as_ref().and_then(|place| place.branch.clone()),
            workspace: place.map(|place| place.dir),
            needs_shell: queue.lane.is_shell(),
            warnings: state.discover_error.into_iter().collect(),
            url,
            created_at: state.created_at,
            settings: queue.settings.masked(),
        })
    }

    pub(in crate::engine) fn result_of(&self, queue: &Queue) -> Workspace {
        Workspace::of_queue(&self.config.data, queue.key, queue.settings.spec.clone().into())
    }

    pub async fn list_queues(&self, window: Window) -> Result<Page<QueueView>> {
        let Page { items: queues, next } = self.store.read().await?.queues(window).await?;
        let mut items = Vec::new();
        for queue in queues {
            items.push(self.queue_view(queue).await?);
        }
        Ok(Page { items, next })
    }

    pub async fn list_tasks(&self, name: &str, status: Option<TaskStatus>, window: Window) -> Result<Page<TaskView>> {
        let (key, mut conn) = (self.load_queue(name).await?.key, self.store.read().await?);
        let Page { items, next } = conn.tasks(key, status, window).await?;
        Ok(Page { items: task_views(&mut conn, key, items).await?, next })
    }

    pub async fn task(&self, name: &str, id: &str) -> Result<TaskView> {
        let (key, mut conn) = (self.load_queue(name).await?.key, self.store.read().await?);
        let found = conn.tasks_named(key, &[id]).await?;
        task_views(&mut conn, key, found).await?.pop().ok_or_else(|| crate::engine::Error::no_task(name, id))
    }

    /// At most `limit` tasks of each kind.
    pub async fn board(&self, name: &str, limit: usize) -> Result<Board> {
        let (key, mut conn) = (self.load_queue(name).await?.key, self.store.read().await?);
        let mut tasks = conn.ready_tasks(key, limit).await?;
        let blocked = conn.blocked_tasks(key, limit).await?;
        tasks.extend(conn.tasks_named(key, &blocked.iter().map(|task| task.id.as_str()).collect::<Vec<_>>()).await?);
        for status in TaskStatus::ALL {
            tasks.extend(conn.tasks(key, Some(*status), Window::first(limit)).await?.items);
        }
        let (mut board, mut seen) = (Board::default(), HashSet::new());
        tasks.retain(|queued| seen.insert(queued.task.id.clone()));
        for task in task_views(&mut conn, key, tasks).await? {
            let column = match task.status {
                TaskStatus::Pending if task.blocked => &mut board.blocked,
                TaskStatus::Pending => &mut board.ready,
                TaskStatus::Running => &mut board.running,
                TaskStatus::Parked => &mut board.parked,
                TaskStatus::Done => &mut board.done,
                TaskStatus::Cancelled => &mut board.cancelled,
            };
            if column.len() < limit {
                column.push(task);
            }
        }
        Ok(board)
    }

    pub async fn queue_triage(&self, name: &str) -> Result<Triage> {
        let key = self.load_queue(name).await?.key;
        triage_of(&mut self.store.read().await?, key, usize::MAX).await
    }

    pub async fn ledger(&self, name: &str, window: Window) -> Result<Ledger> {
        loop {
            let queue = self.load_queue(name).await?;
            let Page { items, next } = self.store.read().await?.ledger(queue.key, window).await?;
            // A ledger that fits on one page is shown with the totals of that very page.
            if next.is_some() || window.after.is_some() || self.load_queue(name).await?.state.spent == queue.state.spent
            {
                return Ok(Ledger { items, next, totals: queue.state.spent });
            }
        }
    }
}

/// A queue's triage, with at least its first `limit` ready and blocked tasks.
pub(super) async fn triage_of(conn: &mut Conn, queue: i64, limit: usize) -> Result<Triage> {
    let blocked = conn.blocked_tasks(queue, limit.max(CYCLE_SEARCH)).await?;
    Ok(Triage::of(conn.ready_ids(queue, limit).await?, explain(conn, queue, blocked).await?))
}

/// Why each of these distinct tasks is blocked, if it is.
async fn explain(conn: &mut Conn, queue: i64, mut tasks: Vec<Task>) -> Result<Vec<Blocked>> {
    let listed: HashSet<&str> = tasks.iter().map(|task| task.id.as_str()).collect();
    let needed: HashSet<&str> = tasks.iter().flat_map(|task| &task.depends_on).map(String::as_str).collect();
    let others = conn.task_statuses(queue, &needed.difference(&listed).copied().collect::<Vec<_>>()).await?;
    let done: Vec<String> =
        others.iter().filter(|(_, status)| **status == TaskStatus::Done).map(|(id, _)| id.clone()).collect();
    tasks.extend(others.into_keys().map(Task::named));
    Ok(triage(&tasks, &done).blocked)
}

async fn task_views(conn: &mut Conn, queue: i64, tasks: Vec<QueuedTask>) -> Result<Vec<TaskView>> {
    let may_wait =
        |queued: &&QueuedTask| queued.progress.status == TaskStatus::Pending && !queued.task.depends_on.is_empty();
    let mut waiting: HashMap<String, Task> =
        tasks.iter().filter(may_wait).map(|queued| (queued.task.id.clone(), queued.task.clone())).collect();
    if !waiting.is_empty() {
        waiting.extend(conn.blocked_tasks(queue, CYCLE_SEARCH).await?.into_iter().map(|task| (task.id.clone(), task)));
    }
    let blocked = explain(conn, queue, waiting.into_values().collect()).await?;
    let mut reasons: HashMap<_, _> = blocked.into_iter().map(|blocked| (blocked.id, blocked.reason)).collect();
    let view = |QueuedTask { mut task, progress }| {
        task.verify.iter_mut().flat_map(|hooks| hooks.iter_mut()).for_each(Hook::mask);
        let blocker = reasons.remove(&task.id);
        TaskView {
            id: task.id,
            status: progress.status,
            blocked: blocker.is_some(),
            reason: blocker.or(progress.reason),
            attempts: progress.attempts,
            run_id: progress.run_id,
            retry_at: progress.retry_at.filter(|at| *at > now()),
            spent: progress.spent,
            summary: task.summary,
            payload: task.payload,
            priority: task.priority,
            effort: task.effort,
            depends_on: task.depends_on,
            verify: task.verify,
            protect: task.protect,
            source: progress.source,
        }
    };
    Ok(tasks.into_iter().map(view).collect())
}
