//! The outbox of wakes.

use std::collections::HashMap;

use super::claims::{parts, receipt};
use super::sql::{Row, json};
use super::{Claim, Conn, Page, Result, Sign, Topic, Tx, Window};
use crate::domain::time::Time;
use crate::domain::wake::{NewWake, Wake, WakeStatus};

/// They follow `pk`.
const COLUMNS: &str = "id, kind, recipient, run_id, subject, payload, status, created_at, delivered_at, owner, lease_until, next_push_at, attempts";

fn read(row: &Row, now: Time) -> Result<Wake> {
    let stored = row.word(7)?;
    let is_open = stored == WakeStatus::Undelivered;
    Ok(Wake {
        id: row.get(1)?,
        kind: row.get(2)?,
        recipient: row.get(3)?,
        run_id: row.get(4)?,
        subject: row.get(5)?,
        payload: row.json(6)?,
        status: if is_open && row.time(11)? > Some(now) { WakeStatus::Claimed } else { stored },
        created_at: Time(row.get(8)?),
        delivered_at: row.time(9)?,
        owner: row.get(10)?,
        next_attempt_at: row.time(12)?.filter(|at| is_open && at.0 > 0),
        attempts: row.json(13)?,
        receipt: None,
    })
}

fn page(rows: &[Row], window: Window, now: Time) -> Result<Page<Wake>> {
    Ok(Page::of(rows.iter().map(|row| Ok((row.get(0)?, read(row, now)?))).collect::<Result<_>>()?, window.limit))
}

impl Conn {
    pub async fn wake(&mut self, id: &str, now: Time) -> Result<Option<Wake>> {
        let row = self.one(sql!(format!("SELECT pk, {COLUMNS} FROM wakes WHERE id = $1"), id)).await?;
        row.map(|row| read(&row, now)).transpose()
    }

    /// Newest first, whatever their status.
    pub async fn latest_wakes(&mut self, window: Window, now: Time) -> Result<Page<Wake>> {
        let query = format!("SELECT pk, {COLUMNS} FROM wakes WHERE pk < $1 ORDER BY pk DESC LIMIT $2");
        page(&self.all(sql!(query, window.after.unwrap_or(i64::MAX), window.limit + 1)).await?, window, now)
    }

    /// Oldest first. With no `status`, those that are still to be delivered.
    pub async fn wakes(
        &mut self,
        recipient: Option<&str>,
        status: Option<WakeStatus>,
        window: Window,
        now: Time,
    ) -> Result<Page<Wake>> {
        let mut query = sql!(format!("SELECT pk, {COLUMNS} FROM wakes WHERE "));
        let after = window.after.unwrap_or(0);
        let is_claimed = status == Some(WakeStatus::Claimed);
        if is_claimed {
            // Claims are few, so the arithmetic keeps every index but theirs out of the plan.
            query.push("lease_until > 0 AND lease_until > ? AND pk + 0 > ?", params![now, after]);
        } else {
            query.push("status = ? AND pk > ?", params![status.unwrap_or(WakeStatus::Undelivered).as_str(), after]);
        }
        if status == Some(WakeStatus::Undelivered) {
            query.push(" AND lease_until <= ?", params![now]);
        }
        if let Some(recipient) = recipient {
            query.push(if is_claimed { " AND recipient || '' = ?" } else { " AND recipient = ?" }, params![recipient]);
        }
        let order = if is_claimed { " ORDER BY pk + 0 LIMIT ?" } else { " ORDER BY pk LIMIT ?" };
        query.push(order, params![window.limit + 1]);
        page(&self.all(query).await?, window, now)
    }
}

impl Tx {
    /// Says how many were new. A wake whose id is known changes nothing.
    pub async fn add_wakes<'a>(&mut self, wakes: impl IntoIterator<Item = &'a NewWake>) -> Result<u64> {
        let rows = wakes.into_iter().map(|wake| {
            params![
                &wake.id,
                &wake.kind,
                &wake.recipient,
                wake.run_id.as_ref(),
                wake.subject.as_ref(),
                json(&wake.payload),
                wake.created_at
            ]
        });
        let statements = self.batches(
            "INSERT INTO wakes (id, kind, recipient, run_id, subject, payload, created_at)",
            rows,
            "ON CONFLICT (id) DO NOTHING",
        );
        let added = self.execute_each(statements).await?;
        if added > 0 {
            self.notify(Topic::Offers);
        }
        Ok(added)
    }

    /// Takes back the requests for these decisions, where they have not been delivered.
    pub async fn withdraw_wakes<'a>(&mut self, decision_paths: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let head = "UPDATE wakes SET status = 'withdrawn', lease_until = 0 WHERE kind = 'decision_request' AND status || '' = 'undelivered' AND subject IN (";
        let statements = self.batches(head, decision_paths.into_iter().map(|path| params![path]), ")");
        self.execute_each(statements).await.map(drop)
    }

    /// `offer` is [`Sign::Wake`] or [`Sign::Push`].
    pub async fn claim_wakes(&mut self, offer: Sign, claim: Claim<'_>, now: Time) -> Result<Vec<Wake>> {
        let rows = self.claim(("wakes", offer), claim, COLUMNS, now).await?;
        rows.into_iter().map(|(receipt, row)| Ok(Wake { receipt: Some(receipt), ..read(&row, now)? })).collect()
    }

    /// Gives the ids of the wakes that these receipts have delivered, now or before, by receipt.
    pub async fn confirm_wakes(&mut self, receipts: &[&str], now: Time) -> Result<HashMap<String, String>> {
        self.confirm("wakes", receipts, now).await?;
        let keys = receipts.iter().filter_map(|receipt| Some(params![parts(receipt)?.0]));
        let head = "SELECT pk, nonce, id FROM wakes WHERE delivered_at IS NOT NULL AND pk IN (";
        let statements = self.batches(head, keys, ")");
        let rows = self.all_of_each(statements).await?;
        rows.iter().map(|row| Ok((receipt(row.get(0)?, row.get(1)?), row.get(2)?))).collect()
    }

    /// Records a claimed wake's `attempts`. With a `next_attempt_at` it is given back, and otherwise delivered.
    pub async fn record_push(&mut self, wake: &Wake, now: Time) -> Result<()> {
        let Some((receipt, (pk, nonce))) = wake.receipt.as_deref().and_then(|text| Some((text, parts(text)?))) else {
            return Ok(());
        };
        if wake.next_attempt_at.is_none() {
            // The receiver has it, however late this is recorded.
            self.confirm("wakes", &[receipt], wake.attempts.last().map_or(now, |attempt| attempt.at)).await?;
        }
        let text = "UPDATE wakes SET attempts = $3, next_push_at = $4, lease_until = 0 WHERE pk = $1 AND nonce = $2";
        self.notify(Topic::Offers);
        self.execute(sql!(text, pk, nonce, json(&wake.attempts), wake.next_attempt_at.unwrap_or_default()))
            .await
            .map(drop)
    }
}
