//! A connection to either database, and a transaction on one.

use std::borrow::Cow;
use std::future::ready;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Executor, Sqlite, SqliteConnection};
use tokio::sync::OwnedMutexGuard;

use super::hub::{Hub, Notice};
use super::sql::{Param, Row, Sql};
use super::{Error, Result, postgres};
use crate::telemetry::Happenings;

/// How long a write waits for other processes to leave the SQLite file.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
pub(super) const ROWS_PER_STATEMENT: usize = 64;

pub enum Conn {
    SqliteWriter(OwnedMutexGuard<SqliteConnection>),
    SqliteReader(PoolConnection<Sqlite>),
    Postgres(postgres::Connection),
}

enum Link<'c> {
    Sqlite(&'c mut SqliteConnection),
    Postgres(&'c mut postgres::Connection),
}

/// Binds a statement for either driver. `$text` adapts text to what the database can hold.
macro_rules! bind {
    ($statement:expr, $params:expr, $text:expr) => {
        // Statements are made of literals and placeholders only.
        $params.iter().fold(sqlx::query(AssertSqlSafe($statement)), |query, param| match param {
            Param::Int(value) => query.bind(*value),
            Param::Real(value) => query.bind(*value),
            Param::Text(value) => query.bind(value.as_deref().map($text)),
            Param::Bytes(value) => query.bind(*value),
        })
    };
}

fn postgres_statement<'q>(sql: &'q Sql) -> postgres::Statement<'q> {
    bind!(for_postgres(&sql.text), sql.params, without_nul)
}

fn for_postgres(text: &str) -> String {
    if text.contains("/*pg") { text.replace("/*pg", "").replace("*/", "") } else { text.into() }
}

/// PostgreSQL's text cannot hold NUL. Stored JSON escapes it, so only search terms and titles lose it.
fn without_nul(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}

impl Conn {
    fn link(&mut self) -> Link<'_> {
        match self {
            Conn::SqliteWriter(conn) => Link::Sqlite(conn),
            Conn::SqliteReader(conn) => Link::Sqlite(conn),
            Conn::Postgres(conn) => Link::Postgres(conn),
        }
    }

    pub(super) fn is_postgres(&self) -> bool {
        matches!(self, Conn::Postgres(_))
    }

    /// Runs one statement, and gives the number of rows changed.
    pub(super) async fn execute(&mut self, sql: Sql<'_>) -> Result<u64> {
        let mut started = None;
        loop {
            let result = match self.link() {
                Link::Sqlite(conn) => {
                    let parts = conn.fetch_many(bind!(sql.text.as_ref(), sql.params, std::convert::identity));
                    // The statement is over with its result. Waiting for the stream's end too can cost a wake-up.
                    let done = parts.try_filter_map(|part| ready(Ok(part.left()))).try_next().await;
                    done.map(|done| done.unwrap_or_default().rows_affected())
                }
                Link::Postgres(conn) => return Ok(conn.run(|| postgres_statement(&sql)).await?.changed),
            };
            match result {
                // SQLite's own waiting backs off to 100 ms, in which a busy rival would starve this one.
                Err(error) if is_busy(&error) && started.get_or_insert_with(Instant::now).elapsed() < LOCK_PATIENCE => {
                }
                result => return Ok(result?),
            }
        }
    }

    pub(super) async fn all(&mut self, sql: Sql<'_>) -> Result<Vec<Row>> {
        Ok(match self.link() {
            Link::Sqlite(conn) => {
                bind!(sql.text.as_ref(), sql.params, std::convert::identity).map(Row::Sqlite).fetch_all(conn).await?
            }
            Link::Postgres(conn) => {
                conn.run(|| postgres_statement(&sql)).await?.rows.into_iter().map(Row::Postgres).collect()
            }
        })
    }

    pub(super) async fn one(&mut self, sql: Sql<'_>) -> Result<Option<Row>> {
        Ok(self.all(sql).await?.pop())
    }

    /// Statements `{head} VALUES (…), (…) {tail}` that together cover `rows`, whose first values are never null.
    /// Both databases name the columns of `VALUES` `column1`, `column2`, ….
    pub(super) fn batches<'a, const N: usize>(
        &self,
        head: &'static str,
        rows: impl IntoIterator<Item = [Param<'a>; N]>,
        tail: &'static str,
    ) -> Vec<Sql<'a>> {
        let mut rows = rows.into_iter().peekable();
        let mut statements = Vec::new();
        while rows.peek().is_some() {
            let mut params: Vec<Param> = rows.by_ref().take(ROWS_PER_STATEMENT).flatten().collect();
            // Each size is prepared and kept by itself, so null rows fill it up to one of a few.
            let (given, size) = (params.len(), (params.len() / N).next_power_of_two() * N);
            (given..size).for_each(|index| params.push(params[index % N].null()));
            let values = self.values(size / N, N);
            let text = if size > 2 * N {
                format!("{head} SELECT * FROM (VALUES {values}) AS filled WHERE column1 IS NOT NULL {tail}")
            } else {
                format!("{head} VALUES {values} {tail}")
            };
            statements.push(Sql { text: text.into(), params });
        }
        statements
    }

    fn values(&self, rows: usize, columns: usize) -> String {
        if self.is_postgres() {
            let row = |row| (1..=columns).map(|column| format!("${}", row * columns + column)).collect::<Vec<_>>();
            (0..rows).map(|index| format!("({})", row(index).join(","))).collect::<Vec<_>>().join(",")
        } else {
            // SQLite finds a numbered parameter by a linear search.
            let row = format!("({}?)", "?,".repeat(columns - 1));
            vec![row.as_str(); rows].join(",")
        }
    }

    pub(super) async fn execute_each(&mut self, statements: Vec<Sql<'_>>) -> Result<u64> {
        let mut changed = 0;
        for statement in statements {
            changed += self.execute(statement).await?;
        }
        Ok(changed)
    }

    pub(super) async fn all_of_each(&mut self, statements: Vec<Sql<'_>>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for statement in statements {
            rows.append(&mut self.all(statement).await?);
        }
        Ok(rows)
    }
}

