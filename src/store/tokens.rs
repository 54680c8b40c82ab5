//! Named tokens, kept as digests.

use super::sql::json;
use super::{Conn, Page, Result, Topic, Tx, Window};
use crate::domain::token::Token;

impl Conn {
    pub async fn token(&mut self, digest: &str) -> Result<Option<Token>> {
        self.one(sql!("SELECT body FROM tokens WHERE digest = $1", digest)).await?.map(|row| row.json(0)).transpose()
    }

    /// Oldest first.
    pub async fn tokens(&mut self, window: Window) -> Result<Page<Token>> {
        let text = "SELECT pk, body FROM tokens WHERE pk > $1 ORDER BY pk LIMIT $2";
        let rows = self.all(sql!(text, window.after.unwrap_or(0), window.limit + 1)).await?;
        Ok(Page::of(rows.iter().map(|row| Ok((row.get(0)?, row.json(1)?))).collect::<Result<_>>()?, window.limit))
    }
}

impl Tx {
    /// Says whether the name was free.
    pub async fn add_token(&mut self, token: &Token, digest: &str) -> Result<bool> {
        let text = "INSERT INTO tokens (name, digest, body) VALUES ($1, $2, $3) ON CONFLICT (name) DO NOTHING";
        Ok(self.execute(sql!(text, &token.name, digest, json(token))).await? > 0)
    }

    /// Says whether there was one.
    pub async fn delete_token(&mut self, name: &str) -> Result<bool> {
        self.notify(Topic::Offers);
        Ok(self.execute(sql!("DELETE FROM tokens WHERE name = $1", name)).await? > 0)
    }
}
