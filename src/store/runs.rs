//! Loading, listing and deleting runs. A run is its row's snapshot plus the journal's tail.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::append::{NewRun, Snapshot, Target};
use super::sql::{Row, Sql};
use super::{Append, Conn, EventRow, Head, Notice, Page, Result, RunKey, Topic, Tx, Window};
use crate::domain::event::Event;
use crate::domain::run::{Run, Status};
use crate::domain::time::Time;

/// The longest tail that a reader has to fold.
const MAX_TAIL_EVENTS: usize = 64;
const MAX_TAIL_BYTES: usize = 1 << 20;

const SELECT: &str = "SELECT pk, origin, spec, state, seq FROM runs JOIN run_specs ON run_specs.run = runs.pk";

/// A run, and what the store knows about how it is kept.
#[derive(Debug)]
pub struct StoredRun {
    pub key: RunKey,
    run: Run,
    tail_events: usize,
    tail_bytes: usize,
}

impl Deref for StoredRun {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl DerefMut for StoredRun {
    fn deref_mut(&mut self) -> &mut Run {
        &mut self.run
    }
}

impl Append {
    /// Stores a run that has just begun. It conflicts if the id or the request key is taken.
    pub fn creating(run: &mut Run, request_key: Option<String>) -> Append {
        let changes = run.take_changes(run.origin.created_at).expect("a run begins with an event");
        let mut append = Append::new(Target::New(Box::new(NewRun::of(run, request_key))), run, changes);
        append.snapshot = Some(Snapshot::of(run, true));
        append
    }
}

impl StoredRun {
    /// A run whose row is up to date.
    pub fn new(key: RunKey, run: Run) -> StoredRun {
        StoredRun { key, run, tail_events: 0, tail_bytes: 0 }
    }

    /// Folds in the events that follow its last.
    pub fn fold(&mut self, events: &[EventRow]) -> Result<()> {
        for event in events {
            self.run.replay(&event.decode()?);
            self.tail_events += 1;
            self.tail_bytes += event.payload.len();
        }
        Ok(())
    }

    /// What must be committed. If that fails, this copy is ahead of the store, and is to be loaded again.
    pub fn take_append(&mut self, now: Time) -> Option<Append> {
        let changes = self.run.take_changes(now)?;
        let is_news = !changes
            .entries
            .iter()
            .all(|entry| matches!(entry.event, Event::Step(_) | Event::Progress(_) | Event::Spike(_)));
        let mut append = Append::new(Target::Existing(self.key), &self.run, changes);
        self.tail_events += append.events.len();
        self.tail_bytes += append.events.iter().map(|event| event.payload.len()).sum::<usize>();
        if is_news || self.tail_events >= MAX_TAIL_EVENTS || self.tail_bytes >= MAX_TAIL_BYTES {
            append.snapshot = Some(Snapshot::of(&self.run, is_news));
            (self.tail_events, self.tail_bytes) = (0, 0);
        }
        Some(append)
    }
}

#[derive(Debug, Clone, Default)]
pub struct RunFilter {
    /// Any of these; all if empty.
    pub statuses: Vec<Status>,
    /// All of these, each as `name=value`.
    pub labels: Vec<String>,
    /// Part of the id or the goal.
    pub search: Option<String>,
    /// The lowest key that is looked at.
    pub floor: Option<RunKey>,
}

impl Conn {
    pub async fn run(&mut self, id: &str) -> Result<Option<StoredRun>> {
        self.run_where(sql!(format!("{SELECT} WHERE id = $1"), id)).await
    }

    pub async fn run_by_key(&mut self, key: RunKey) -> Result<Option<StoredRun>> {
        self.run_where(sql!(format!("{SELECT} WHERE pk = $1"), key)).await
    }

    pub async fn run_by_request_key(&mut self, request_key: &str) -> Result<Option<StoredRun>> {
        self.run_where(sql!(format!("{SELECT} WHERE request_key = $1"), request_key)).await
    }

    pub async fn run_key(&mut self, id: &str) -> Result<Option<RunKey>> {
        self.one(sql!("SELECT pk FROM runs WHERE id = $1", id)).await?.map(|row| row.get(0)).transpose()
    }

    async fn run_where(&mut self, query: Sql<'_>) -> Result<Option<StoredRun>> {
        match self.one(query).await? {
            Some(row) => self.complete(&row).await.map(Some),
            None => Ok(None),
        }
    }

    async fn complete(&mut self, row: &Row) -> Result<StoredRun> {
        let mut stored = StoredRun::new(
            row.get(0)?,
            Run::restore(Arc::new(row.json(1)?), Arc::new(row.json(2)?), row.json(3)?, row.count(4)?),
        );
        if stored.state().owner.is_some() {
            let tail = self.events(stored.key, stored.seq(), usize::MAX).await?;
            stored.fold(&tail)?;
        }
        Ok(stored)
    }

