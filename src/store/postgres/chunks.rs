//! Hook output and prompts, kept in the database so that any server can show them.

use std::sync::Arc;

use sqlx::{PgPool, Row};

use super::connection::{Answer, Connection, Mode};
use super::{Lease, Statement};
use crate::store::{Error, Result, RunKey};

/// It writes on connections of its own, so that output never holds up the journal.
#[derive(Clone)]
pub struct Chunks {
    pub(super) writers: PgPool,
    pub(super) readers: PgPool,
    pub(super) lease: Arc<Lease>,
}

impl Chunks {
    /// Gives up with the lease, because the hook whose output this is must then be ended at once.
    async fn write<'q>(&self, statement: impl Fn() -> Statement<'q>) -> Result<()> {
        let (tenure, mut conn) = (self.lease.tenure(), Connection::new(&self.writers, Mode::Repeatable));
        let written = tenure.lost.run_until_cancelled(conn.run(statement)).await;
        written.unwrap_or_else(|| Err(Error::lease_lost())).map(drop)
    }

    async fn query<'q>(&self, statement: impl Fn() -> Statement<'q>) -> Result<Answer> {
        Connection::new(&self.readers, Mode::Repeatable).run(statement).await
    }

    pub async fn append(&self, run: RunKey, name: &str, bytes: &[u8]) -> Result<()> {
        const APPEND: &str = "
            WITH last AS (
                SELECT start + length(bytes) AS next, nonce FROM log_chunks
                WHERE run = $1 AND name = $2 ORDER BY start DESC LIMIT 1
            )
            INSERT INTO log_chunks SELECT $1, $2, COALESCE((SELECT next FROM last), 0), $3, $4
            WHERE NOT EXISTS (SELECT FROM last WHERE nonce = $3)";
        let nonce = fastrand::i64(..);
        loop {
            match self.write(|| sqlx::query(APPEND).bind(run).bind(name).bind(nonce).bind(bytes)).await {
                Err(Error::Conflict) => {}
                written => return written,
            }
        }
    }

    /// At most `limit` bytes from `offset` on.
    pub async fn read(&self, run: RunKey, name: &str, offset: u64, limit: usize) -> Result<Vec<u8>> {
        const READ: &str = "
            SELECT substr(bytes, (GREATEST($3 - start, 0) + 1)::INT, ($4 - GREATEST(start, $3))::INT) FROM log_chunks
            WHERE run = $1 AND name = $2 AND start < $4 AND start + length(bytes) > $3
            AND start >= (SELECT MAX(start) FROM log_chunks WHERE run = $1 AND name = $2 AND start <= $3)
            ORDER BY start";
        let from = i64::try_from(offset).unwrap_or(i64::MAX);
        let to = from.saturating_add(i32::try_from(limit).unwrap_or(i32::MAX).into());
        let mut bytes = Vec::new();
        for row in self.query(|| sqlx::query(READ).bind(run).bind(name).bind(from).bind(to)).await?.rows {
            bytes.extend_from_slice(row.try_get(0)?);
        }
        Ok(bytes)
    }

    pub async fn put_prompt(&self, run: RunKey, name: &str, prompt: &str) -> Result<()> {
        const PUT: &str =
            "INSERT INTO prompts VALUES ($1, $2, $3) ON CONFLICT (run, name) DO UPDATE SET bytes = excluded.bytes";
        self.write(|| sqlx::query(PUT).bind(run).bind(name).bind(prompt.as_bytes())).await
    }

    pub async fn prompt(&self, run: RunKey, name: &str) -> Result<Option<String>> {
        const GET: &str = "SELECT bytes FROM prompts WHERE run = $1 AND name = $2";
        let row = self.query(|| sqlx::query(GET).bind(run).bind(name)).await?.rows.pop();
        row.map(|row| Ok(String::from_utf8_lossy(row.try_get(0)?).into_owned())).transpose()
    }

    pub async fn delete_run(&self, run: RunKey) -> Result<()> {
        const DELETE: &str = "WITH gone AS (DELETE FROM prompts WHERE run = $1) DELETE FROM log_chunks WHERE run = $1";
        self.write(|| sqlx::query(DELETE).bind(run)).await
    }
}
