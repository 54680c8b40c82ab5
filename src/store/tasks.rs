//! A queue's tasks. Each keeps a count of its unmet dependencies, so that ready ones come straight from an index.

use std::collections::HashMap;

use super::sql::{Row, Sql, json};
use super::{Conn, Page, Result, Tx, Window};
use crate::domain::queue::{QueuedTask, Task, TaskStatus};
use crate::domain::time::Time;

const READY: &str = "WHERE queue = $1 AND status = 'pending' AND unmet = 0 AND retry_at IS NULL
                     ORDER BY failures, priority DESC, effort, id LIMIT $2";
/// `CROSS JOIN` keeps SQLite from walking the table and searching the list.
const NAMED: &str = ") AS v CROSS JOIN tasks WHERE queue = v.column1 AND id = v.column2";

fn task_of(row: &Row) -> Result<QueuedTask> {
    Ok(QueuedTask { task: row.json(0)?, progress: row.json(1)? })
}

impl Conn {
    async fn tasks_where(&mut self, query: Sql<'_>) -> Result<Vec<QueuedTask>> {
        self.all(query).await?.iter().map(task_of).collect()
    }

    /// Those of these ids that the queue holds.
    pub async fn tasks_named(&mut self, queue: i64, ids: &[&str]) -> Result<Vec<QueuedTask>> {
        let statements = self.batches("SELECT task, progress FROM (", ids.iter().map(|id| params![queue, *id]), NAMED);
        self.all_of_each(statements).await?.iter().map(task_of).collect()
    }

    pub async fn task_statuses(&mut self, queue: i64, ids: &[&str]) -> Result<HashMap<String, TaskStatus>> {
        let statements = self.batches("SELECT id, status FROM (", ids.iter().map(|id| params![queue, *id]), NAMED);
        self.all_of_each(statements).await?.iter().map(|row| Ok((row.get(0)?, row.word(1)?))).collect()
    }

    /// Best first.
    pub async fn ready_tasks(&mut self, queue: i64, limit: usize) -> Result<Vec<QueuedTask>> {
        self.tasks_where(sql!(format!("SELECT task, progress FROM tasks {READY}"), queue, limit)).await
    }

    /// Best first.
    pub async fn ready_ids(&mut self, queue: i64, limit: usize) -> Result<Vec<String>> {
        self.all(sql!(format!("SELECT id FROM tasks {READY}"), queue, limit))
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect()
    }

    pub async fn is_ready(&mut self, queue: i64, id: &str) -> Result<bool> {
        let query = "SELECT pk FROM tasks WHERE queue = $1 AND id = $2 AND status = 'pending' AND unmet = 0 AND retry_at IS NULL";
        Ok(self.one(sql!(query, queue, id)).await?.is_some())
    }

    /// The pending tasks with a dependency that is not done, by id.
    pub async fn blocked_tasks(&mut self, queue: i64, limit: usize) -> Result<Vec<Task>> {
        let query = "SELECT task FROM tasks WHERE queue = $1 AND status = 'pending' AND unmet > 0 ORDER BY id LIMIT $2";
        self.all(sql!(query, queue, limit)).await?.iter().map(|row| row.json(0)).collect()
    }

    /// In the order in which they were added.
    pub async fn tasks(&mut self, queue: i64, status: Option<TaskStatus>, window: Window) -> Result<Page<QueuedTask>> {
        // One query for each status, so that each reads an index in order.
        let query =
            "SELECT task, progress, pk FROM tasks WHERE queue = $1 AND status = $2 AND pk > $3 ORDER BY pk LIMIT $4";
        let mut rows = Vec::new();
        for status in status.as_ref().map_or(TaskStatus::ALL, std::slice::from_ref) {
            for row in
                self.all(sql!(query, queue, status.as_str(), window.after.unwrap_or(0), window.limit + 1)).await?
            {
                rows.push((row.get::<i64>(2)?, row));
            }
        }
        rows.sort_unstable_by_key(|(key, _)| *key);
        // A task that changed its status between two of the queries was found twice.
        rows.dedup_by_key(|(key, _)| *key);
        let Page { items, next } = Page::of(rows, window.limit);
        Ok(Page { items: items.iter().map(task_of).collect::<Result<_>>()?, next })
    }
}

