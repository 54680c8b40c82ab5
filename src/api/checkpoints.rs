//! Workspaces: diffs, restoring a checkpoint, and merging a result.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::auth::Caller;
use super::extract::{Body, Path};
use super::problem::Result;
use super::runs::require_sight;
use super::steps::plain_text;
use super::{Routes, Shared};
use crate::domain::files::{Merged, Restored};
use crate::domain::text;
use crate::domain::token::Scope;

pub fn routes() -> Routes {
    routes![get_run_diff, get_step_diff, restore_run, merge_run, merge_queue]
}

/// Read all that a run has changed
///
/// From the start to the result, or to the files as they are now if the run has not ended. It is cut at 4 MiB.
#[utoipa::path(
    get, path = "/runs/{id}/diff", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, description = "A unified diff.", body = String, content_type = "text/plain"))
)]
async fn get_run_diff(State(engine): Shared, caller: Caller, Path(id): Path<String>) -> Result<Response> {
    require_sight(&engine, &caller, &id).await?;
    Ok(plain_text(engine.run_diff(&id).await?))
}

/// Read what a step's act changed
#[utoipa::path(
    get, path = "/runs/{id}/steps/{n}/diff", tag = "steps", params(("id" = String, Path), ("n" = u64, Path)),
    responses((status = OK, description = "A unified diff.", body = String, content_type = "text/plain"))
)]
async fn get_step_diff(State(engine): Shared, caller: Caller, Path((id, n)): Path<(String, u64)>) -> Result<Response> {
    require_sight(&engine, &caller, &id).await?;
    Ok(plain_text(engine.step_diff(&id, n).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Restore {
    /// `"start"`, an iteration, or a checkpoint's id.
    to: Value,
}

/// Put a run's files back as they were
///
/// A checkpoint is taken first. It is refused while any run works in the folder.
#[utoipa::path(
    post, path = "/runs/{id}/restore", tag = "runs", params(("id" = String, Path)), request_body = Restore,
    responses((status = OK, description = "The restore, and the checkpoint that undoes it.", body = Restored))
)]
async fn restore_run(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    Body(restore): Body<Restore>,
) -> Result<Json<Restored>> {
    caller.require(Scope::Decide)?;
    Ok(Json(engine.restore_run(&id, &text::of_value(&restore.to), &caller.name).await?))
}

/// Merge a run's verified result into its `workdir`
///
/// Uncommitted edits there are kept. If that cannot be done, nothing changes and the 409 names the files.
#[utoipa::path(
    post, path = "/runs/{id}/merge", tag = "runs", params(("id" = String, Path)),
    responses((status = OK, description = "What was merged.", body = Merged))
)]
async fn merge_run(State(engine): Shared, caller: Caller, Path(id): Path<String>) -> Result<Json<Merged>> {
    caller.require(Scope::Admin)?;
    Ok(Json(engine.merge_run(&id).await?))
}

/// Merge the work of a queue's done tasks into its `workdir`
///
/// Uncommitted edits there are kept. If that cannot be done, nothing changes and the 409 names the files.
#[utoipa::path(
    post, path = "/queues/{name}/merge", tag = "queues", params(("name" = String, Path)),
    responses((status = OK, description = "What was merged.", body = Merged))
)]
async fn merge_queue(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> Result<Json<Merged>> {
    caller.require(Scope::Admin)?;
    Ok(Json(engine.merge_queue(&name).await?))
}
