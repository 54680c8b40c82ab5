//! Claim and confirm, which wakes and workers' jobs share, and the signs that waiters look for.

use std::time::Duration;

use super::sql::Row;
use super::{Conn, Result, Tx};
use crate::domain::time::Time;

/// Something about a name that a task may wait to see.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Sign {
    /// This recipient has a wake to claim.
    Wake,
    /// Some recipient has. The name plays no part.
    AnyWake,
    /// This recipient has a wake whose push is due.
    Push,
    /// This worker has a job to claim.
    Job,
    /// The job with this id is answered, withdrawn, or lost by the last worker that may have it.
    JobOver,
    /// No token has this digest.
    TokenGone,
}

impl Sign {
    /// The rows that make the sign, best first, with `NAME` and `NOW` to be filled in.
    fn rows(self) -> &'static str {
        match self {
            Sign::Wake => "wakes WHERE recipient = NAME AND status = 'undelivered' AND lease_until <= NOW ORDER BY pk",
            Sign::AnyWake => "wakes WHERE status = 'undelivered' AND lease_until <= NOW ORDER BY pk",
            Sign::Push => {
                "wakes WHERE recipient = NAME AND status = 'undelivered' AND next_push_at <= NOW AND lease_until <= NOW ORDER BY next_push_at, pk"
            }
            Sign::Job => {
                "jobs WHERE worker = NAME AND status = 'undelivered' AND claims < max_claims AND lease_until <= NOW ORDER BY pk"
            }
            Sign::JobOver => {
                "jobs WHERE id = NAME AND status = 'undelivered' AND (claims < max_claims OR lease_until > NOW)"
            }
            Sign::TokenGone => "tokens WHERE digest = NAME",
        }
    }

    fn select(self, name: &str, now: &str) -> String {
        format!("SELECT pk FROM {}", self.rows().replace("NAME", name).replace("NOW", now))
    }

    fn is_absence(self) -> bool {
        matches!(self, Sign::JobOver | Sign::TokenGone)
    }
}

/// A request for what is on offer under one name.
#[derive(Debug, Clone, Copy)]
pub struct Claim<'a> {
    pub name: &'a str,
    pub owner: &'a str,
    pub limit: usize,
    pub lease: Duration,
}

/// A receipt is a row's key and the nonce of one claim on it.
pub(super) fn receipt(pk: i64, nonce: &str) -> String {
    format!("{pk}-{nonce}")
}

pub(super) fn parts(receipt: &str) -> Option<(i64, &str)> {
    let (pk, nonce) = receipt.split_once('-')?;
    Some((pk.parse().ok()?, nonce))
}

impl Conn {
    /// Those of `names` for which `sign` is to be seen. Each costs one look into an index.
    pub async fn showing(&mut self, sign: Sign, names: &[&str], now: Time) -> Result<Vec<String>> {
        let rows = names.iter().map(|name| params![*name, now]);
        let mut statements = self.batches("SELECT column1 FROM (", rows, ") AS asked");
        let (first, is) = (sign.select("column1", "column2"), if sign.is_absence() { "IS" } else { "IS NOT" });
        for statement in &mut statements {
            statement.text = format!("{} WHERE ({first} LIMIT 1) {is} NULL", statement.text).into();
        }
        self.all_of_each(statements).await?.iter().map(|row| row.get(0)).collect()
    }
}

impl Tx {
    /// Claims rows of `table` that `offer` selects. Gives each one's receipt and `columns`, oldest first.
    pub(super) async fn claim(
        &mut self,
        (table, offer): (&str, Sign),
        Claim { name, owner, limit, lease }: Claim<'_>,
        columns: &str,
        now: Time,
    ) -> Result<Vec<(String, Row)>> {
        let nonce = uuid::Uuid::now_v7().simple().to_string();
        // Materialized, so that the limit is applied once however the update is planned.
        let text = format!(
            "WITH chosen AS MATERIALIZED ({} LIMIT $3 /*pg FOR UPDATE SKIP LOCKED*/) \
             UPDATE {table} SET claims = claims + 1, owner = $4, nonce = $5, lease = $6, lease_until = $2 + $6 \
             WHERE pk IN (SELECT pk FROM chosen) RETURNING pk, {columns}",
            offer.select("$1", "$2")
        );
        let rows = self.all(sql!(text, name, now, limit, owner, &nonce, Time(0) + lease)).await?;
        let mut rows = rows.into_iter().map(|row| Ok((row.get::<i64>(0)?, row))).collect::<Result<Vec<_>>>()?;
        rows.sort_unstable_by_key(|(pk, _)| *pk);
        Ok(rows.into_iter().map(|(pk, row)| (receipt(pk, &nonce), row)).collect())
    }

    /// Marks as delivered the rows whose claims still hold. Gives their keys.
    pub(super) async fn confirm(&mut self, table: &str, receipts: &[&str], now: Time) -> Result<Vec<i64>> {
        let mut claims: Vec<_> = receipts.iter().filter_map(|receipt| parts(receipt)).collect();
        // Writers that take their locks in one order cannot deadlock.
        claims.sort_unstable();
        let rows = claims.into_iter().map(|(pk, nonce)| params![pk, nonce, now]);
        let tail = ") AS given WHERE pk = column1 AND nonce = column2 AND status || '' = 'undelivered' AND lease_until > column3 RETURNING pk";
        let mut statements =
            self.batches("SET status = 'delivered', lease_until = 0, delivered_at = column3 FROM (", rows, tail);
        for statement in &mut statements {
            statement.text = format!("UPDATE {table} {}", statement.text).into();
        }
        self.all_of_each(statements).await?.iter().map(|row| row.get(0)).collect()
    }
}