    /// Newest first.
    pub async fn runs(&mut self, filter: &RunFilter, window: Window) -> Result<Page<StoredRun>> {
        // One query for each status, so that each reads an index in order.
        let mut statuses: Vec<Option<Status>> =
            Status::ALL.iter().copied().filter(|status| filter.statuses.contains(status)).map(Some).collect();
        statuses.resize(statuses.len().max(1), None);
        let mut rows = Vec::new();
        for status in statuses {
            let lead = self.rarest_label(filter, status).await?;
            for row in self.all(filter.query(lead, status, window)).await? {
                rows.push((row.get::<RunKey>(0)?, row));
            }
        }
        rows.sort_unstable_by_key(|(key, _)| -key);
        let Page { items: rows, next } = Page::of(rows, window.limit);
        let mut items = Vec::with_capacity(rows.len());
        for row in &rows {
            items.push(self.complete(row).await?);
        }
        Ok(Page { items, next })
    }

    /// The label that fewest runs have, unless fewer have the status. Counts stop early, so this costs the same at any size.
    async fn rarest_label<'f>(&mut self, filter: &'f RunFilter, status: Option<Status>) -> Result<Option<&'f String>> {
        if filter.labels.len() + usize::from(status.is_some()) < 2 {
            return Ok(filter.labels.first());
        }
        let mut counts = Vec::new();
        for label in &filter.labels {
            let query = "SELECT COUNT(*) FROM (SELECT 1 FROM run_labels WHERE label = $1 LIMIT 2000) AS few";
            counts.push((self.number(sql!(query, label)).await?, Some(label)));
        }
        if let Some(status) = status {
            let query = "SELECT COUNT(*) FROM (SELECT 1 FROM runs WHERE status = $1 LIMIT 2000) AS few";
            counts.push((self.number(sql!(query, status.as_str())).await?, None));
        }
        Ok(counts.into_iter().min_by_key(|(count, _)| *count).and_then(|(_, label)| label))
    }
}

impl RunFilter {
    /// It walks the runs that have the label `lead`, or else those with the status.
    fn query<'a>(&'a self, lead: Option<&'a String>, status: Option<Status>, window: Window) -> Sql<'a> {
        let mut query = sql!(SELECT);
        let before = window.after.unwrap_or(i64::MAX);
        match lead {
            Some(label) => query.push(
                " JOIN run_labels lead ON lead.run = pk WHERE lead.label = ? AND lead.run < ?",
                params![label, before],
            ),
            None => query.push(" WHERE pk < ?", params![before]),
        };
        if let Some(floor) = self.floor {
            query.push(if lead.is_none() { " AND pk >= ?" } else { " AND lead.run >= ?" }, params![floor]);
        }
        for label in self.labels.iter().filter(|label| Some(*label) != lead) {
            query
                .push(" AND EXISTS (SELECT 1 FROM run_labels WHERE label = ? AND run_labels.run = pk)", params![label]);
        }
        if let Some(status) = status {
            query.push(" AND status = ?", params![status.as_str()]);
        }
        if let Some(search) = &self.search {
            let literal = search.to_lowercase().replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
            query.push(r" AND title LIKE ? ESCAPE '\'", params![format!("%{literal}%")]);
        }
        query.push(
            if lead.is_none() { " ORDER BY pk DESC LIMIT ?" } else { " ORDER BY lead.run DESC LIMIT ?" },
            params![window.limit + 1],
        );
        query
    }
}

impl Tx {
    /// Keeps every other writer from appending, for an input that a busy run keeps outrunning.
    pub async fn lock_journal(&mut self) -> Result<()> {
        // A SQLite transaction already holds the only write lock.
        if self.is_postgres() {
            self.execute(sql!("SELECT pg_advisory_xact_lock('events'::regclass::oid::BIGINT)")).await.map(drop)
        } else {
            Ok(())
        }
    }

    /// Deletes a run as it was loaded. It conflicts if the run has moved on since. Its wakes and audit entries stay.
    pub async fn delete_run(&mut self, run: &StoredRun) -> Result<()> {
        if self.execute(sql!("DELETE FROM runs WHERE pk = $1 AND seq = $2", run.key, run.seq())).await? == 0 {
            return Err(super::Error::Conflict);
        }
        self.delete_events(run.key).await?;
        self.delete_jobs(vec![run.key]).await?;
        self.execute(sql!("DELETE FROM run_specs WHERE run = $1", run.key)).await?;
        self.retire_decisions_of(run).await?;
        for (name, value) in &run.spec.labels {
            self.execute(sql!(
                "DELETE FROM run_labels WHERE label = $1 AND run = $2",
                format!("{name}={value}"),
                run.key
            ))
            .await?;
        }
        self.notify(Notice::Run(run.key, Head::GONE));
        self.notify(Topic::Runs);
        Ok(())
    }
}
