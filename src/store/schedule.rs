//! Finding the runs that need a driver, or have lost theirs.

use super::sql::Sql;
use super::{Conn, Result, RunKey};
use crate::domain::run::Lane;
use crate::domain::time::Time;

/// Runs that a node is willing to drive.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Scope {
    Lane(Lane),
    Run(RunKey),
}

pub struct DueRun {
    pub key: RunKey,
    pub due_at: Time,
    /// Its concurrency key and its folder, neither of which is held now.
    pub turns: [Option<String>; 2],
}

impl Conn {
    /// The queued and waiting runs in `scope` whose turns are free, soonest first.
    pub async fn due_runs(&mut self, scope: &Scope, limit: usize) -> Result<Vec<DueRun>> {
        let mut query: Sql = sql!(
            "SELECT pk, due_at, turn_key, turn_folder FROM runs WHERE due_at IS NOT NULL
             AND NOT EXISTS (SELECT 1 FROM runs holder WHERE holder.owner IS NOT NULL AND holder.turn_key = runs.turn_key)
             AND NOT EXISTS (SELECT 1 FROM runs holder WHERE holder.owner IS NOT NULL AND holder.turn_folder = runs.turn_folder)"
        );
        match scope {
            Scope::Lane(lane) => query.push(" AND lane = ? ORDER BY due_at, pk LIMIT ?", params![&lane.0, limit]),
            Scope::Run(key) => query.push(" AND pk = ?", params![*key]),
        };
        let rows = self.all(query).await?;
        rows.iter()
            .map(|row| Ok(DueRun { key: row.get(0)?, due_at: Time(row.get(1)?), turns: [row.get(2)?, row.get(3)?] }))
            .collect()
    }

    pub(super) async fn owners(&mut self) -> Result<Vec<String>> {
        self.all(sql!("SELECT DISTINCT owner FROM runs WHERE owner IS NOT NULL"))
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect()
    }

    /// The runs that are being driven in place, and `also` if it is being driven at all.
    pub async fn working_runs(&mut self, also: RunKey) -> Result<Vec<RunKey>> {
        let query = sql!("SELECT pk FROM runs WHERE owner IS NOT NULL AND (turn_folder IS NOT NULL OR pk = $1)", also);
        self.all(query).await?.iter().map(|row| row.get(0)).collect()
    }

    pub async fn runs_owned_by(&mut self, node: &str) -> Result<Vec<RunKey>> {
        self.all(sql!("SELECT pk FROM runs WHERE owner = $1", node)).await?.iter().map(|row| row.get(0)).collect()
    }
}
