//! SQLite: one file in the data folder, shared by the processes of one machine.

use std::ffi::c_int;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use libsqlite3_sys::{SQLITE_DBCONFIG_ENABLE_QPSG, sqlite3_db_config};
use sqlx::migrate::Migrator;
use sqlx::sqlite::{SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, SqliteConnection, SqlitePool};
use tokio::sync::Mutex;

use super::node::{self, Node, open_private};
use super::{Conn, Result, Shared, Tenure, needs_migration};

static MIGRATOR: Migrator = sqlx::migrate!("migrations/sqlite");

pub const FILE_NAME: &str = "loopgate.db";

/// How often other processes' commits are looked for.
const POLL: Duration = Duration::from_millis(50);

pub struct Database {
    writer: Arc<Mutex<SqliteConnection>>,
    readers: SqlitePool,
    pub node: Node,
    pub tenure: Arc<Tenure>,
    /// Held shared, so that no other version migrates the database under this process.
    _schema_lock: File,
}

impl Database {
    pub async fn open(data: &Path) -> anyhow::Result<Database> {
        let unwritable = || format!("cannot write to the data folder {}", data.display());
        let _turn = node::turn_to_open(data).await.with_context(unwritable)?;
        let path = data.join(FILE_NAME);
        // Closing a file drops the process's POSIX locks on it, so an existing one is left to SQLite.
        if !path.exists() {
            open_private(&path).with_context(unwritable)?;
        }

        let options =
            SqliteConnectOptions::new().filename(&path).statement_cache_capacity(512).disable_statement_logging();
        // Only an empty file can be made one that shrinks while it is in use.
        let is_empty = path.metadata()?.len() == 0;
        let writing =
            if is_empty { options.clone().auto_vacuum(SqliteAutoVacuum::Incremental) } else { options.clone() };
        let mut writer = (writing.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full))
            .pragma("fullfsync", "ON")
            .pragma("temp_store", "MEMORY")
            .pragma("journal_size_limit", (8 << 20).to_string())
            .connect()
            .await
            .with_context(|| format!("cannot open {}", path.display()))?;
        let schema_lock = open_private(&data.join("schema.lock")).with_context(unwritable)?;
        migrate(&mut writer, &schema_lock, data).await?;
        schema_lock.lock_shared()?;
        sqlx::query("PRAGMA busy_timeout = 3").execute(&mut writer).await?;
        keep_plans(&mut writer).await?;

        let readers = SqlitePoolOptions::new()
            .max_connections(4)
            .test_before_acquire(false)
            .after_connect(|conn, _| Box::pin(keep_plans(conn)))
            .connect_lazy_with(options.pragma("query_only", "ON"));
        let node = Node::join(data).with_context(unwritable)?;
        Ok(Database {
            writer: Arc::new(Mutex::new(writer)),
            readers,
            tenure: Arc::new(Tenure::for_life(node.id.clone())),
            node,
            _schema_lock: schema_lock,
        })
    }

    pub async fn reader(&self) -> Result<Conn> {
        Ok(Conn::SqliteReader(self.readers.acquire().await?))
    }

    pub async fn writer(&self) -> Conn {
        Conn::SqliteWriter(self.writer.clone().lock_owned().await)
    }

    pub async fn relay_changes(&self, shared: &Shared) {
        let mut seen = None;
        loop {
            let started = Instant::now();
            if let Err(error) = self.relay_if_changed(shared, &mut seen).await {
                tracing::debug!("cannot look for other processes' changes: {error}");
            }
            // With very many runs watched, looking must not crowd out the work.
            tokio::time::sleep(POLL.max(started.elapsed() * 4).min(POLL * 40)).await;
        }
    }

    async fn relay_if_changed(&self, shared: &Shared, seen: &mut Option<i64>) -> Result<()> {
        // On the writer, the version changes only when another process commits.
        let version = self.writer().await.one(sql!("PRAGMA data_version")).await?.map(|row| row.get(0)).transpose()?;
        if version != *seen {
            shared.rescan().await?;
            *seen = version;
        }
        Ok(())
    }

    pub async fn copy_to(&self, folder: &Path) -> anyhow::Result<()> {
        let copy = folder.join(FILE_NAME);
        open_private(&copy)?;
        // On a connection of its own it is one long read, which holds up no writer.
        let mut conn =
            SqliteConnectOptions::new().filename(self.readers.connect_options().get_filename()).connect().await?;
        let name = copy.to_str().context("the backup's path is not valid text")?;
        sqlx::query("VACUUM INTO $1").bind(name).execute(&mut conn).await.context("cannot copy the database")?;
        Ok(sqlx::Connection::close(conn).await?)
    }

    /// In small steps, so that runs go on between them.
    pub async fn shrink(&self) -> Result<()> {
        const PAGES_AT_ONCE: u64 = 1024;

        let free = self.writer().await.one(sql!("PRAGMA freelist_count")).await?.map_or(Ok(0), |row| row.count(0))?;
        for _ in 0..free.div_ceil(PAGES_AT_ONCE) {
            self.writer().await.execute(sql!(format!("PRAGMA incremental_vacuum({PAGES_AT_ONCE})"))).await?;
        }
        // If a reader is in the way, the file shrinks at a later checkpoint.
        self.writer().await.execute(sql!("PRAGMA wal_checkpoint(TRUNCATE)")).await.map(drop)
    }

    pub async fn close(&self) {
        self.readers.close().await;
        // This leaves one file. If another process is in the way, its own checkpoints see to that.
        _ = self.writer().await.all(sql!("PRAGMA wal_checkpoint(TRUNCATE)")).await;
        self.node.leave();
    }
}

/// Otherwise SQLite compiles a statement again each time that a parameter could change its plan, as a `LIMIT` can.
/// A partial index therefore serves only a query that spells out its condition.
async fn keep_plans(conn: &mut SqliteConnection) -> sqlx::Result<()> {
    let mut handle = conn.lock_handle().await?;
    let (database, no_answer) = (handle.as_raw_handle().as_ptr(), std::ptr::null_mut::<c_int>());
    // SAFETY: the handle is locked, and this option takes an `int` and an `int *` that may be null.
    unsafe { sqlite3_db_config(database, SQLITE_DBCONFIG_ENABLE_QPSG, c_int::from(true), no_answer) };
    Ok(())
}

async fn migrate(conn: &mut SqliteConnection, schema_lock: &File, data: &Path) -> anyhow::Result<()> {
    let is_new = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = '_sqlx_migrations'")
        .fetch_optional(&mut *conn)
        .await?
        .is_none();
    let applied = if is_new {
        0
    } else {
        sqlx::query_scalar("SELECT COALESCE(MAX(version), 0) FROM _sqlx_migrations").fetch_one(&mut *conn).await?
    };
    if needs_migration(&MIGRATOR, applied)? {
        anyhow::ensure!(
            schema_lock.try_lock().is_ok(),
            "the database must be upgraded, but an older loopgate is using it; stop process {} first",
            node::living_processes(data).join(", ")
        );
        MIGRATOR.run_direct(None, conn, false).await.context("cannot upgrade the database")?;
        schema_lock.unlock()?;
    }
    Ok(())
}
