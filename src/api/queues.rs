//! `/queues`: their settings, their proposals and their ledgers.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::auth::Caller;
use super::decisions::{Decided, DecisionFilter};
use super::extract::{Body, ListFormat, Paging, Path, Query, Wait, wants_csv};
use super::problem::Result;
use super::{Routes, Shared};
use crate::domain::csv;
use crate::domain::decision::{Answer, Decision};
use crate::domain::queue::Settings;
use crate::domain::token::Scope;
use crate::engine::{Engine, Ledger, QueueView};
use crate::store::{Page, Window};

pub fn routes() -> Routes {
    routes![
        list_queues,
        put_queue,
        get_queue,
        delete_queue,
        pause_queue,
        resume_queue,
        get_ledger,
        list_queue_decisions,
        get_queue_decision,
        answer_queue_decision
    ]
}

/// List queues, oldest first
#[utoipa::path(get, path = "/queues", tag = "queues", params(Paging), responses((status = OK, description = "A page of queues.", body = Page<QueueView>)))]
async fn list_queues(State(engine): Shared, caller: Caller, window: Window) -> Result<Json<Page<QueueView>>> {
    caller.require(Scope::Read)?;
    Ok(Json(engine.list_queues(window).await?))
}

/// Create a queue, or change its settings
///
/// Its tasks and its ledger stay. Attempts that have begun keep the spec that they began with.
#[utoipa::path(
    put, path = "/queues/{name}", tag = "queues", params(("name" = String, Path)),
    request_body(content((Settings = "application/json"), (Settings = "application/toml"))),
    responses((status = OK, description = "The queue.", body = QueueView))
)]
async fn put_queue(
    State(engine): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Body(settings): Body<Settings>,
) -> Result<Json<QueueView>> {
    caller.require(Scope::Admin)?;
    Ok(Json(engine.put_queue(&name, settings).await?))
}

/// Get a queue
///
/// With `wait`, it answers once no task is running and none will start without a person.
#[utoipa::path(get, path = "/queues/{name}", tag = "queues", params(("name" = String, Path), Wait), responses((status = OK, description = "The queue.", body = QueueView)))]
async fn get_queue(
    State(engine): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(wait): Query<Wait>,
) -> Result<Json<QueueView>> {
    caller.require(Scope::Read)?;
    Ok(Json(engine.await_queue(&name, wait.patience()).await?))
}

/// Delete a queue that has no running task
///
/// Parked runs are cancelled. Runs stay, and so does a branch with work that no other branch has.
#[utoipa::path(delete, path = "/queues/{name}", tag = "queues", params(("name" = String, Path)), responses((status = NO_CONTENT, description = "It is gone.")))]
async fn delete_queue(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    caller.require(Scope::Admin)?;
    engine.delete_queue(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pause a queue
///
/// No task starts. Those that are running go on to their end.
#[utoipa::path(post, path = "/queues/{name}/pause", tag = "queues", params(("name" = String, Path)), responses((status = OK, description = "The queue.", body = QueueView)))]
async fn pause_queue(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> Result<Json<QueueView>> {
    caller.require(Scope::Decide)?;
    Ok(Json(engine.pause_queue(&name, &caller.name).await?))
}

/// Resume a queue
///
/// An `until` that has passed is read again, so "07:00" becomes the next one.
#[utoipa::path(post, path = "/queues/{name}/resume", tag = "queues", params(("name" = String, Path)), responses((status = OK, description = "The queue.", body = QueueView)))]
async fn resume_queue(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> Result<Json<QueueView>> {
    caller.require(Scope::Decide)?;
    Ok(Json(engine.resume_queue(&name).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LedgerQuery {
    /// The same as `Accept: text/csv`, for a link.
    #[param(inline)]
    format: Option<ListFormat>,
}

/// List a queue's attempts, oldest first
///
/// As CSV it is the whole ledger, not a page.
#[utoipa::path(
    get, path = "/queues/{name}/ledger", tag = "queues", params(("name" = String, Path), LedgerQuery, Paging),
    responses((status = OK, description = "The attempts.", content((Ledger = "application/json"), (String = "text/csv"))))
)]
async fn get_ledger(
    State(engine): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<LedgerQuery>,
    headers: HeaderMap,
    window: Window,
) -> Result<Response> {
    caller.require(Scope::Read)?;
    if wants_csv(query.format, &headers) {
        return ledger_csv(&engine, &name).await;
    }
    Ok(Json(engine.ledger(&name, window).await?).into_response())
}

/// A queue's whole ledger, as a file to download.
async fn ledger_csv(engine: &Engine, name: &str) -> Result<Response> {
    const COLUMNS: [&str; 13] = [
        "serial",
        "task",
        "attempt",
        "run_id",
        "verdict",
        "stop",
        "reason",
        "iterations",
        "tokens_used",
        "cost_usd",
        "elapsed",
        "started_at",
        "ended_at",
    ];
    let (mut file, mut window) = (csv::rows([COLUMNS]), Window::first(1000));
    loop {
        let page = engine.ledger(name, window).await?;
        file.extend(csv::rows(page.items.iter().map(|line| csv::cells(line, COLUMNS))));
        window.after = page.next.and_then(|next| next.parse().ok());
        if window.after.is_none() {
            let download = format!("attachment; filename=\"{name}-ledger.csv\"");
            let headers = [(header::CONTENT_TYPE, csv::CONTENT_TYPE), (header::CONTENT_DISPOSITION, &download)];
            return Ok((headers, file).into_response());
        }
    }
}

/// List a queue's proposals, oldest first
#[utoipa::path(get, path = "/queues/{name}/decisions", tag = "decisions", params(("name" = String, Path), DecisionFilter, Paging), responses((status = OK, description = "A page of decisions.", body = Page<Decision>)))]
async fn list_queue_decisions(
    State(engine): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(filter): Query<DecisionFilter>,
    window: Window,
) -> Result<Json<Page<Decision>>> {
    caller.require(Scope::Read)?;
    let asker = engine.load_queue(&name).await?.path();
    Ok(Json(engine.store.read().await?.decisions(Some(&asker), filter.status, window).await?))
}

/// Get a proposal
#[utoipa::path(get, path = "/queues/{name}/decisions/{key}", tag = "decisions", params(("name" = String, Path), ("key" = String, Path)), responses((status = OK, description = "The decision.", body = Decision)))]
async fn get_queue_decision(
    State(engine): Shared,
    caller: Caller,
    Path((name, key)): Path<(String, String)>,
) -> Result<Json<Decision>> {
    caller.require(Scope::Read)?;
    Ok(Json(engine.decision(&format!("queues/{name}"), &key).await?))
}

/// Answer a proposal
///
/// `approve` starts the recommended task, and `edit` the ready task whose id is the payload.
#[utoipa::path(post, path = "/queues/{name}/decisions/{key}", tag = "decisions", params(("name" = String, Path), ("key" = String, Path)), request_body = Answer, responses((status = OK, description = "It is answered. `outcome` names the run that it started.", body = Decided)))]
async fn answer_queue_decision(
    State(engine): Shared,
    caller: Caller,
    Path((name, key)): Path<(String, String)>,
    Body(answer): Body<Answer>,
) -> Result<Json<Decided>> {
    caller.require(Scope::Decide)?;
    let decision = engine.decide_queue(&name, &key, answer, &caller.name).await?;
    let resume_command = match decision.outcome["run_id"].as_str() {
        Some(id) => engine.load_run(id).await.ok().and_then(|run| engine.view(&run).resume_command),
        None => None,
    };
    Ok(Json(Decided { decision, resume_command }))
}
