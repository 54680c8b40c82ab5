//! Carries notices between processes. They only make readers look sooner, so they are sent after
//! the commit, many at a time: `NOTIFY` inside it would make all commits take turns.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener};
use sqlx::{Executor, PgPool};

use super::connection::{self, Connection, Mode};
use crate::store::sql::json;
use crate::store::{Hub, Notice, Result, Shared};

const CHANNEL: &str = "loopgate";
/// PostgreSQL refuses a payload of 8,000 bytes.
const MAX_PAYLOAD: usize = 7_900;
const SEND_EVERY: Duration = Duration::from_millis(10);
/// The longest that a lost notice goes unnoticed.
const RESCAN_EVERY: Duration = Duration::from_secs(2);

pub struct Relay {
    options: PgConnectOptions,
    pool: PgPool,
    /// Begins each payload, so that a process knows its own.
    sender: String,
}

impl Relay {
    pub fn new(options: &PgConnectOptions, pool: PgPool) -> Relay {
        Relay { options: options.clone(), pool, sender: format!("{:016x}", fastrand::u64(..)) }
    }

    pub async fn keep_sending(&self, hub: &Hub) {
        loop {
            hub.until_unsent().await;
            self.send(hub).await.unwrap_or_else(|error| tracing::debug!("cannot notify other processes: {error}"));
            tokio::time::sleep(SEND_EVERY).await;
        }
    }

    /// A payload is the sender, then a notice on each line.
    pub async fn send(&self, hub: &Hub) -> Result<()> {
        let mut payloads: Vec<String> = Vec::new();
        for line in hub.take_unsent().iter().map(json).filter(|line| line.len() < MAX_PAYLOAD) {
            match payloads.last_mut().filter(|payload| payload.len() + line.len() < MAX_PAYLOAD) {
                Some(payload) => payload.extend(["\n", &line]),
                None => payloads.push(format!("{}\n{line}", self.sender)),
            }
        }
        const NOTIFY: &str = "SELECT pg_notify($1, payload) FROM unnest($2) AS payload";
        let mut conn = Connection::new(&self.pool, Mode::Repeatable);
        conn.run(|| sqlx::query(NOTIFY).bind(CHANNEL).bind(&payloads)).await.map(drop)
    }

    pub async fn keep_listening(&self, shared: &Shared) {
        loop {
            if let Err(error) = self.listen(shared).await {
                tracing::debug!("cannot listen for other processes' changes: {error}");
            }
            _ = shared.rescan().await;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Returns when the connection is lost.
    async fn listen(&self, shared: &Shared) -> anyhow::Result<()> {
        const PATIENCE: Duration = Duration::from_secs(10);

        let mut listener = PgListener::connect_with(&connection::pool(&self.options, 1, String::new())).await?;
        listener.eager_reconnect(false);
        tokio::time::timeout(PATIENCE, listener.listen(CHANNEL)).await??;
        loop {
            shared.rescan().await?;
            let until = tokio::time::Instant::now() + RESCAN_EVERY;
            while let Ok(heard) = tokio::time::timeout_at(until, listener.try_recv()).await {
                let Some(heard) = heard? else { return Ok(()) };
                let mut lines = heard.payload().lines();
                if lines.next() != Some(&self.sender) {
                    shared.hub.publish(lines.filter_map(|line| serde_json::from_str::<Notice>(line).ok()));
                }
            }
            tokio::time::timeout(PATIENCE, listener.execute("SELECT 1")).await??;
        }
    }
}
