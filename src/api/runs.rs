//! `/runs`: creating, reading and steering runs.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::auth::Caller;
use super::extract::{Body, Paging, Path, Query, Wait, bad_query};
use super::problem::Result;
use super::{Routes, Shared};
use crate::domain::run::{Intent, Resume, Status};
use crate::domain::spec::Spec;
use crate::domain::token::Scope;
use crate::engine::{Created, Engine, NewRun, RunView};
use crate::store::{Page, RunFilter, Window};

pub fn routes() -> Routes {
    routes![create_run, list_runs, get_run, delete_run, cancel_run, pause_run, resume_run, guide_run]
}

/// Refuses a caller who may not see this run.
pub async fn require_sight(engine: &Engine, caller: &Caller, id: &str) -> Result<()> {
    let started_it =
        async || Ok::<_, crate::engine::Error>(engine.load_run(id).await?.origin.started_by == *caller.name);
    if !caller.may(Scope::Read) && caller.may(Scope::Start) && started_it().await? {
        Ok(())
    } else {
        caller.require(Scope::Read)
    }
}

/// Start a run
///
/// The same `id` or `Idempotency-Key` with the same spec gives the run that exists; with another spec, 409.
#[utoipa::path(
    post, path = "/runs", tag = "runs",
    params(Wait, ("Idempotency-Key" = Option<String>, Header, nullable = false)),
    request_body(content((Spec = "application/json"), (Spec = "application/toml"))),
    responses((status = CREATED, description = "The new run.", body = RunView), (status = OK, description = "It had been created before.", body = RunView))
)]
async fn create_run(
    State(engine): Shared,
    caller: Caller,
    Query(wait): Query<Wait>,
    headers: HeaderMap,
    Body(spec): Body<Spec>,
) -> Result<Response> {
    caller.require(Scope::Admin)?;
    let created =
        engine.create_run(NewRun { spec, by: caller.name.to_string(), request_key: request_key(&headers) }).await?;
    answer_creation(&engine, created, &wait).await
}

pub(super) fn request_key(headers: &HeaderMap) -> Option<String> {
    headers.get("idempotency-key").filter(|key| !key.is_empty()).map(|key| hex::encode(key.as_bytes()))
}

pub(super) async fn answer_creation(
    engine: &Engine,
    Created { mut run, is_new }: Created,
    wait: &Wait,
) -> Result<Response> {
    if !wait.patience().is_zero() {
        run = engine.await_rest(&run.id, wait.patience()).await?;
    }
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, [(header::LOCATION, format!("/runs/{}", run.id))], Json(run)).into_response())
}

/// Reads `status`, `label` and `q` from a query string's pairs. The first two may repeat.
pub fn run_filter(query: Vec<(String, String)>) -> Result<RunFilter> {
    let mut filter = RunFilter::default();
    for (name, value) in query.into_iter().filter(|(_, value)| !value.is_empty()) {
        match name.as_str() {
            "status" => {
                let statuses =
                    value.split(',').map(|status| status.trim().parse()).collect::<Result<Vec<Status>, String>>();
                filter.statuses.extend(statuses.map_err(|why| bad_query(format!("status: {why}")))?);
            }
            "label" if filter.labels.len() >= 64 => return Err(bad_query("label: give at most 64")),
            "label" if value.contains('=') => filter.labels.push(value),
            "label" if value.contains(':') => filter.labels.push(value.replacen(':', "=", 1)),
            "label" => return Err(bad_query("label: write it as name=value")),
            "q" if value.len() > 300 => return Err(bad_query("q: holds at most 300 bytes")),
            "q" => filter.search = Some(value),
            _ => {}
        }
    }
    Ok(filter)
}

/// List runs, newest first
#[utoipa::path(
    get, path = "/runs", tag = "runs",
    params(
        ("status" = Option<Vec<Status>>, Query, nullable = false, description = "Any of these."),
        ("label" = Option<Vec<String>>, Query, nullable = false, description = "All of these, each as `name=value`."),
        ("q" = Option<String>, Query, nullable = false, description = "Part of the id or the goal."),
        Paging
    ),
    responses((status = OK, description = "A page of runs.", body = Page<RunView>))
)]
async fn list_runs(
    State(engine): Shared,
    caller: Caller,
    Query(query): Query<Vec<(String, String)>>,
    window: Window,
) -> Result<Json<Page<RunView>>> {
    caller.require(Scope::Read)?;
    Ok(Json(engine.list_runs(&run_filter(query)?, window).await?))
}

/// Get a run
///
/// With `wait`, it answers once the run is paused or has ended.
#[utoipa::path(get, path = "/runs/{id}", tag = "runs", params(("id" = String, Path), Wait), responses((status = OK, description = "The run.", body = RunView)))]
async fn get_run(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    Query(wait): Query<Wait>,
) -> Result<Json<RunView>> {
    require_sight(&engine, &caller, &id).await?;
    Ok(Json(engine.await_rest(&id, wait.patience()).await?))
}

/// Delete an ended run
#[utoipa::path(delete, path = "/runs/{id}", tag = "runs", params(("id" = String, Path)), responses((status = NO_CONTENT, description = "It is gone.")))]
async fn delete_run(State(engine): Shared, caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    caller.require(Scope::Admin)?;
    engine.delete_run(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Cancel {
    /// Do not wait for an approved action in flight, and record its outcome as unknown.
    #[serde(default)]
    force: bool,
}

/// Cancel a run
///
/// An approved action in flight is allowed to finish; until it has, the run shows `requested`.
#[utoipa::path(post, path = "/runs/{id}/cancel", tag = "runs", params(("id" = String, Path), Cancel), request_body = Option<Cancel>, responses((status = OK, description = "The run.", body = RunView)))]
async fn cancel_run(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<Cancel>,
    Body(body): Body<Cancel>,
) -> Result<Json<RunView>> {
    caller.require(Scope::Decide)?;
    let intent = if query.force || body.force { Intent::ForceCancel } else { Intent::Cancel };
    Ok(Json(engine.halt_run(&id, intent, &caller.name).await?))
}

/// Pause a run
///
/// An ungated hook in flight is ended, and runs again on resume. An approved action is allowed to finish.
#[utoipa::path(post, path = "/runs/{id}/pause", tag = "runs", params(("id" = String, Path)), responses((status = OK, description = "The run.", body = RunView)))]
async fn pause_run(State(engine): Shared, caller: Caller, Path(id): Path<String>) -> Result<Json<RunView>> {
    caller.require(Scope::Decide)?;
    Ok(Json(engine.halt_run(&id, Intent::Pause, &caller.name).await?))
}

/// Resume a paused, waiting, stopped or failed run
///
/// It never answers a decision.
#[utoipa::path(post, path = "/runs/{id}/resume", tag = "runs", params(("id" = String, Path)), request_body = Option<Resume>, responses((status = OK, description = "The run.", body = RunView)))]
async fn resume_run(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    Body(resume): Body<Resume>,
) -> Result<Json<RunView>> {
    caller.require(Scope::Decide)?;
    Ok(Json(engine.resume_run(&id, resume, &caller.name).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Guidance {
    text: String,
}

/// Add guidance to a run's next prompts
#[utoipa::path(post, path = "/runs/{id}/guidance", tag = "runs", params(("id" = String, Path)), request_body = Guidance, responses((status = OK, description = "The run.", body = RunView)))]
async fn guide_run(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    Body(guidance): Body<Guidance>,
) -> Result<Json<RunView>> {
    caller.require(Scope::Decide)?;
    Ok(Json(engine.guide_run(&id, guidance.text, &caller.name).await?))
}
