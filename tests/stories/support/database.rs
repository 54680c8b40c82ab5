//! A fresh PostgreSQL database for one story.

use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

/// It is deleted when dropped.
pub struct Database {
    pub url: String,
    server: String,
    name: String,
}

impl Database {
    /// `server` is a URL without a database, such as `scripts/postgres` prints.
    pub fn create(server: &str) -> Database {
        let name = format!("story_{:x}", fastrand::u64(..));
        run(&format!("{server}/postgres"), &format!("CREATE DATABASE {name}")).unwrap();
        Database { url: format!("{server}/{name}"), server: server.into(), name }
    }

    /// Gives the first column of each row, which must be text.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<String> {
        run(&self.url, statements).unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        _ = run(&format!("{}/postgres", self.server), &format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}

fn run(url: &str, statements: &str) -> sqlx::Result<Vec<String>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut conn = PgConnection::connect(url).await?;
        let rows = sqlx::raw_sql(AssertSqlSafe(statements)).fetch_all(&mut conn).await?;
        conn.close().await?;
        rows.iter().map(|row| row.try_get_unchecked(0)).collect()
    })
}
