//! Named memories, which runs share.

use super::sql::json;
use super::{Conn, Result, Tx};
use crate::domain::reflexion::{Deposit, Memory};

impl Conn {
    pub async fn memory(&mut self, name: &str) -> Result<Option<Memory>> {
        self.one(sql!("SELECT body FROM memories WHERE name = $1", name)).await?.map(|row| row.json(0)).transpose()
    }

    /// In order of name.
    pub async fn memories(&mut self, after: &str, limit: usize) -> Result<Vec<(String, Memory)>> {
        let rows =
            self.all(sql!("SELECT name, body FROM memories WHERE name > $1 ORDER BY name LIMIT $2", after, limit));
        rows.await?.iter().map(|row| Ok((row.get(0)?, row.json(1)?))).collect()
    }
}

impl Tx {
    pub(super) async fn deposit(&mut self, mut deposits: Vec<&Deposit>) -> Result<()> {
        // Writers that take their locks in one order cannot deadlock.
        deposits.sort_by_key(|deposit| &deposit.name);
        for Deposit { name, max_lessons, lesson } in deposits {
            let create = "INSERT INTO memories (name, body) VALUES ($1, $2) ON CONFLICT (name) DO NOTHING";
            self.execute(sql!(create, name, json(&Memory::default()))).await?;
            self.change_memory(name, |memory| memory.close_episode(lesson.as_ref(), *max_lessons)).await?;
        }
        Ok(())
    }

    /// `None` if there is no such memory.
    pub async fn change_memory<T>(&mut self, name: &str, change: impl FnOnce(&mut Memory) -> T) -> Result<Option<T>> {
        let Some(row) = self.one(sql!("SELECT body FROM memories WHERE name = $1 /*pg FOR UPDATE*/", name)).await?
        else {
            return Ok(None);
        };
        let mut memory = row.json(0)?;
        let result = change(&mut memory);
        self.execute(sql!("UPDATE memories SET body = $1 WHERE name = $2", json(&memory), name)).await?;
        Ok(Some(result))
    }
}
