//! PostgreSQL: one database shared by the processes of many machines. It does all the coordinating.

mod chunks;
mod connection;
mod lease;
mod relay;
mod url;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use sqlx::migrate::Migrator;
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, PgPool};

pub use self::chunks::Chunks;
pub use self::connection::{Connection, Statement};
use self::connection::{Mode, pool};
use self::lease::Lease;
use self::relay::Relay;
pub use self::url::DatabaseUrl;
use super::{Conn, Hub, Result, RunKey, Shared, needs_migration, node};

static MIGRATOR: Migrator = sqlx::migrate!("migrations/postgres");

/// How to take part in a PostgreSQL database.
pub struct Membership<'a> {
    pub url: &'a DatabaseUrl,
    pub lease: Duration,
    /// It takes its share of the runs that any server may drive.
    pub serves: bool,
}

pub struct Database {
    readers: PgPool,
    writers: PgPool,
    pub chunks: Chunks,
    pub lease: Arc<Lease>,
    relay: Relay,
    /// Names the data folder, and so the processes that share its files.
    pub host: String,
}

impl Database {
    pub async fn open(data: &Path, Membership { url, lease, serves }: Membership<'_>) -> anyhow::Result<Database> {
        ensure!(lease >= Duration::from_secs(1), "the lease must be at least 1s");
        let options = url.options()?;
        let unreachable = || format!("cannot connect to PostgreSQL at {}", url::describe(&options));
        let connecting = tokio::time::timeout(Duration::from_secs(15), options.connect());
        let mut first = connecting.await.with_context(unreachable)?.map_err(plain).with_context(unreachable)?;
        check_encoding(&mut first).await?;

        // A frozen node's locks are freed well before the nodes that wait for them could lose their leases.
        // Every query has an index, and a plan that is made while a table is small is kept as it grows.
        let settings = format!(
            "SET idle_in_transaction_session_timeout = {}; SET default_transaction_isolation = 'read committed'; \
             SET jit = off; SET enable_seqscan = off;",
            (lease / 2).as_millis().clamp(2_000, 20_000)
        );
        let durable = format!(
            "{settings} SELECT set_config('synchronous_commit', 'on', FALSE) WHERE current_setting('synchronous_commit') = 'off'"
        );
        let (readers, writers) = (pool(&options, 6, settings.clone()), pool(&options, 5, durable.clone()));
        let (lease, host) = {
            let unwritable = || format!("cannot write to the data folder {}", data.display());
            let _turn = node::turn_to_open(data).await.with_context(unwritable)?;
            let host = host_id(data).with_context(unwritable)?;
            (
                Arc::new(Lease::new(pool(&options, 1, durable), lease, serves, data, &host).with_context(unwritable)?),
                host,
            )
        };

        // Processes that start together go through here one at a time. Closing the connection ends the turn.
        sqlx::query("SELECT pg_advisory_lock(hashtextextended('loopgate', 0))").execute(&mut first).await?;
        migrate(&mut first).await?;
        lease.join().await?;
        _ = sqlx::Connection::close(first).await;

        // Like a log file, output is not worth waiting for the disk.
        let output = pool(&options, 2, format!("{settings} SET synchronous_commit = off"));
        let chunks = Chunks { writers: output, readers: readers.clone(), lease: lease.clone() };
        Ok(Database { relay: Relay::new(&options, readers.clone()), readers, writers, chunks, lease, host })
    }

    fn repeatable(&self) -> Connection {
        Connection::new(&self.readers, Mode::Repeatable)
    }

    pub fn reader(&self) -> Conn {
        Conn::Postgres(self.repeatable())
    }

    pub fn writer(&self) -> Conn {
        Conn::Postgres(Connection::new(&self.writers, Mode::Once))
    }

    pub async fn living_nodes(&self) -> Result<Vec<String>> {
        self.lease.living(&mut self.repeatable()).await
    }

    /// Makes new runs' keys higher than `key`, if that is one of this database's.
    pub async fn skip_past(&self, keys: &[RunKey]) -> Result<()> {
        const SKIP: &str = "SELECT setval('runs_pk_seq', MAX(key)) FROM unnest($1) AS key, runs_pk_seq
            WHERE key > last_value AND key >> 32 = last_value >> 32";
        self.repeatable().run(|| sqlx::query(SKIP).bind(keys)).await.map(drop)
    }

    pub async fn stay_in_touch(&self, shared: &Shared) {
        let forgetting = async {
            const FORGET: &str = "DELETE FROM commit_receipts WHERE at < now() - INTERVAL '1 hour'";
            loop {
                _ = self.repeatable().run(|| sqlx::query(FORGET)).await;
                tokio::time::sleep(Duration::from_secs(300)).await;
            }
        };
        tokio::join!(
            self.lease.keep(),
            self.relay.keep_sending(&shared.hub),
            self.relay.keep_listening(shared),
            forgetting
        );
    }

    /// If the database cannot be reached, the lease runs out by itself.
    pub async fn close(&self, hub: &Hub) {
        let leaving = async {
            _ = tokio::join!(self.relay.send(hub), self.lease.leave());
            tokio::join!(self.readers.close(), self.writers.close(), self.chunks.writers.close());
        };
        _ = tokio::time::timeout(Duration::from_secs(2), leaving).await;
    }
}

/// Any other encoding would refuse a step for a character that its hook happened to print.
async fn check_encoding(conn: &mut PgConnection) -> anyhow::Result<()> {
    let encoding: String = sqlx::query_scalar("SHOW server_encoding").fetch_one(conn).await?;
    ensure!(
        matches!(encoding.as_str(), "UTF8" | "SQL_ASCII"),
        "the database's encoding is {encoding}; make one with `createdb --encoding UTF8 --template template0`"
    );
    Ok(())
}

/// The driver's errors repeat their causes.
fn plain(error: sqlx::Error) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}

fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// It is kept in the data folder, so it follows the files when a container is replaced.
fn host_id(data: &Path) -> io::Result<String> {
    let path = data.join("host");
    let mut file = node::open_private(&path)?;
    if file.metadata()?.len() == 0 {
        writeln!(file, "{}-{:08x}", machine_name(), fastrand::u32(..))?;
        file.sync_all()?;
    }
    Ok(std::fs::read_to_string(path)?.trim().into())
}

async fn migrate(conn: &mut PgConnection) -> anyhow::Result<()> {
    let has = async |conn: &mut PgConnection, table: &str| -> sqlx::Result<bool> {
        sqlx::query_scalar("SELECT to_regclass($1) IS NOT NULL").bind(table).fetch_one(conn).await
    };
    let applied = if has(conn, "_sqlx_migrations").await? {
        sqlx::query_scalar("SELECT COALESCE(MAX(version), 0) FROM _sqlx_migrations").fetch_one(&mut *conn).await?
    } else {
        0
    };
    if !needs_migration(&MIGRATOR, applied)? {
        return Ok(());
    }
    if applied > 0 && has(conn, "nodes").await? {
        let living = AssertSqlSafe(format!("SELECT id FROM nodes WHERE NOT ({})", lease::HAS_LAPSED));
        let living: Vec<String> = sqlx::query_scalar(living).fetch_all(&mut *conn).await?;
        ensure!(
            living.is_empty(),
            "the database must be upgraded, but an older loopgate is using it; stop {} first",
            living.join(", ")
        );
    }
    MIGRATOR
        .run_direct(None, conn, false)
        .await
        .map_err(|error| anyhow::anyhow!("cannot upgrade the database: {error}"))
}
