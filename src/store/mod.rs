//! Every SQL statement: the journal, its projections, wakes and ownership.
//!
//! Reads are methods of [`Conn`], writes of [`Tx`], and the logic of each is written once for both
//! databases. What differs between them is in `sqlite` and `postgres`.

#[macro_use]
mod sql;

mod append;
mod audit;
mod claims;
mod conn;
mod decisions;
mod hub;
mod jobs;
mod journal;
mod keeping;
mod listing;
mod loops;
mod memories;
mod node;
mod overview;
mod postgres;
mod queues;
mod recipients;
mod runs;
mod schedule;
mod sessions;
mod settings;
mod sqlite;
mod tasks;
mod tenure;
mod tokens;
mod wakes;
mod writer;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sqlx::migrate::Migrator;

pub use self::append::Append;
pub use self::audit::AuditRecord;
pub use self::claims::{Claim, Sign};
pub use self::conn::{Conn, Tx};
pub use self::hub::{Head, Hub, Notice, Topic, Watch};
pub use self::journal::EventRow;
pub use self::listing::RunFilter;
pub use self::postgres::{Chunks, DatabaseUrl, Membership};
pub use self::runs::StoredRun;
pub use self::schedule::{DueRun, Scope};
pub use self::sessions::Pass;
pub use self::sql::{Page, Window};
pub use self::sqlite::FILE_NAME as SQLITE_FILE;
pub use self::tenure::Tenure;
use self::writer::Writer;

/// A run's internal id. Unlike the id that users see, it is never reused.
pub type RunKey = i64;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Another writer came first, the id is taken, or another run holds the turn. Nothing was written.
    #[error("another writer changed it first")]
    Conflict,
    #[error("the database failed: {0}")]
    Database(Arc<sqlx::Error>),
    /// PostgreSQL broke off the transaction, over a deadlock or a cut connection. Nothing was written.
    #[error("the database broke off the change: {0}")]
    Undone(Arc<sqlx::Error>),
    #[error("stored data cannot be read: {0}")]
    Unreadable(String),
}

impl Error {
    /// Whether it comes of [`Store::close`], and not of any fault.
    pub fn is_closed(&self) -> bool {
        matches!(self, Error::Database(error) if matches!(**error, sqlx::Error::PoolClosed))
    }

    fn lease_lost() -> Error {
        sqlx::Error::Io(std::io::Error::other("this process has lost its lease")).into()
    }
}

/// An error that may be, or wrap, [`Error::Undone`].
pub trait Failure {
    fn is_undone(&self) -> bool;
}

impl Failure for Error {
    fn is_undone(&self) -> bool {
        matches!(self, Error::Undone(_))
    }
}

/// Runs a transaction, again if the database broke it off.
pub async fn retrying<T, E: Failure, F: Future<Output = Result<T, E>>>(transaction: impl Fn() -> F) -> Result<T, E> {
    for tries in 1..8 {
        match transaction().await {
            Err(error) if error.is_undone() => {}
            result => return result,
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..10 * tries))).await;
    }
    transaction().await
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        /// The journal's trigger raises it for a position that is taken.
        const SQLITE_CONSTRAINT_TRIGGER: &str = "1811";

        match error.as_database_error() {
            Some(refusal) if refusal.is_unique_violation() => Error::Conflict,
            Some(refusal) if refusal.code().as_deref() == Some(SQLITE_CONSTRAINT_TRIGGER) => Error::Conflict,
            _ => Error::Database(Arc::new(error)),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Error::Unreadable(error.to_string())
    }
}

enum Backend {
    Sqlite(sqlite::Database),
    Postgres(Box<postgres::Database>),
}

/// The database and the hub: what the writer task shares with the store.
struct Shared {
    backend: Backend,
    hub: Arc<Hub>,
}

impl Shared {
    async fn read(&self) -> Result<Conn> {
        match &self.backend {
            Backend::Sqlite(database) => database.reader().await,
            Backend::Postgres(database) => Ok(database.reader()),
        }
    }

    async fn write(&self) -> Result<Conn> {
        match &self.backend {
            Backend::Sqlite(database) => Ok(database.writer().await),
            Backend::Postgres(database) => Ok(database.writer()),
        }
    }

    async fn begin(&self) -> Result<Tx> {
        Tx::begin(self.write().await?, self.hub.clone()).await
    }

    /// For when another process may have changed anything.
    async fn rescan(&self) -> Result<()> {
        self.hub.publish(self.read().await?.heads(&self.hub.watched_runs()).await?);
        self.hub.publish_all_topics();
        Ok(())
    }
}

/// This process's handle on the data. Opening one makes the process a node, which can own runs.
pub struct Store {
    shared: Arc<Shared>,
    writer: Writer,
}

impl Store {
    /// Creates and migrates the database if need be. Without `postgres` it is SQLite, in the data folder.
    pub async fn open(data: &Path, postgres: Option<Membership<'_>>) -> anyhow::Result<Store> {
        let (backend, hub) = match postgres {
            Some(membership) => {
                (Backend::Postgres(Box::new(postgres::Database::open(data, membership).await?)), Hub::relayed())
            }
            None => (Backend::Sqlite(sqlite::Database::open(data).await?), Hub::default()),
        };
        let shared = Arc::new(Shared { backend, hub: Arc::new(hub) });
        Ok(Store { writer: Writer::start(shared.clone()), shared })
    }

    pub async fn read(&self) -> Result<Conn> {
        self.shared.read().await
    }

    pub async fn begin(&self) -> Result<Tx> {
        self.shared.begin().await
    }