fn is_busy(error: &sqlx::Error) -> bool {
    const SQLITE_BUSY: i32 = 5;
    let sqlite =
        error.as_database_error().filter(|error| error.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some());
    sqlite.and_then(|error| error.code()?.parse::<i32>().ok()).is_some_and(|code| code & 0xff == SQLITE_BUSY)
}

/// A write transaction. On SQLite it holds the one writer, so do nothing slow inside it, and do not
/// call [`Store::append`](super::Store::append). Dropping it rolls back.
/// On PostgreSQL others run beside it, so lock what it reads in order to change.
pub struct Tx {
    conn: Option<Conn>,
    hub: Arc<Hub>,
    notices: Vec<Notice>,
    pub(super) happenings: Vec<Arc<Happenings>>,
}

impl Tx {
    pub(super) async fn begin(conn: Conn, hub: Arc<Hub>) -> Result<Tx> {
        let mut tx = Tx { conn: Some(conn), hub, notices: Vec::new(), happenings: Vec::new() };
        match tx.link() {
            Link::Postgres(conn) => conn.begin().await?,
            // A deferred transaction that upgrades can fail as busy without waiting.
            Link::Sqlite(_) => drop(tx.execute(sql!("BEGIN IMMEDIATE")).await?),
        }
        Ok(tx)
    }

    /// Tells those who watch, once this has committed.
    pub fn notify(&mut self, notice: impl Into<Notice>) {
        self.notices.push(notice.into());
    }

    pub async fn commit(mut self) -> Result<()> {
        match self.link() {
            Link::Postgres(conn) => conn.commit().await?,
            Link::Sqlite(_) => drop(self.execute(sql!("COMMIT")).await?),
        }
        self.conn = None;
        self.happenings.iter().for_each(|happenings| happenings.report());
        self.hub.announce(self.notices.drain(..));
        Ok(())
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        if let (Some(mut conn), Ok(runtime)) = (self.conn.take(), tokio::runtime::Handle::try_current()) {
            // It fails only if the database has rolled back by itself, or the connection is gone.
            runtime.spawn(async move { drop::<Result<u64, Error>>(conn.execute(sql!("ROLLBACK")).await) });
        }
    }
}

impl Deref for Tx {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        self.conn.as_ref().expect("only commit and drop take the connection")
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Conn {
        self.conn.as_mut().expect("only commit and drop take the connection")
    }
}
