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
        let query = "SELECT iteration, payload FROM events WHERE position >= $1 AND position <= $2 AND kind = 'loop_step' AND iteration >= $3 ORDER BY position LIMIT $4";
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
        let head = "SELECT v.column1, runs.status, (SELECT MAX(position) FROM events WHERE position > v.column2 AND position <= v.column3) FROM (";
        let rows = runs.iter().map(|run| params![*run, position(*run, 0), position(*run, LAST_SEQ)]);
        let rows = self.all_of_each(self.batches(head, rows, ") AS v LEFT JOIN runs ON runs.pk = v.column1")).await?;
        let head_of = |row: &Row| match row.get::<Option<&str>>(1)? {
            Some(_) => Ok::<_, super::Error>(Head { seq: row.count(2)? & LAST_SEQ, status: row.word(1)? }),
            None => Ok(Head::GONE),
        };
        rows.iter().map(|row| Ok(Notice::Run(row.get(0)?, head_of(row)?))).collect()
    }

    pub(super) async fn delete_events(&mut self, run: RunKey) -> Result<()> {
        self.execute(sql!(
            "DELETE FROM events WHERE position > $1 AND position <= $2",
            position(run, 0),
            position(run, LAST_SEQ)
        ))
        .await
        .map(drop)
    }
}