    /// Commits one run's changes, together with whatever else is waiting. Gives the run's key.
    pub async fn append(&self, append: Arc<Append>) -> Result<RunKey> {
        self.writer.append(append).await
    }

    pub fn hub(&self) -> &Hub {
        &self.shared.hub
    }

    /// Watches a run, starting from how far it has come now.
    pub async fn watch_run(&self, run: RunKey) -> Result<Watch<RunKey, Head>> {
        let watch = self.hub().watch_run(run);
        self.hub().publish(self.read().await?.heads(&[run]).await?);
        Ok(watch)
    }

    fn postgres(&self) -> Option<&postgres::Database> {
        if let Backend::Postgres(database) = &self.shared.backend { Some(database) } else { None }
    }

    /// On PostgreSQL a new one follows each that is lost.
    pub fn tenure(&self) -> Arc<Tenure> {
        match &self.shared.backend {
            Backend::Sqlite(database) => database.tenure.clone(),
            Backend::Postgres(database) => database.lease.tenure(),
        }
    }

    /// The name under which this process owns runs now.
    pub fn node(&self) -> Arc<str> {
        self.tenure().node.clone()
    }

    /// The lock that shows this node to be alive, for its hooks' keepers to hold too.
    pub fn node_lock(&self) -> Option<Arc<File>> {
        match &self.shared.backend {
            Backend::Sqlite(database) => Some(database.node.lock.clone()),
            Backend::Postgres(database) => Some(database.lease.process.lock.clone()),
        }
    }

    /// The nodes that own runs and are dead.
    pub async fn dead_owners(&self) -> Result<Vec<String>> {
        // Owners first: a node that joins meanwhile must not be among them, yet missing from the living.
        let mut owners = self.read().await?.owners().await?;
        match &self.shared.backend {
            Backend::Sqlite(database) => owners.retain(|owner| !database.node.sees_alive(owner)),
            Backend::Postgres(database) => {
                let living = database.living_nodes().await?;
                owners.retain(|owner| !living.contains(owner));
            }
        }
        Ok(owners)
    }

    /// Whether a node is known only to have lost its lease, so that it may be frozen and not dead.
    pub fn may_still_act(&self, former_owner: &str) -> bool {
        self.postgres().is_some_and(|database| former_owner != &*self.node() && !database.lease.saw_die(former_owner))
    }

    /// Names this data folder, if the database is shared with others.
    pub fn host(&self) -> Option<&str> {
        self.postgres().map(|database| database.host.as_str())
    }

    /// Whether other servers take a share of the runs.
    pub fn has_peers(&self) -> bool {
        self.postgres().is_some_and(|database| database.lease.has_peers())
    }

    /// Whether a run that any server may drive falls to this one's share.
    pub fn is_dealt(&self, run: RunKey) -> bool {
        self.postgres().is_none_or(|database| database.lease.is_dealt(run))
    }

    /// Where hook output goes, if not into files.
    pub fn chunks(&self) -> Option<Chunks> {
        self.postgres().map(|database| database.chunks.clone())
    }

    /// Keeps new runs from taking these keys, which a database restored from a dump has forgotten.
    pub async fn skip_past(&self, keys: &[RunKey]) -> Result<()> {
        match self.postgres() {
            Some(database) => database.skip_past(keys).await,
            None => Ok(()),
        }
    }

    /// Keeps the lease, and passes commits between processes' hubs, for as long as it is polled.
    pub async fn stay_in_touch(&self) {
        match &self.shared.backend {
            Backend::Sqlite(database) => database.relay_changes(&self.shared).await,
            Backend::Postgres(database) => database.stay_in_touch(&self.shared).await,
        }
    }

    /// Fails, within two seconds, unless this process can commit and may own runs.
    pub async fn check(&self) -> Result<()> {
        let nonce = fastrand::u64(..).to_string();
        let writing = self.put_setting("health_check", Some(&nonce));
        let silent = |_| sqlx::Error::Io(std::io::Error::other("no answer within 2s"));
        tokio::time::timeout(Duration::from_secs(2), writing).await.map_err(silent)??;
        if self.tenure().holds() { Ok(()) } else { Err(Error::lease_lost()) }
    }

    /// Writes the database, as it is at one instant, into another data folder.
    pub async fn copy_to(&self, folder: &Path) -> anyhow::Result<()> {
        match &self.shared.backend {
            Backend::Sqlite(database) => database.copy_to(folder).await,
            Backend::Postgres(_) => anyhow::bail!(
                "the data is in PostgreSQL, so back it up with `pg_dump --format=custom`; \
                 then copy the folders checkpoints and worktrees, and the file host, from each data folder"
            ),
        }
    }

    /// Gives the space of deleted rows back to the system. PostgreSQL's autovacuum sees to its own.
    pub async fn shrink(&self) -> Result<()> {
        match &self.shared.backend {
            Backend::Sqlite(database) => database.shrink().await,
            Backend::Postgres(_) => Ok(()),
        }
    }

    /// Leaves as a node. Call it once this process owns no run.
    pub async fn close(&self) {
        match &self.shared.backend {
            Backend::Sqlite(database) => database.close().await,
            Backend::Postgres(database) => database.close(self.hub()).await,
        }
    }
}

/// Whether a database at version `applied` needs migrating. One from a newer binary is refused.
fn needs_migration(migrator: &Migrator, applied: i64) -> anyhow::Result<bool> {
    let known = migrator.iter().map(|migration| migration.version).max().unwrap_or(0);
    anyhow::ensure!(
        applied <= known,
        "the database has schema version {applied}, but loopgate {} knows only up to {known}; use a newer loopgate",
        env!("CARGO_PKG_VERSION")
    );
    Ok(applied < known)
}
