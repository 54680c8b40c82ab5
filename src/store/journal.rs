//! Reading a run's events and steps.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

use super::sql::{Row, json};
use super::{Conn, Head, Notice, Page, Result, RunKey, Window};
use crate::domain::event::{Entry, Event};
use crate::domain::step::Step;
use crate::domain::time::Time;

const LAST_SEQ: u64 = u32::MAX as u64;

/// An event's primary key. It leaves out the key's high bits, which on PostgreSQL mark the database.
pub(super) fn position(run: RunKey, seq: u64) -> i64 {
    (run << 32) + seq.min(LAST_SEQ).cast_signed()
}

/// An event as it is stored, its payload still JSON.
#[derive(Debug, Clone, PartialEq)]
pub struct EventRow {
    pub seq: u64,
    pub at: Time,
    pub iteration: u64,
    pub kind: Cow<'static, str>,
    pub payload: String,
}

impl EventRow {
    pub(super) fn of(entry: &Entry) -> EventRow {
        EventRow {
            seq: entry.seq,
            at: entry.at,
            iteration: entry.iteration,
            kind: entry.event.kind().into(),
            payload: json(&entry.event),
        }
    }

    fn read(row: &Row) -> Result<EventRow> {
        Ok(EventRow {
            seq: row.count(0)? & LAST_SEQ,
            at: Time(row.get(1)?),
            iteration: row.count(2)?,
            kind: row.get::<String>(3)?.into(),
            payload: row.get(4)?,
        })
    }

    pub fn decode(&self) -> Result<Entry> {
        Ok(Entry {
            seq: self.seq,
            at: self.at,
            iteration: self.iteration,
            event: Event::decode(&self.kind, &self.payload)?,
        })
    }
}

impl Conn {
    /// Up to `limit` events that follow `after`.
    pub async fn events(&mut self, run: RunKey, after: u64, limit: usize) -> Result<Vec<EventRow>> {
        let query = "SELECT position, at, iteration, kind, payload FROM events WHERE position > $1 AND position <= $2 ORDER BY position LIMIT $3";
        self.all(sql!(query, position(run, after), position(run, LAST_SEQ), limit))
            .await?
            .iter()
            .map(EventRow::read)
            .collect()
    }

    /// The payloads of one kind of event, in order. The cursor is a `seq`.
    pub async fn payloads<T: DeserializeOwned>(&mut self, run: RunKey, kind: &str, window: Window) -> Result<Page<T>> {
        let query = "SELECT position, payload FROM events WHERE position > $1 AND position <= $2 AND kind = $3 ORDER BY position LIMIT $4";
        let after = position(run, window.after.unwrap_or(0).max(0).unsigned_abs());
        let rows = self.all(sql!(query, after, position(run, LAST_SEQ), kind, window.limit + 1)).await?;
        let read = |row: &Row| Ok(((row.count(0)? & LAST_SEQ).cast_signed(), row.json(1)?));
        Ok(Page::of(rows.iter().map(read).collect::<Result<_>>()?, window.limit))
    }

    /// Steps in order. The cursor is an iteration.
    pub async fn steps(&mut self, run: RunKey, window: Window) -> Result<Page<Step>> {
        let first = window.after.map_or(0, |after| after.saturating_add(1).max(0).unsigned_abs());
        let query = "SELECT iteration, payload, position FROM events WHERE position >= $1 AND position <= $2 AND kind = 'loop_step' AND iteration >= $3 ORDER BY position LIMIT $4";
        let from = self.approach(run, first).await?;
        let rows = self.all(sql!(query, position(run, from), position(run, LAST_SEQ), first, window.limit + 1)).await?;
        Ok(Page::of(rows.iter().map(|row| Ok((row.get(0)?, row.json(1)?))).collect::<Result<_>>()?, window.limit))
    }

    pub async fn step(&mut self, run: RunKey, iteration: u64) -> Result<Option<Step>> {
        let after = i64::try_from(iteration).unwrap_or(i64::MAX) - 1;
        Ok(self.steps(run, Window { after: Some(after), limit: 1 }).await?.items.pop())
    }

