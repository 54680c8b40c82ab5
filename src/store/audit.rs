//! The audit: the settled decisions of runs and queues, which outlive them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::sql::{Row, json};
use super::{Conn, Page, Result, StoredRun, Tx, Window};
use crate::domain::decision::{Decision, DecisionStatus};
use crate::domain::time::Time;

pub struct AuditRecord {
    pub decision: Decision,
    /// `None` for a queue's decision.
    pub run: Option<(Starter, Purpose)>,
}

/// The part of a run's origin that the audit shows.
#[derive(Deserialize)]
pub struct Starter {
    pub started_by: String,
}

/// The part of a run's spec that the audit shows.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Purpose {
    pub goal: Option<String>,
    pub input: Value,
}

/// The rows after the one settled at `$1` with the key `$2`, and before the time `$3`; at most `$4` of them.
const RANGE: &str =
    "settled_at >= $1 AND (settled_at > $1 OR pk > $2) AND settled_at < $3 ORDER BY settled_at, pk LIMIT $4";

fn record_of(row: &Row) -> Result<(i64, AuditRecord)> {
    let run = if row.get::<Option<&str>>(3)?.is_some() { Some((row.json(3)?, row.json(4)?)) } else { None };
    Ok((row.get(0)?, AuditRecord { decision: row.json(2)?, run }))
}

impl Conn {
    /// In the order settled. It is one statement, so that a decision that moves on meanwhile is seen exactly once.
    pub async fn audit(
        &mut self,
        since: Option<Time>,
        until: Option<Time>,
        window: Window,
    ) -> Result<Page<AuditRecord>> {
        let (from, after) = self.place_in_audit(window.after).await?.max((since.unwrap_or_default(), 0));
        let settled = DecisionStatus::ALL.iter().filter(|status| **status != DecisionStatus::Pending);
        let ranges: Vec<_> = settled
            .map(|status| {
                format!(
                    "SELECT * FROM (SELECT pk, settled_at FROM decisions WHERE status = '{status}' AND {RANGE}) AS one"
                )
            })
            .collect();
        let ranges = ranges.join(" UNION ALL ");
        let text = format!(
            "SELECT decisions.pk, settled_at, body, origin, spec FROM decisions
             LEFT JOIN runs ON asker LIKE 'runs/%' AND runs.id = SUBSTR(asker, 6)
             LEFT JOIN run_specs ON run_specs.run = runs.pk
             WHERE decisions.pk IN (SELECT pk FROM ({ranges}) AS each_status ORDER BY settled_at, pk LIMIT $4)
             UNION ALL
             SELECT pk, settled_at, body, origin, spec FROM (SELECT * FROM kept_decisions WHERE {RANGE}) AS kept
             LEFT JOIN kept_runs ON kept_runs.run = kept.run
             ORDER BY 2, 1 LIMIT $4"
        );
        let rows = self.all(sql!(text, from, after, until.unwrap_or(Time(i64::MAX)), window.limit + 1)).await?;
        Ok(Page::of(rows.iter().map(record_of).collect::<Result<_>>()?, window.limit))
    }

    /// When the decision that a cursor names was settled, and its key. One that was pruned lay before all that are left.
    pub(super) async fn place_in_audit(&mut self, cursor: Option<i64>) -> Result<(Time, i64)> {
        let Some(key) = cursor else { return Ok(Default::default()) };
        let query = "SELECT settled_at FROM decisions WHERE pk = $1 UNION ALL SELECT settled_at FROM kept_decisions WHERE pk = $1";
        let settled_at = self.one(sql!(query, key)).await?.map(|row| row.get(0)).transpose()?;
        Ok((Time(settled_at.unwrap_or(0)), key))
    }

    /// How many entries from before `cutoff` would belong to no run or queue, if these runs were deleted too.
    pub async fn count_kept_decisions(&mut self, cutoff: Time, doomed: &[String]) -> Result<u64> {
        let mut count = self.number(sql!("SELECT COUNT(*) FROM kept_decisions WHERE settled_at < $1", cutoff)).await?;
        for id in doomed.iter().filter(|_| cutoff > Time(0)) {
            let query = "SELECT COUNT(*) FROM decisions WHERE asker = $1 AND settled_at < $2";
            count += self.number(sql!(query, format!("runs/{id}"), cutoff)).await?;
        }
        Ok(count)
    }
}

impl Tx {
    /// Takes the decisions of a run that is being deleted out of the register, and keeps them for the audit.
    pub(super) async fn retire_decisions_of(&mut self, run: &StoredRun) -> Result<()> {
        if self.retire_decisions(&format!("runs/{}", run.id()), Some(run.key)).await? > 0 {
            let origin = json!({"started_by": run.origin.started_by}).to_string();
            let purpose = json(&Purpose { goal: run.spec.goal.clone(), input: run.spec.input.clone() });
            let keep = sql!("INSERT INTO kept_runs (run, origin, spec) VALUES ($1, $2, $3)", run.key, origin, purpose);
            self.execute(keep).await?;
        }
        Ok(())
    }

    /// Says how many are kept.
    pub(super) async fn retire_decisions(&mut self, asker: &str, run: Option<i64>) -> Result<u64> {
        let keep = "INSERT INTO kept_decisions (pk, settled_at, run, body)
                    SELECT pk, settled_at, $2, body FROM decisions WHERE asker = $1 AND status <> 'pending'";
        let kept = self.execute(sql!(keep, asker, run)).await?;
        self.execute(sql!("DELETE FROM decisions WHERE asker = $1", asker)).await.map(|_| kept)
    }

    /// Deletes a batch of the entries of deleted runs and queues, and says how many.
    pub async fn delete_kept_decisions(&mut self, cutoff: Time) -> Result<u64> {
        let delete = "DELETE FROM kept_decisions WHERE pk IN
                      (SELECT pk FROM kept_decisions WHERE settled_at < $1 LIMIT 1000) RETURNING run";
        let rows = self.all(sql!(delete, cutoff)).await?;
        let runs = rows.iter().map(|row| Ok(params![row.get::<Option<i64>>(0)?])).collect::<Result<Vec<_>>>()?;
        let tail = ") AND NOT EXISTS (SELECT 1 FROM kept_decisions WHERE kept_decisions.run = kept_runs.run)";
        let statements = self.batches("DELETE FROM kept_runs WHERE run IN (", runs, tail);
        self.execute_each(statements).await.map(|_| rows.len() as u64)
    }
}
