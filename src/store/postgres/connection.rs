//! A pooled connection that notices when it is cut, and knows what that means for its work.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgPoolOptions, PgQueryResult, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Either, Executor, PgPool, Postgres, Row};

use crate::store::{Error, Result};

/// How long a request waits for a database that is restarting.
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// A connection can go silent without closing, so no answer is awaited for ever.
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);

pub type Statement<'q> = Query<'q, Postgres, PgArguments>;

/// Connections that each begin by running `settings`.
pub(super) fn pool(options: &PgConnectOptions, size: u32, settings: String) -> PgPool {
    PgPoolOptions::new()
        .max_connections(size)
        .test_before_acquire(false)
        .acquire_timeout(CONNECT_PATIENCE)
        .idle_timeout(Duration::from_secs(60))
        .after_connect(move |conn, _| {
            let settings = AssertSqlSafe(settings.clone());
            Box::pin(async move { conn.execute(sqlx::raw_sql(settings)).await.map(drop) })
        })
        .connect_lazy_with(options.clone())
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Each statement can safely be sent twice, so a cut is mended here.
    Repeatable,
    /// A statement is sent once. If the connection is cut, nobody knows what became of it.
    Once,
    /// A cut undoes all of it.
    Transaction,
}

pub struct Connection {
    pool: PgPool,
    idle: Option<PoolConnection<Postgres>>,
    mode: Mode,
    patience: Duration,
}

/// A connection that awaits an answer. Dropped so, it is closed: the pool would wait for the answer.
struct Busy(Option<PoolConnection<Postgres>>);

impl Drop for Busy {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

#[derive(Default)]
pub struct Answer {
    pub changed: u64,
    pub rows: Vec<PgRow>,
}

impl Connection {
    /// It connects on its first statement.
    pub(super) fn new(pool: &PgPool, mode: Mode) -> Connection {
        Connection { pool: pool.clone(), idle: None, mode, patience: ANSWER_PATIENCE }
    }

    /// Gives up on an answer sooner. Connecting takes as long as it takes, or a slow start would never end.
    pub(super) fn answering_within(self, patience: Duration) -> Connection {
        Connection { patience, ..self }
    }

    pub async fn run<'q, E>(&mut self, statement: impl Fn() -> E) -> Result<Answer>
    where
        E: sqlx::Execute<'q, Postgres> + 'q,
    {
        let (started, mut pause) = (Instant::now(), Duration::from_millis(1));
        loop {
            match self.send_once(statement()).await {
                Ok(answer) => return Ok(answer),
                Err(error)
                    if self.mode == Mode::Repeatable && is_cut(&error) && started.elapsed() < CONNECT_PATIENCE =>
                {
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(Duration::from_millis(200));
                }
                Err(error) if lost_a_deadlock(&error) || (self.mode == Mode::Transaction && is_cut(&error)) => {
                    return Err(Error::Undone(Arc::new(error)));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn send_once<'q>(&mut self, statement: impl sqlx::Execute<'q, Postgres> + 'q) -> sqlx::Result<Answer> {
        let conn = match self.idle.take() {
            Some(conn) => conn,
            None if self.mode == Mode::Transaction => return Err(io::Error::from(io::ErrorKind::NotConnected).into()),
            None => self.pool.acquire().await?,
        };
        let mut busy = Busy(None);
        let add = |mut answer: Answer, part: Either<PgQueryResult, PgRow>| {
            match part {
                Either::Left(done) => answer.changed += done.rows_affected(),
                Either::Right(row) => answer.rows.push(row),
            }
            std::future::ready(Ok(answer))
        };
        let answering = busy.0.insert(conn).fetch_many(statement).try_fold(Answer::default(), add);
        let answer = tokio::time::timeout(self.patience, answering).await.map_err(io::Error::from)?;
        if !answer.as_ref().is_err_and(is_cut) {
            self.idle = busy.0.take();
        }
        answer
    }

    pub async fn begin(&mut self) -> Result<()> {
        self.mode = Mode::Repeatable;
        let begun = self.run(|| "BEGIN").await;
        self.mode = Mode::Transaction;
        begun.map(drop)
    }

    /// If the answer is lost, it finds out whether the commit was made.
    pub async fn commit(&mut self) -> Result<()> {
        let receipt = uuid::Uuid::now_v7().simple().to_string();
        let commit = || AssertSqlSafe(format!("INSERT INTO commit_receipts VALUES ('{receipt}', TRUE); COMMIT"));
        let Err(error) = self.run(commit).await else { return Ok(()) };
        if self.idle.is_some() {
            return Err(error);
        }
        // This waits for a commit that is under way, and dooms one that has yet to arrive.
        const SETTLE: &str = "INSERT INTO commit_receipts VALUES ($1, FALSE)
            ON CONFLICT (id) DO UPDATE SET at = excluded.at RETURNING committed";
        let settled = Connection::new(&self.pool, Mode::Repeatable).run(|| sqlx::query(SETTLE).bind(&receipt)).await;
        match settled {
            Ok(answer) if answer.rows.iter().any(|row| row.get(0)) => Ok(()),
            Ok(_) => Err(error),
            Err(Error::Undone(unsettled)) => Err(Error::Database(unsettled)),
            Err(unsettled) => Err(unsettled),
        }
    }
}

fn code(error: &sqlx::Error) -> String {
    error.as_database_error().and_then(|error| error.code()).unwrap_or_default().into()
}

/// The connection is gone: broken, ended by a shutdown or an operator, or too long in a transaction.
fn is_cut(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Io(_) | sqlx::Error::Protocol(_))
        || ["08", "57P", "25P03", "25P04"].iter().any(|class| code(error).starts_with(class))
}

fn lost_a_deadlock(error: &sqlx::Error) -> bool {
    matches!(code(error).as_str(), "40P01" | "40001")
}
