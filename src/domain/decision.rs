//! A decision: a question for a person, and its answer.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::input::require;
use super::refusal::Refusal;
use super::time::Time;

words! {
    pub enum DecisionKind {
        Action = "action",
        ToolCall = "tool_call",
        Escalation = "escalation",
        Tamper = "tamper",
        Finish = "finish",
        InDoubt = "in_doubt",
        Discovery = "discovery",
    }
}

impl DecisionKind {
    /// The key of the nth decision of this kind. For an action, n is the iteration.
    pub fn key(self, n: u64) -> String {
        let prefix = match self {
            Self::Action => "gate",
            Self::ToolCall => "tool",
            Self::InDoubt => "doubt",
            Self::Escalation | Self::Tamper | Self::Finish | Self::Discovery => self.as_str(),
        };
        format!("{prefix}-{n}")
    }
}

words! {
    pub enum DecisionStatus {
        Pending = "pending",
        Resolved = "resolved",
        Executing = "executing",
        Executed = "executed",
        /// It was started, and nobody knows how it ended.
        Unknown = "unknown",
        /// A cancel or changed facts overtook it.
        Void = "void",
        Expired = "expired",
    }
}

words! {
    pub enum Choice {
        Approve = "approve",
        Edit = "edit",
        Reject = "reject",
        Respond = "respond",
    }
}

/// A person's answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub decision: Choice,
    /// Required for `edit` and `respond`.
    #[serde(default)]
    #[schema(value_type = Value)]
    pub payload: Arc<Value>,
    /// Why, for the record.
    pub note: Option<String>,
}

/// A question for a person.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Decision {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    pub kind: DecisionKind,
    pub status: DecisionStatus,
    /// Exactly what an approval lets happen.
    #[schema(value_type = Value)]
    pub action: Arc<Value>,
    pub reason: String,
    /// More to judge it by, such as `hook`, `files`, `diff`, `branch` and `left_out`. `command: true` says that `action` is a shell command, which an edit replaces.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schema(value_type = Value)]
    pub context: Arc<Value>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub decision: Option<Choice>,
    #[schema(value_type = Value)]
    pub payload: Arc<Value>,
    pub note: Option<String>,
    /// A token's name, or `local:USER`.
    pub decided_by: Option<String>,
    pub decided_at: Option<Time>,
    /// What came of the approved call.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schema(value_type = Value)]
    pub outcome: Arc<Value>,
}

impl Decision {
    /// A pending decision. The caller sets `run_id` or `queue`.
    pub fn open(kind: DecisionKind, n: u64, action: Arc<Value>, reason: String, now: Time) -> Self {
        Decision {
            key: kind.key(n),
            run_id: None,
            queue: None,
            kind,
            status: DecisionStatus::Pending,
            action,
            reason,
            context: Arc::default(),
            created_at: now,
            expires_at: None,
            decision: None,
            payload: Arc::default(),
            note: None,
            decided_by: None,
            decided_at: None,
            outcome: Arc::default(),
        }
    }

    /// The path of the run or queue that asks: `runs/ID` or `queues/NAME`.
    pub fn asker(&self) -> String {
        match &self.queue {
            Some(queue) => format!("queues/{queue}"),
            None => format!("runs/{}", self.run_id.as_deref().unwrap_or_default()),
        }
    }

    /// Its own path, in the API and on the page.
    pub fn path(&self) -> String {
        format!("{}/decisions/{}", self.asker(), self.key)
    }

    pub fn is_pending(&self) -> bool {
        self.status == DecisionStatus::Pending
    }

    /// Its time in the audit: when it was answered, or else asked. `None` while it is pending.
    pub fn settled_at(&self) -> Option<Time> {
        (!self.is_pending()).then(|| self.decided_at.unwrap_or(self.created_at))
    }

    pub fn shows_command(&self) -> bool {
        self.context["command"] == true
    }

    /// Whether `answer` settles it now. `false` means that it repeats the answer already given.
    pub fn admits(&self, answer: &Answer) -> Result<bool, Refusal> {
        let needs_payload = matches!(answer.decision, Choice::Edit | Choice::Respond);
        require(!needs_payload || !answer.payload.is_null(), "payload", "is required for edit and respond")?;
        // An approval that carried a changed action would otherwise run the unchanged one.
        let stray = answer.decision == Choice::Approve && !answer.payload.is_null();
        require(!stray, "payload", "approve takes none; use edit to change the action, or `note` for a remark")?;
        require(answer.note.as_ref().is_none_or(|note| note.len() <= 16 << 10), "note", "holds at most 16 KiB")?;
        let key = &self.key;
        match (self.status, self.decision) {
            (DecisionStatus::Void, _) => Err(Refusal::conflict("decision_void", format!("{key} no longer applies"))),
            (DecisionStatus::Expired, _) => Err(Refusal::conflict("decision_expired", format!("{key} has expired"))),
            (_, None) => Ok(true),
            (_, Some(given)) if given == answer.decision && self.payload == answer.payload => Ok(false),
            (_, Some(given)) => {
                let by = self.decided_by.as_deref().unwrap_or_default();
                Err(Refusal::conflict("already_decided", format!("{by} has already answered {key} with {given}")))
            }
        }
    }

    pub fn resolve(&mut self, answer: &Answer, by: &str, now: Time) {
        self.status = DecisionStatus::Resolved;
        self.decision = Some(answer.decision);
        self.payload = answer.payload.clone();
        self.note.clone_from(&answer.note);
        self.decided_by = Some(by.into());
        self.decided_at = Some(now);
    }
}
