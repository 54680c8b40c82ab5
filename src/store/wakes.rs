//! The outbox of wakes.

use std::collections::HashSet;

use super::sql::json;
use super::{Result, Topic, Tx};
use crate::domain::wake::NewWake;

impl Tx {
    /// A wake whose id is known changes nothing.
    pub async fn add_wakes<'a>(&mut self, wakes: impl IntoIterator<Item = &'a NewWake>) -> Result<()> {
        let mut recipients = HashSet::new();
        let rows = wakes.into_iter().map(|wake| {
            recipients.extend([None, Some(&wake.recipient)]);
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
        recipients.into_iter().for_each(|recipient| self.notify(Topic::Wakes(recipient.cloned())));
        self.execute_each(statements).await.map(drop)
    }

    /// Takes back the requests for these decisions, where they have not been delivered.
    pub async fn withdraw_wakes<'a>(&mut self, decision_paths: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let head = "UPDATE wakes SET status = 'withdrawn' WHERE kind = 'decision_request' AND status IN ('undelivered', 'claimed') AND subject IN (";
        let statements = self.batches(head, decision_paths.into_iter().map(|path| params![path]), ")");
        self.execute_each(statements).await.map(drop)
    }
}
