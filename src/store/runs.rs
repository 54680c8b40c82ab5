//! Loading and deleting runs. A run is its row's snapshot plus the journal's tail.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::append::{NewRun, Snapshot, Target};
use super::sql::{Row, Sql};
use super::{Append, Conn, EventRow, Head, Notice, Result, RunKey, Topic, Tx};
use crate::domain::event::Event;
use crate::domain::run::Run;
use crate::domain::time::Time;

/// The longest tail that a reader has to fold.
const MAX_TAIL_EVENTS: usize = 64;
const MAX_TAIL_BYTES: usize = 1 << 20;

pub(super) const COLUMNS: &str = "pk, origin, spec, state, seq";
pub(super) const TABLES: &str = "runs JOIN run_specs ON run_specs.run = runs.pk";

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

impl Conn {
    pub async fn run(&mut self, id: &str) -> Result<Option<StoredRun>> {
        self.run_where(sql!(format!("SELECT {COLUMNS} FROM {TABLES} WHERE id = $1"), id)).await
    }

    pub async fn run_by_key(&mut self, key: RunKey) -> Result<Option<StoredRun>> {
        self.run_where(sql!(format!("SELECT {COLUMNS} FROM {TABLES} WHERE pk = $1"), key)).await
    }

    pub async fn run_by_request_key(&mut self, request_key: &str) -> Result<Option<StoredRun>> {
        self.run_where(sql!(format!("SELECT {COLUMNS} FROM {TABLES} WHERE request_key = $1"), request_key)).await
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

    pub(super) async fn complete(&mut self, row: &Row) -> Result<StoredRun> {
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