    /// A `seq` shortly before an iteration's events. Each iteration has at least one event, so
    /// skipping as many events as iterations are missing never overshoots, and no index is needed.
    async fn approach(&mut self, run: RunKey, iteration: u64) -> Result<u64> {
        let (mut seq, mut missing) = (1_u64, iteration);
        while missing > 64 {
            seq = seq.saturating_add(missing - 1);
            let Some(row) =
                self.one(sql!("SELECT iteration FROM events WHERE position = $1", position(run, seq))).await?
            else {
                break;
            };
            missing = iteration.saturating_sub(row.count(0)?);
        }
        Ok(seq)
    }

    /// How far each of these runs has come.
    pub(super) async fn heads(&mut self, runs: &[RunKey]) -> Result<Vec<Notice>> {
        let head = "SELECT v.column1, runs.status, (SELECT position FROM events WHERE position > v.column2 AND position <= v.column3 ORDER BY position DESC LIMIT 1) FROM (";
        let rows = runs.iter().map(|run| params![*run, position(*run, 0), position(*run, LAST_SEQ)]);
        let rows = self.all_of_each(self.batches(head, rows, ") AS v LEFT JOIN runs ON runs.pk = v.column1")).await?;
        let head_of = |row: &Row| match row.get::<Option<&str>>(1)? {
            Some(_) => Ok::<_, super::Error>(Head { seq: row.count(2)? & LAST_SEQ, status: row.word(1)? }),
            None => Ok(Head::GONE),
        };
        rows.iter().map(|row| Ok(Notice::Run(row.get(0)?, head_of(row)?))).collect()
    }

    pub(super) async fn delete_events(&mut self, run: RunKey) -> Result<()> {
        const OF_RUN: &str = "WHERE position > $1 AND position <= $2";

        let deletions = if self.is_postgres() {
            vec![format!("DELETE FROM events {OF_RUN}")]
        } else {
            // Deleting through the view would first copy every event into memory.
            let from = |positions| {
                let rows = format!("DELETE FROM event_rows WHERE pk IN (SELECT pk FROM {positions} {OF_RUN})");
                [rows, format!("DELETE FROM {positions} {OF_RUN}")]
            };
            ["recent_positions", "filed_positions"].map(from).concat()
        };
        let deletions = deletions.into_iter().map(|text| sql!(text, position(run, 0), position(run, LAST_SEQ)));
        self.execute_each(deletions.collect()).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::domain::input::from_value;
    use crate::domain::run::{Origin, Run};
    use crate::domain::spec::Spec;
    use crate::store::{Append, Error, Store, StoredRun};

    async fn guide(store: &Store, run: &mut StoredRun, times: usize) -> Result<RunKey> {
        (0..times).for_each(|_| run.guide("go on", "admin", Time(1)).unwrap());
        store.append(Arc::new(run.take_append(Time(1)).unwrap())).await
    }

    #[tokio::test]
    async fn the_fence_and_the_order_hold_before_and_after_positions_are_filed() {
        let data = tempfile::tempdir().unwrap();
        let store = Store::open(data.path(), None).await.unwrap();
        let spec = from_value::<Spec>(json!({"verify": "true"})).unwrap().freeze().unwrap();
        let mut new = Run::begin(Origin::default(), Arc::new(spec));
        let key = store.append(Arc::new(Append::creating(&mut new, None))).await.unwrap();
        let load = async || store.read().await.unwrap().run_by_key(key).await.unwrap().unwrap();

        for added in [3, 1100, 1100] {
            let (mut run, mut stale) = (load().await, load().await);
            guide(&store, &mut run, added).await.unwrap();
            assert!(matches!(guide(&store, &mut stale, 1).await, Err(Error::Conflict)));
            let events = store.read().await.unwrap().events(key, 0, usize::MAX).await.unwrap();
            assert!(events.iter().map(|event| event.seq).eq(1..=run.seq()));
        }

        let (run, mut tx) = (load().await, store.begin().await.unwrap());
        tx.delete_run(&run).await.unwrap();
        for table in ["event_rows", "recent_positions", "filed_positions"] {
            assert_eq!(tx.number(sql!(format!("SELECT COUNT(*) FROM {table}"))).await.unwrap(), 0, "{table}");
        }
    }
}
