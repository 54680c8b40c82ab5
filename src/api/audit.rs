//! `/audit`: who approved what and when, and what ran with what outcome.

use std::future::ready;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::auth::Caller;
use super::extract::{ListFormat, Paging, Query, wants_csv};
use super::problem::Result;
use super::{Routes, Shared};
use crate::domain::csv;
use crate::domain::decision::{Choice, Decision, DecisionKind, DecisionStatus};
use crate::domain::time::Time;
use crate::domain::token::Scope;
use crate::engine::Engine;
use crate::store::{self, AuditRecord, Page, Window};

const CSV_COLUMNS: [&str; 19] = [
    "decided_at",
    "decided_by",
    "decision",
    "run_id",
    "queue",
    "key",
    "kind",
    "status",
    "asked_at",
    "reason",
    "action",
    "hook",
    "payload",
    "note",
    "ran",
    "outcome",
    "started_by",
    "goal",
    "input",
];

pub fn routes() -> Routes {
    routes![export_audit]
}

/// A decision that is no longer pending.
#[derive(Serialize, ToSchema)]
struct AuditEntry {
    decided_at: Option<Time>,
    /// A token's name, or `local:USER`. Null if it expired or became void unanswered.
    decided_by: Option<String>,
    decision: Option<Choice>,
    run_id: Option<String>,
    queue: Option<String>,
    key: String,
    kind: DecisionKind,
    status: DecisionStatus,
    asked_at: Time,
    reason: String,
    /// What was proposed.
    #[schema(value_type = Value)]
    action: Arc<Value>,
    /// What the action was for, unless the action is itself a command.
    hook: Option<String>,
    #[schema(value_type = Value)]
    payload: Arc<Value>,
    note: Option<String>,
    /// What was started: the action, or the edit that replaced it. Null if nothing was.
    #[schema(value_type = Value)]
    ran: Arc<Value>,
    #[schema(value_type = Value)]
    outcome: Arc<Value>,
    /// Who started the run.
    started_by: Option<String>,
    /// The run's. With `input`, it says what a command such as `./deploy.sh` was run for.
    goal: Option<String>,
    input: Value,
}

impl AuditEntry {
    fn new(AuditRecord { decision, run }: AuditRecord) -> Self {
        let (starter, purpose) = run.unzip();
        let purpose = purpose.unwrap_or_default();
        let Decision {
            decided_at,
            decided_by,
            run_id,
            queue,
            key,
            kind,
            status,
            reason,
            action,
            payload,
            note,
            outcome,
            ..
        } = decision;
        let ran = match (status, decision.decision) {
            (DecisionStatus::Executing | DecisionStatus::Executed | DecisionStatus::Unknown, choice) => {
                if choice == Some(Choice::Edit) { payload.clone() } else { action.clone() }
            }
            _ => Arc::default(),
        };
        let hook = decision.context["hook"].as_str().map(String::from);
        let (asked_at, decision) = (decision.created_at, decision.decision);
        AuditEntry {
            decided_at,
            decided_by,
            decision,
            run_id,
            queue,
            key,
            kind,
            status,
            asked_at,
            reason,
            action,
            hook,
            payload,
            note,
            ran,
            outcome,
            started_by: starter.map(|starter| starter.started_by),
            goal: purpose.goal,
            input: purpose.input,
        }
    }
}

#[derive(Clone, Copy, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AuditQuery {
    /// Only what was decided at this time or later.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Time>,
    /// Only what was decided before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<Time>,
    /// `csv`, like `Accept: text/csv`, gives all entries at once.
    #[param(inline)]
    format: Option<ListFormat>,
}

impl AuditQuery {
    async fn page(&self, engine: &Engine, window: Window) -> store::Result<Page<AuditEntry>> {
        Ok(engine.store.read().await?.audit(self.since, self.until, window).await?.map(AuditEntry::new))
    }
}

/// Export the record of decisions, in the order they were settled
///
/// It includes those of runs and queues that have been deleted.
#[utoipa::path(
    get, path = "/audit", tag = "access", params(AuditQuery, Paging),
    responses((status = OK, description = "The entries.", content((Page<AuditEntry> = "application/json"), (String = "text/csv"))))
)]
async fn export_audit(
    State(engine): Shared,
    caller: Caller,
    Query(query): Query<AuditQuery>,
    headers: HeaderMap,
    window: Window,
) -> Result<Response> {
    caller.require(Scope::Read)?;
    if !wants_csv(query.format, &headers) {
        return Ok(Json(query.page(&engine, window).await?).into_response());
    }
    let pages = stream::try_unfold((engine, Some(window)), move |(engine, window)| async move {
        let Some(window) = window else { return Ok::<_, store::Error>(None) };
        let Page { items, next } = query.page(&engine, window).await?;
        let rest = next.map(|next| Window { after: next.parse().ok(), ..window });
        Ok(Some((csv::rows(items.iter().map(|entry| csv::cells(entry, CSV_COLUMNS))), (engine, rest))))
    });
    let body = Body::from_stream(stream::once(ready(Ok::<_, store::Error>(csv::rows([CSV_COLUMNS])))).chain(pages));
    Ok(([(header::CONTENT_TYPE, csv::CONTENT_TYPE)], body).into_response())
}
