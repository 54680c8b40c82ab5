//! A wake: a message to a recipient, committed with the change that causes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::decision::Decision;
use super::spec::Spec;
use super::text;
use super::time::Time;

/// Starts every generated id, so that no client can take one.
pub const GENERATED_PREFIX: &str = "lg_";

words! {
    pub enum WakeStatus {
        Undelivered = "undelivered",
        Claimed = "claimed",
        Delivered = "delivered",
        /// Its decision was settled before it was delivered.
        Withdrawn = "withdrawn",
    }
}

/// A message to a recipient.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Wake {
    /// The same on every delivery.
    pub id: String,
    /// `decision_request`, `loop_done`, `next_iteration`, or a sender's own.
    pub kind: String,
    pub recipient: String,
    pub run_id: Option<String>,
    pub payload: Value,
    pub status: WakeStatus,
    pub created_at: Time,
    pub delivered_at: Option<Time>,
    /// Who claimed it last.
    pub owner: Option<String>,
    /// The latest pushes, oldest first.
    pub attempts: Vec<Attempt>,
    /// When a push that failed is tried again.
    pub next_attempt_at: Option<Time>,
    /// Confirms this claim. Only in the answer to a claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
    /// See [`NewWake::subject`].
    #[serde(skip)]
    pub subject: Option<String>,
}

/// One try at pushing a wake.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = PushAttempt)]
pub struct Attempt {
    /// From 1.
    pub number: u32,
    pub at: Time,
    /// The receiver's HTTP status, if it answered.
    pub status: Option<u16>,
    /// Null if it was accepted.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NewWake {
    pub id: String,
    pub kind: String,
    pub recipient: String,
    pub run_id: Option<String>,
    /// The path of what it is about, such as `runs/ID` or a decision's path. It becomes the payload's `url`.
    pub subject: Option<String>,
    pub payload: Value,
    pub created_at: Time,
}

/// Something that recipients must hear of.
pub struct Cause<'a> {
    pub kind: &'static str,
    pub run_id: Option<&'a str>,
    pub subject: String,
    /// Tells apart causes with one kind and subject.
    pub serial: u64,
    pub labels: &'a BTreeMap<String, String>,
    pub payload: Value,
    pub at: Time,
}

impl Cause<'_> {
    /// One wake for each distinct recipient.
    pub fn wakes(mut self, recipients: &[String]) -> Vec<NewWake> {
        self.payload["labels"] = json!(self.labels);
        let distinct = recipients.iter().enumerate().filter(|(index, name)| !recipients[..*index].contains(name));
        distinct
            .map(|(_, recipient)| NewWake {
                // The time leads so that ids sort, and so append to their index.
                id: format!(
                    "{GENERATED_PREFIX}{:011x}{}",
                    self.at.0,
                    text::fingerprint(&json!([self.kind, self.subject, self.serial, recipient]))
                ),
                kind: self.kind.into(),
                recipient: recipient.clone(),
                run_id: self.run_id.map(String::from),
                subject: Some(self.subject.clone()),
                payload: self.payload.clone(),
                created_at: self.at,
            })
            .collect()
    }
}

/// The wakes for a decision that has just opened.
pub fn decision_request(decision: &Decision, spec: &Spec) -> Vec<NewWake> {
    let Decision { key, kind, action, reason, queue, .. } = decision;
    // A command such as `./deploy.sh` does not say what it is run for.
    let goal = spec.goal.as_deref().map(|goal| text::one_line(goal, 300));
    let mut payload = json!({"key": key, "kind": kind, "action": action, "reason": reason, "goal": goal});
    if let Some(queue) = queue {
        payload["queue"] = json!(queue);
    }
    let (run_id, subject, at) = (decision.run_id.as_deref(), decision.path(), decision.created_at);
    Cause { kind: "decision_request", run_id, subject, serial: 0, labels: &spec.labels, payload, at }
        .wakes(&spec.notify.recipient)
}