impl Tx {
    /// Adds or redefines tasks. `is_done` says which dependencies are met.
    pub async fn define_tasks(
        &mut self,
        queue: i64,
        tasks: &[QueuedTask],
        is_done: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let unmet: Vec<Vec<&String>> =
            tasks.iter().map(|queued| queued.task.needs().filter(|id| !is_done(id)).collect()).collect();
        let rows = tasks.iter().zip(&unmet).map(|(QueuedTask { task, progress }, unmet)| {
            let (status, priority, effort) = (progress.status.as_str(), task.priority + 0.0, task.effort + 0.0);
            params![queue, &task.id, status, unmet.len(), 0_i64, priority, effort, json(task), json(progress)]
        });
        let head = "INSERT INTO tasks (queue, id, status, unmet, failures, priority, effort, task, progress)";
        let redefine = "ON CONFLICT (queue, id) DO UPDATE SET unmet = excluded.unmet, priority = excluded.priority,
                        effort = excluded.effort, task = excluded.task";
        let mut statements = self.batches(head, rows, redefine);
        let needs = tasks.iter().zip(&unmet);
        let needs = needs.flat_map(|(queued, unmet)| unmet.iter().map(|id| params![queue, *id, &queued.task.id]));
        statements.extend(self.batches("INSERT INTO task_needs (queue, needs, task)", needs, ""));
        self.execute_each(statements).await.map(drop)
    }

    /// Drops the dependencies of a task that is about to be redefined.
    pub async fn forget_needs(&mut self, queue: i64, task: &Task) -> Result<()> {
        for id in task.needs() {
            self.execute(sql!(
                "DELETE FROM task_needs WHERE queue = $1 AND needs = $2 AND task = $3",
                queue,
                id,
                &task.id
            ))
            .await?;
        }
        Ok(())
    }

    /// Saves how far these tasks have come. Those that are done stop blocking others.
    pub async fn save_progress(&mut self, queue: i64, tasks: &[&QueuedTask], now: Time) -> Result<()> {
        let rows = tasks.iter().map(|QueuedTask { task, progress }| {
            let (retry_at, failures) = (progress.retry_at.filter(|at| *at > now), u64::from(progress.failures));
            params![queue, &task.id, progress.status.as_str(), retry_at, failures, json(progress)]
        });
        let head = "UPDATE tasks SET status = v.column3, retry_at = v.column4, failures = v.column5, progress = v.column6 FROM (";
        let statements = self.batches(head, rows, ") AS v WHERE queue = v.column1 AND id = v.column2");
        self.execute_each(statements).await?;

        let done = tasks.iter().filter(|queued| queued.progress.status == TaskStatus::Done);
        let statements = self.batches(
            "DELETE FROM task_needs WHERE (queue, needs) IN (SELECT column1, column2 FROM (",
            done.map(|queued| params![queue, &queued.task.id]),
            ") AS v) RETURNING task",
        );
        let mut met: HashMap<String, u64> = HashMap::new();
        for row in self.all_of_each(statements).await? {
            *met.entry(row.get(0)?).or_default() += 1;
        }
        let statements = self.batches(
            "UPDATE tasks SET unmet = unmet - v.column3 FROM (",
            met.iter().map(|(id, count)| params![queue, id, *count]),
            ") AS v WHERE queue = v.column1 AND id = v.column2",
        );
        self.execute_each(statements).await.map(drop)
    }

    /// Ends the waits that are over, and says when the next one is.
    pub async fn end_retry_waits(&mut self, queue: i64, now: Time) -> Result<Option<Time>> {
        self.execute(sql!("UPDATE tasks SET retry_at = NULL WHERE queue = $1 AND retry_at <= $2", queue, now)).await?;
        let next = self.one(sql!("SELECT MIN(retry_at) FROM tasks WHERE queue = $1 AND retry_at IS NOT NULL", queue));
        next.await?.map_or(Ok(None), |row| row.time(0))
    }
}
