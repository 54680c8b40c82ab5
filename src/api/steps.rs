//! `/runs/{id}/steps`: what each iteration did, and what its hooks printed.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::auth::Caller;
use super::extract::{Paging, Path, Query};
use super::problem::Result;
use super::runs::require_sight;
use super::{Routes, Shared};
use crate::domain::call::Phase;
use crate::domain::step::Step;
use crate::engine::Error;
use crate::hooks::agents::prompt_name;
use crate::store::{Page, Window};

pub fn routes() -> Routes {
    routes![list_steps, get_step, get_output, get_prompt]
}

/// Untrusted text, which no browser may take for anything else.
pub(super) fn plain_text(body: impl Into<axum::body::Body>) -> Response {
    ([(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], body.into())
        .into_response()
}

/// List a run's steps, in order
#[utoipa::path(get, path = "/runs/{id}/steps", tag = "steps", params(("id" = String, Path), Paging), responses((status = OK, description = "A page of steps. The cursor is an iteration.", body = Page<Step>)))]
async fn list_steps(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    window: Window,
) -> Result<Json<Page<Step>>> {
    require_sight(&engine, &caller, &id).await?;
    let key = engine.run_key(&id).await?;
    Ok(Json(engine.store.read().await?.steps(key, window).await?))
}

/// Get a step
#[utoipa::path(get, path = "/runs/{id}/steps/{n}", tag = "steps", params(("id" = String, Path), ("n" = u64, Path, description = "The iteration, from 0.")), responses((status = OK, description = "The step.", body = Step)))]
async fn get_step(State(engine): Shared, caller: Caller, Path((id, n)): Path<(String, u64)>) -> Result<Json<Step>> {
    require_sight(&engine, &caller, &id).await?;
    let key = engine.run_key(&id).await?;
    let step = engine.store.read().await?.step(key, n).await?;
    Ok(Json(step.ok_or_else(|| Error::NotFound(format!("step {n} in run `{id}`")))?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Reading {
    /// Keep the response open until the step is over or the run stops running.
    #[serde(default)]
    follow: bool,
    /// Skip this many bytes.
    #[serde(default)]
    offset: u64,
}

/// Read what a step's processes printed
#[utoipa::path(
    get, path = "/runs/{id}/steps/{n}/output", tag = "steps",
    params(("id" = String, Path), ("n" = String, Path, description = "The iteration, or `setup`, `baseline` or `finish`."), Reading),
    responses((status = OK, description = "The output.", body = String, content_type = "text/plain"))
)]
async fn get_output(
    State(engine): Shared,
    caller: Caller,
    Path((id, n)): Path<(String, String)>,
    Query(reading): Query<Reading>,
) -> Result<Response> {
    require_sight(&engine, &caller, &id).await?;
    Ok(plain_text(axum::body::Body::from_stream(engine.output(&id, &n, reading.offset, reading.follow).await?)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WhosePrompt {
    /// An agent's other phase, such as `review`. Default: the act.
    #[param(value_type = Option<String>)]
    phase: Option<Phase>,
}

/// Read the exact prompt that a step's process was given
#[utoipa::path(
    get, path = "/runs/{id}/steps/{n}/prompt", tag = "steps", params(("id" = String, Path), ("n" = u64, Path), WhosePrompt),
    responses((status = OK, description = "The prompt.", body = String, content_type = "text/plain"))
)]
async fn get_prompt(
    State(engine): Shared,
    caller: Caller,
    Path((id, n)): Path<(String, u64)>,
    Query(WhosePrompt { phase }): Query<WhosePrompt>,
) -> Result<Response> {
    require_sight(&engine, &caller, &id).await?;
    let name = prompt_name(&n.to_string(), phase.unwrap_or(Phase::Act));
    let prompt = engine.hooks.logs().prompt(engine.run_key(&id).await?, &name).await.map_err(anyhow::Error::from)?;
    Ok(plain_text(prompt.ok_or_else(|| {
        Error::NotFound(format!("prompt for step {n} of run `{id}`; one is kept for each act that is a process"))
    })?))
}
