//! The newest of everything, for people. Each query reads a bounded number of rows, however many are stored.

use serde::Deserialize;

use super::{Conn, Result};
use crate::domain::decision::Decision;
use crate::domain::run::Status;
use crate::domain::time::Time;
use crate::domain::usage::Usage;

/// How a run stands, without its spec.
pub struct Standing {
    pub id: String,
    pub status: Status,
    pub usage: Usage,
}

impl Conn {
    /// How many decisions are pending, counting no further than `most`.
    pub async fn count_pending(&mut self, most: usize) -> Result<u64> {
        let query = "SELECT COUNT(*) FROM (SELECT 1 FROM decisions WHERE status = 'pending' LIMIT $1) AS few";
        self.one(sql!(query, most)).await?.map_or(Ok(0), |row| row.count(0))
    }

    /// The settled ones among the `among` newest decisions of one asker, or of all. Newest first.
    pub async fn settled_decisions(&mut self, asker: Option<&str>, among: usize) -> Result<Vec<Decision>> {
        let mut query =
            sql!("SELECT body FROM decisions WHERE status || '' <> 'pending' AND pk IN (SELECT pk FROM decisions");
        if let Some(asker) = asker {
            query.push(" WHERE asker = ?", params![asker]);
        }
        query.push(" ORDER BY pk DESC LIMIT ?) ORDER BY pk DESC", params![among]);
        self.all(query).await?.iter().map(|row| row.json(0)).collect()
    }

    /// Those of the `among` newest runs that had not ended by `since`.
    pub async fn standings(&mut self, since: Time, among: usize) -> Result<Vec<Standing>> {
        #[derive(Deserialize)]
        struct Spent {
            usage: Usage,
        }

        let query = "SELECT id, status, state FROM runs WHERE pk IN (SELECT pk FROM runs ORDER BY pk DESC LIMIT $1) AND COALESCE(ended_at, $2) >= $2";
        let rows = self.all(sql!(query, among, since)).await?;
        rows.iter()
            .map(|row| Ok(Standing { id: row.get(0)?, status: row.word(1)?, usage: row.json::<Spent>(2)?.usage }))
            .collect()
    }
}
