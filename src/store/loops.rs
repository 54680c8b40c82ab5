//! Named loops, and when their schedules next fire.

use super::sql::json;
use super::{Conn, Page, Result, Topic, Tx, Window};
use crate::domain::named::NamedLoop;
use crate::domain::run::Lane;
use crate::domain::time::Time;

impl Conn {
    pub async fn named_loop(&mut self, name: &str) -> Result<Option<NamedLoop>> {
        self.one(sql!("SELECT body FROM loops WHERE name = $1", name)).await?.map(|row| row.json(0)).transpose()
    }

    /// Oldest first.
    pub async fn named_loops(&mut self, window: Window) -> Result<Page<NamedLoop>> {
        let query = "SELECT pk, body FROM loops WHERE pk > $1 ORDER BY pk LIMIT $2";
        let rows = self.all(sql!(query, window.after.unwrap_or(0), window.limit + 1)).await?;
        Ok(Page::of(rows.iter().map(|row| Ok((row.get(0)?, row.json(1)?))).collect::<Result<_>>()?, window.limit))
    }

    /// The names of the loops in `lane` that fire by `until`, and when.
    pub async fn firings(&mut self, lane: &Lane, until: Time) -> Result<Vec<(String, Time)>> {
        let rows = self.all(sql!("SELECT name, next_at FROM loops WHERE lane = $1 AND next_at <= $2", &lane.0, until));
        rows.await?.iter().map(|row| Ok((row.get(0)?, Time(row.get(1)?)))).collect()
    }
}

impl Tx {
    /// The loop, which no other transaction can change until this one ends.
    pub async fn lock_loop(&mut self, name: &str) -> Result<Option<NamedLoop>> {
        let found = self.one(sql!("SELECT body FROM loops WHERE name = $1 /*pg FOR UPDATE*/", name)).await?;
        found.map(|row| row.json(0)).transpose()
    }

    /// `lane` says which servers fire it.
    pub async fn put_loop(&mut self, named: &NamedLoop, lane: &Lane) -> Result<()> {
        let put = "INSERT INTO loops (name, lane, next_at, body) VALUES ($1, $2, $3, $4) ON CONFLICT (name)
                   DO UPDATE SET lane = excluded.lane, next_at = excluded.next_at, body = excluded.body";
        self.notify(Topic::Loops);
        self.execute(sql!(put, &named.name, &lane.0, named.next_at, json(named))).await.map(drop)
    }

    /// Says whether there was one.
    pub async fn delete_loop(&mut self, name: &str) -> Result<bool> {
        Ok(self.execute(sql!("DELETE FROM loops WHERE name = $1", name)).await? > 0)
    }
}
