//! Counting what the store holds, and giving up what is old.

use super::{Conn, Result, RunKey, Tx};
use crate::domain::run::Status;
use crate::domain::time::Time;
use crate::telemetry::metrics::Census;

/// The wakes from before `$1`, with keys below `$2`, that nobody waits for. Besides the settled ones, that is the news
/// for `default`, the recipient that no spec had to name, for as long as nobody has set it up or collected a wake
/// of it.
const SPENT_WAKES: &str = "
    SELECT pk FROM wakes WHERE status IN ('delivered', 'withdrawn') AND pk < $2 AND COALESCE(delivered_at, created_at) < $1
    UNION ALL
    SELECT pk FROM wakes WHERE recipient = 'default' AND status = 'undelivered' AND pk < $2 AND created_at < $1
    AND claims = 0 AND subject IS NOT NULL AND kind <> 'decision_request'
    AND NOT EXISTS (SELECT 1 FROM recipients WHERE name = 'default')
    AND NOT EXISTS (SELECT 1 FROM wakes WHERE recipient = 'default' AND status = 'delivered')
    AND NOT EXISTS (SELECT 1 FROM settings WHERE name = 'default_is_heard')";

impl Conn {
    pub(super) async fn number(&mut self, query: super::sql::Sql<'_>) -> Result<u64> {
        self.one(query).await?.map_or(Ok(0), |row| row.count(0))
    }

    pub async fn census(&mut self) -> Result<Census> {
        let mut runs = Vec::new();
        for status in Status::ALL.iter().filter(|status| !status.has_ended()) {
            runs.push((
                *status,
                self.number(sql!("SELECT COUNT(*) FROM runs WHERE status = $1", status.as_str())).await?,
            ));
        }
        Ok(Census {
            runs,
            pending_decisions: self.number(sql!("SELECT COUNT(*) FROM decisions WHERE status = 'pending'")).await?,
            undelivered_wakes: self.number(sql!("SELECT COUNT(*) FROM wakes WHERE status = 'undelivered'")).await?,
        })
    }

    /// The next few runs that ended before `cutoff`, each with when it did, in that order.
    pub async fn runs_ended_before(&mut self, cutoff: Time, after: (Time, RunKey)) -> Result<Vec<(Time, RunKey)>> {
        let query = "SELECT ended_at, pk FROM runs WHERE (ended_at, pk) > ($1, $2) AND ended_at < $3
                     ORDER BY ended_at, pk LIMIT 256";
        let rows = self.all(sql!(query, after.0, after.1, cutoff)).await?;
        rows.iter().map(|row| Ok((Time(row.get(0)?), row.get(1)?))).collect()
    }

    /// The key at which to stop looking for wakes from before `cutoff`. One that a wrong clock put in the future is no sign.
    pub async fn first_wake_since(&mut self, cutoff: Time, now: Time) -> Result<i64> {
        let query = "SELECT pk FROM wakes WHERE created_at BETWEEN $1 AND $2 ORDER BY pk LIMIT 1";
        self.one(sql!(query, cutoff, now)).await?.map_or(Ok(i64::MAX), |row| row.get(0))
    }

    /// Those of `keys` that were runs of this database, and have been deleted.
    pub async fn deleted_runs(&mut self, keys: &[RunKey]) -> Result<Vec<RunKey>> {
        let last = if self.is_postgres() {
            "SELECT last_value FROM runs_pk_seq"
        } else {
            "SELECT seq FROM sqlite_sequence WHERE name = 'runs'"
        };
        let last = self.number(sql!(last)).await?.cast_signed();
        let ours = keys.iter().filter(|key| *key >> 32 == last >> 32 && **key <= last).map(|key| params![*key]);
        let tail = ") AS v WHERE NOT EXISTS (SELECT 1 FROM runs WHERE pk = v.column1)";
        let rows = self.all_of_each(self.batches("SELECT v.column1 FROM (", ours, tail)).await?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    pub async fn count_spent_wakes(&mut self, cutoff: Time, below: i64) -> Result<u64> {
        self.number(sql!(format!("SELECT COUNT(*) FROM ({SPENT_WAKES}) AS spent"), cutoff, below)).await
    }

    /// On PostgreSQL, a row holds the id of the transaction that wrote it. A dump is loaded by another, so there the
    /// two differ.
    pub async fn may_be_restored(&mut self) -> Result<bool> {
        let intact = "SELECT name FROM settings WHERE name = 'written_by' AND value = xmin::TEXT";
        Ok(self.is_postgres() && self.one(sql!(intact)).await?.is_none())
    }

    /// The runs that may go on without a person.
    pub async fn moving_runs(&mut self) -> Result<Vec<RunKey>> {
        let query = "SELECT pk FROM runs WHERE status IN ('queued', 'running', 'waiting')";
        self.all(sql!(query)).await?.iter().map(|row| row.get(0)).collect()
    }
}

impl Tx {
    /// Ends [`Conn::may_be_restored`]. Of processes that start together only one gets `true`, and the rest wait for it.
    pub async fn mark_as_original(&mut self) -> Result<bool> {
        let mark = "UPDATE settings SET value = pg_current_xact_id()::XID::TEXT WHERE name = 'written_by' AND value <> xmin::TEXT";
        Ok(self.execute(sql!(mark)).await? > 0)
    }

    /// Deletes a batch of them, and says how many.
    pub async fn delete_spent_wakes(&mut self, cutoff: Time, below: i64) -> Result<u64> {
        // The delivered wakes that show it may be about to go.
        let heard = "SELECT pk FROM wakes WHERE recipient = 'default' AND status = 'delivered' LIMIT 1";
        if self.one(sql!(heard)).await?.is_some() {
            self.put_setting("default_is_heard", Some("yes")).await?;
        }
        self.execute(sql!(format!("DELETE FROM wakes WHERE pk IN ({SPENT_WAKES} LIMIT 1000)"), cutoff, below)).await
    }
}
