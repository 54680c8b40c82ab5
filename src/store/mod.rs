//! Every SQL statement: the journal, its projections, wakes and ownership.
//!
//! Reads are methods of [`Conn`], writes of [`Tx`], and the logic of each is written once for both
//! databases. What differs between them is in `sqlite` and `postgres`.

#[macro_use]
mod sql;

mod append;
mod claims;
mod conn;
mod decisions;
mod hub;
mod journal;
mod recipients;
mod runs;
mod schedule;
mod settings;
mod sqlite;
mod tokens;
mod wakes;
mod writer;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use sqlx::migrate::Migrator;

pub use self::append::Append;
pub use self::claims::{Claim, Sign};
pub use self::conn::{Conn, Tx};
pub use self::hub::{Head, Hub, Notice, Topic, Watch};
pub use self::journal::EventRow;
pub use self::runs::{RunFilter, StoredRun};
pub use self::schedule::{DueRun, Scope};
pub use self::sql::{Page, Window};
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
    #[error("stored data cannot be read: {0}")]
    Unreadable(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error() {
            Some(refusal) if refusal.is_unique_violation() => Error::Conflict,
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
        }
    }

    async fn write(&self) -> Result<Conn> {
        match &self.backend {
            Backend::Sqlite(database) => Ok(database.writer().await),
        }
    }

    async fn begin(&self) -> Result<Tx> {
        Tx::begin(self.write().await?, self.hub.clone()).await
    }
}

/// This process's handle on the data. Opening one makes the process a node, which can own runs.
pub struct Store {
    shared: Arc<Shared>,
    writer: Writer,
}

impl Store {
    /// Creates and migrates the database if need be.
    pub async fn open(data: &Path) -> anyhow::Result<Store> {
        let backend = Backend::Sqlite(sqlite::Database::open(data).await?);
        let shared = Arc::new(Shared { backend, hub: Arc::default() });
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

    /// The name under which this process owns runs.
    pub fn node(&self) -> Arc<str> {
        match &self.shared.backend {
            Backend::Sqlite(database) => database.node.id.clone(),
        }
    }

    /// The lock that shows this node to be alive, for its hooks' keepers to hold too.
    pub fn node_lock(&self) -> Option<Arc<File>> {
        match &self.shared.backend {
            Backend::Sqlite(database) => Some(database.node.lock.clone()),
        }
    }

    /// The nodes that own runs and are dead.
    pub async fn dead_owners(&self) -> Result<Vec<String>> {
        let mut owners = self.read().await?.owners().await?;
        match &self.shared.backend {
            Backend::Sqlite(database) => owners.retain(|owner| !database.node.sees_alive(owner)),
        }
        Ok(owners)
    }

    /// Passes other processes' commits on to the hub, for as long as it is polled.
    pub async fn relay_changes(&self) {
        match &self.shared.backend {
            Backend::Sqlite(database) => database.relay_changes(&self.shared).await,
        }
    }

    /// Leaves as a node. Call it once this process owns no run.
    pub async fn close(&self) {
        match &self.shared.backend {
            Backend::Sqlite(database) => database.close().await,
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
