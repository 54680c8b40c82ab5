//! `/loops`: specs with a name, which others may start and schedules do.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;

use super::auth::Caller;
use super::extract::{Body, Paging, Path, Query, Wait};
use super::problem::Result;
use super::runs::{answer_creation, request_key, require_sight};
use super::{Routes, Shared};
use crate::domain::named::{LoopSettings, LoopStart};
use crate::domain::token::Scope;
use crate::engine::{LoopView, RunView};
use crate::store::{Page, Window};

pub fn routes() -> Routes {
    routes![list_loops, put_loop, get_loop, delete_loop, start_loop]
}

/// List named loops, oldest first
#[utoipa::path(get, path = "/loops", tag = "loops", params(Paging), responses((status = OK, description = "A page of loops.", body = Page<LoopView>)))]
async fn list_loops(State(engine): Shared, caller: Caller, window: Window) -> Result<Json<Page<LoopView>>> {
    caller.require(Scope::Read)?;
    Ok(Json(engine.list_loops(window).await?))
}

/// Create or change a named loop
#[utoipa::path(
    put, path = "/loops/{name}", tag = "loops", params(("name" = String, Path)),
    request_body(content((LoopSettings = "application/json"), (LoopSettings = "application/toml"))),
    responses((status = OK, description = "The loop.", body = LoopView))
)]
async fn put_loop(
    State(engine): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Body(settings): Body<LoopSettings>,
) -> Result<Json<LoopView>> {
    caller.require(Scope::Admin)?;
    Ok(Json(engine.put_loop(&name, settings).await?))
}

/// Get a named loop
#[utoipa::path(get, path = "/loops/{name}", tag = "loops", params(("name" = String, Path)), responses((status = OK, description = "The loop.", body = LoopView)))]
async fn get_loop(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> Result<Json<LoopView>> {
    caller.require(Scope::Read)?;
    Ok(Json(engine.named_loop(&name).await?))
}

/// Delete a named loop
///
/// Its runs stay.
#[utoipa::path(delete, path = "/loops/{name}", tag = "loops", params(("name" = String, Path)), responses((status = NO_CONTENT, description = "It is gone.")))]
async fn delete_loop(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    caller.require(Scope::Admin)?;
    engine.delete_loop(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Start a named loop
///
/// The scope `start` is enough. The same `id` or `Idempotency-Key` with the same body gives the run that exists.
#[utoipa::path(
    post, path = "/loops/{name}/runs", tag = "loops",
    params(("name" = String, Path), Wait, ("Idempotency-Key" = Option<String>, Header, nullable = false)),
    request_body = Option<LoopStart>,
    responses((status = CREATED, description = "The new run.", body = RunView), (status = OK, description = "It had been created before.", body = RunView))
)]
async fn start_loop(
    State(engine): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(wait): Query<Wait>,
    headers: HeaderMap,
    Body(start): Body<LoopStart>,
) -> Result<Response> {
    caller.require(Scope::Start)?;
    let created = engine.start_loop(&name, start, &caller.name, request_key(&headers)).await?;
    if !created.is_new {
        // The id may be that of someone else's run.
        require_sight(&engine, &caller, &created.run.id).await?;
    }
    answer_creation(&engine, created, &wait).await
}
