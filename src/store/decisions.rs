//! The decision register, which runs and queues share.

use super::sql::json;
use super::{Conn, Page, Result, Tx, Window};
use crate::domain::decision::{Decision, DecisionStatus};
use crate::domain::time::Time;

impl Conn {
    /// `asker` is `runs/ID` or `queues/NAME`.
    pub async fn decision(&mut self, asker: &str, key: &str) -> Result<Option<Decision>> {
        self.one(sql!("SELECT body FROM decisions WHERE asker = $1 AND name = $2", asker, key))
            .await?
            .map(|row| row.json(0))
            .transpose()
    }

    /// In the order asked, except that all askers' decisions of one status are in the order settled.
    pub async fn decisions(
        &mut self,
        asker: Option<&str>,
        status: Option<DecisionStatus>,
        window: Window,
    ) -> Result<Page<Decision>> {
        let (mut query, after) = (sql!("SELECT pk, body FROM decisions WHERE "), window.after.unwrap_or(0));
        match (asker, status) {
            (None, None) => query.push("pk > ? ORDER BY pk", params![after]),
            (Some(asker), None) => query.push("asker = ? AND pk > ? ORDER BY pk", params![asker, after]),
            // The `||` keeps SQLite from preferring the index on status.
            (Some(asker), Some(status)) => query
                .push("asker = ? AND status || '' = ? AND pk > ? ORDER BY pk", params![asker, status.as_str(), after]),
            (None, Some(DecisionStatus::Pending)) => {
                query.push("status = 'pending' AND settled_at = 0 AND pk > ? ORDER BY pk", params![after])
            }
            (None, Some(status)) => {
                let (from, after) = self.place_in_audit(window.after).await?;
                let range = "status = ? AND settled_at >= ? AND (settled_at > ? OR pk > ?) ORDER BY settled_at, pk";
                query.push(range, params![status.as_str(), from, from, after])
            }
        };
        query.push(" LIMIT ?", params![window.limit + 1]);
        let rows = self.all(query).await?;
        Ok(Page::of(rows.iter().map(|row| Ok((row.get(0)?, row.json(1)?))).collect::<Result<_>>()?, window.limit))
    }

    /// The runs whose pending decision has run out of time.
    pub async fn runs_with_expired_decisions(&mut self, now: Time) -> Result<Vec<super::RunKey>> {
        let query =
            "SELECT runs.pk FROM decisions JOIN runs ON runs.id = SUBSTR(asker, 6) WHERE expires_at <= $1 LIMIT 500";
        self.all(sql!(query, now)).await?.iter().map(|row| row.get(0)).collect()
    }
}

impl Tx {
    pub async fn put_decisions<'a>(&mut self, decisions: impl IntoIterator<Item = &'a Decision>) -> Result<()> {
        let rows = decisions.into_iter().map(|decision| {
            let expires_at = decision.expires_at.filter(|_| decision.is_pending());
            let settled_at = decision.settled_at().unwrap_or_default();
            params![decision.asker(), &decision.key, decision.status.as_str(), expires_at, settled_at, json(decision)]
        });
        let replace = "ON CONFLICT (asker, name) DO UPDATE SET status = excluded.status, expires_at = excluded.expires_at, settled_at = excluded.settled_at, body = excluded.body";
        let statements =
            self.batches("INSERT INTO decisions (asker, name, status, expires_at, settled_at, body)", rows, replace);
        self.execute_each(statements).await.map(drop)
    }
}
