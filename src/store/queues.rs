//! Queues, their ledgers, and the reports that their runs send them.

use std::sync::Arc;

use super::sql::{Row, json};
use super::{Conn, Page, Result, Topic, Tx, Window};
use crate::domain::queue::{Attempt, Queue, Settings, State};
use crate::domain::run::{Lane, Report};
use crate::domain::time::Time;

const SELECT: &str = "SELECT pk, name, lane, settings, state FROM queues JOIN queue_settings ON queue = pk";

fn queue_of(row: &Row) -> Result<Queue> {
    let (lane, settings) = (Lane(row.get(2)?), Arc::new(row.json(3)?));
    Ok(Queue { key: row.get(0)?, name: row.get(1)?, lane, settings, state: row.json(4)? })
}

impl Conn {
    pub async fn queue(&mut self, name: &str) -> Result<Option<Queue>> {
        self.one(sql!(format!("{SELECT} WHERE name = $1"), name)).await?.as_ref().map(queue_of).transpose()
    }

    /// Oldest first.
    pub async fn queues(&mut self, window: Window) -> Result<Page<Queue>> {
        let query = format!("{SELECT} WHERE pk > $1 ORDER BY pk LIMIT $2");
        let rows = self.all(sql!(query, window.after.unwrap_or(0), window.limit + 1)).await?;
        Ok(Page::of(rows.iter().map(|row| Ok((row.get(0)?, queue_of(row)?))).collect::<Result<_>>()?, window.limit))
    }

    /// The names of the queues that have something to do, and when: those with reports at once, and those in `lanes`
    /// when they are due.
    pub async fn due_queues(&mut self, lanes: &[Lane]) -> Result<Vec<(String, Lane, Time)>> {
        let mut query =
            sql!("SELECT name, lane, CAST(0 AS BIGINT) FROM queues WHERE pk IN (SELECT queue FROM task_reports)");
        for lane in lanes {
            let due = " UNION ALL SELECT name, lane, due_at FROM queues WHERE lane = ? AND due_at IS NOT NULL";
            query.push(due, params![&lane.0]);
        }
        self.all(query).await?.iter().map(|row| Ok((row.get(0)?, Lane(row.get(1)?), Time(row.get(2)?)))).collect()
    }

    /// Oldest first.
    pub async fn ledger(&mut self, queue: i64, window: Window) -> Result<Page<Attempt>> {
        let query = "SELECT serial, line FROM ledger WHERE queue = $1 AND serial > $2 ORDER BY serial LIMIT $3";
        let rows = self.all(sql!(query, queue, window.after.unwrap_or(0), window.limit + 1)).await?;
        Ok(Page::of(rows.iter().map(|row| Ok((row.get(0)?, row.json(1)?))).collect::<Result<_>>()?, window.limit))
    }

    pub async fn ledger_lines(&mut self, queue: i64, serials: impl Iterator<Item = u64>) -> Result<Vec<Attempt>> {
        // `CROSS JOIN` keeps SQLite from walking the table and searching the list.
        let tail = ") AS v CROSS JOIN ledger WHERE queue = v.column1 AND serial = v.column2";
        let statements = self.batches("SELECT line FROM (", serials.map(|serial| params![queue, serial]), tail);
        self.all_of_each(statements).await?.iter().map(|row| row.json(0)).collect()
    }
}

impl Tx {
    /// The queue, which no other transaction can change until this one ends.
    pub async fn lock_queue(&mut self, name: &str) -> Result<Option<Queue>> {
        let query = format!("{SELECT} WHERE name = $1 /*pg FOR UPDATE*/");
        self.one(sql!(query, name)).await?.as_ref().map(queue_of).transpose()
    }

    /// Makes the queue, unless it exists.
    pub async fn ensure_queue(&mut self, name: &str, lane: &Lane, settings: &Settings, now: Time) -> Result<()> {
        let insert =
            "INSERT INTO queues (name, lane, state) VALUES ($1, $2, $3) ON CONFLICT (name) DO NOTHING RETURNING pk";
        if let Some(row) = self.one(sql!(insert, name, &lane.0, json(&State::new(now)))).await? {
            self.put_queue_settings(row.get(0)?, settings).await?;
        }
        Ok(())
    }

    pub async fn put_queue_settings(&mut self, queue: i64, settings: &Settings) -> Result<()> {
        let put = "INSERT INTO queue_settings (queue, settings) VALUES ($1, $2)
                   ON CONFLICT (queue) DO UPDATE SET settings = excluded.settings";
        self.execute(sql!(put, queue, json(settings))).await.map(drop)
    }

    pub async fn save_queue(&mut self, queue: &Queue, due_at: Option<Time>) -> Result<()> {
        self.notify(Topic::Runs);
        if due_at.is_some() {
            self.notify(Topic::Queues);
        }
        let update = "UPDATE queues SET lane = $1, due_at = $2, state = $3 WHERE pk = $4";
        self.execute(sql!(update, &queue.lane.0, due_at, json(&queue.state), queue.key)).await.map(drop)
    }

    /// Its runs and audit entries stay.
    pub async fn delete_queue(&mut self, queue: &Queue) -> Result<()> {
        for table in ["queue_settings", "tasks", "task_needs", "task_reports", "ledger"] {
            self.execute(sql!(format!("DELETE FROM {table} WHERE queue = $1"), queue.key)).await?;
        }
        self.retire_decisions(&queue.path(), None).await?;
        self.notify(Topic::Runs);
        self.execute(sql!("DELETE FROM queues WHERE pk = $1", queue.key)).await.map(drop)
    }

    /// `reports` are queues' keys, each with a [`Report`] as JSON.
    pub(super) async fn add_reports<'a>(&mut self, reports: impl Iterator<Item = &'a (i64, String)>) -> Result<()> {
        let rows = reports.map(|(queue, report)| params![*queue, report]);
        let statements = self.batches("INSERT INTO task_reports (queue, report)", rows, "");
        if !statements.is_empty() {
            self.notify(Topic::Queues);
        }
        self.execute_each(statements).await.map(drop)
    }

    /// Oldest first. They are gone once this commits, and only then.
    pub async fn take_reports(&mut self, queue: i64) -> Result<Vec<Report>> {
        let rows = self.all(sql!("DELETE FROM task_reports WHERE queue = $1 RETURNING pk, report", queue)).await?;
        let mut reports = rows.iter().map(|row| Ok((row.get(0)?, row.json(1)?))).collect::<Result<Vec<(i64, _)>>>()?;
        reports.sort_unstable_by_key(|(key, _)| *key);
        Ok(reports.into_iter().map(|(_, report)| report).collect())
    }

    pub async fn put_ledger_lines<'a>(&mut self, queue: i64, lines: impl Iterator<Item = &'a Attempt>) -> Result<()> {
        let rows = lines.map(|line| params![queue, line.serial, json(line)]);
        let replace = "ON CONFLICT (queue, serial) DO UPDATE SET line = excluded.line";
        let statements = self.batches("INSERT INTO ledger (queue, serial, line)", rows, replace);
        self.execute_each(statements).await.map(drop)
    }
}
