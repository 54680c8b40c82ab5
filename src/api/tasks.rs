//! A queue's tasks, and triage.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::auth::Caller;
use super::extract::{Body, Paging, Path, Query};
use super::problem::{Problem, Result};
use super::{Routes, Shared};
use crate::domain::queue::{self, Batch, Task, TaskStatus, Triage};
use crate::domain::token::Scope;
use crate::engine::{QueueView, TaskView};
use crate::store::{Page, Window};

pub fn routes() -> Routes {
    routes![triage, get_queue_triage, add_tasks, list_tasks, get_task, retry_task, cancel_task]
}

fn require_distinct(tasks: &[Task], field: &str) -> Result<()> {
    queue::check_distinct(tasks).map_err(|fault| {
        let problem = Problem::from(fault.under(field));
        let status = axum::http::StatusCode::UNPROCESSABLE_ENTITY;
        Problem { pointer: problem.pointer, ..Problem::new(status, "duplicate_id", problem.detail) }
    })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Candidates {
    candidates: Vec<Task>,
    /// It may name ids that are no candidates.
    #[serde(default)]
    done: Vec<String>,
}

/// Say which tasks are ready, and why the others are not
///
/// It stores nothing.
#[utoipa::path(post, path = "/triage", tag = "queues", request_body = Candidates, responses((status = OK, description = "The triage.", body = Triage)))]
async fn triage(caller: Caller, Body(Candidates { candidates, done }): Body<Candidates>) -> Result<Json<Triage>> {
    caller.require(Scope::Read)?;
    require_distinct(&candidates, "candidates")?;
    let triage = tokio::task::spawn_blocking(move || queue::triage(&candidates, &done));
    Ok(Json(triage.await.map_err(anyhow::Error::from)?))
}

/// Triage a queue's pending tasks
///
/// A task that has failed comes after those that have failed less often, and is not ready until its `retry_at`.
#[utoipa::path(get, path = "/queues/{name}/triage", tag = "queues", params(("name" = String, Path)), responses((status = OK, description = "The triage.", body = Triage)))]
async fn get_queue_triage(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> Result<Json<Triage>> {
    caller.require(Scope::Read)?;
    Ok(Json(engine.queue_triage(&name).await?))
}

/// Add tasks
///
/// All are added, or none. One that the queue already holds, with the same fields, changes nothing.
#[utoipa::path(
    post, path = "/queues/{name}/tasks", tag = "queues", params(("name" = String, Path)),
    request_body(content((Batch = "application/json"), (Batch = "application/toml"))),
    responses((status = OK, description = "The queue.", body = QueueView))
)]
async fn add_tasks(
    State(engine): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Body(batch): Body<Batch>,
) -> Result<Json<QueueView>> {
    // A task's own `verify` is a command.
    caller.require(Scope::Admin)?;
    require_distinct(&batch.tasks, "tasks")?;
    Ok(Json(engine.add_tasks(&name, batch, &caller.name).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TaskFilter {
    #[param(inline)]
    status: Option<TaskStatus>,
}

/// List a queue's tasks, in the order in which they were added
#[utoipa::path(get, path = "/queues/{name}/tasks", tag = "queues", params(("name" = String, Path), TaskFilter, Paging), responses((status = OK, description = "A page of tasks.", body = Page<TaskView>)))]
async fn list_tasks(
    State(engine): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(filter): Query<TaskFilter>,
    window: Window,
) -> Result<Json<Page<TaskView>>> {
    caller.require(Scope::Read)?;
    Ok(Json(engine.list_tasks(&name, filter.status, window).await?))
}

/// Get a task
#[utoipa::path(get, path = "/queues/{name}/tasks/{id}", tag = "queues", params(("name" = String, Path), ("id" = String, Path)), responses((status = OK, description = "The task.", body = TaskView)))]
async fn get_task(
    State(engine): Shared,
    caller: Caller,
    Path((name, id)): Path<(String, String)>,
) -> Result<Json<TaskView>> {
    caller.require(Scope::Read)?;
    Ok(Json(engine.task(&name, &id).await?))
}

/// Put a parked, cancelled or waiting task back to work
///
/// It gets all its attempts back. If its last run is paused, that run is cancelled.
#[utoipa::path(post, path = "/queues/{name}/tasks/{id}/retry", tag = "queues", params(("name" = String, Path), ("id" = String, Path)), responses((status = OK, description = "The task.", body = TaskView)))]
async fn retry_task(
    State(engine): Shared,
    caller: Caller,
    Path((name, id)): Path<(String, String)>,
) -> Result<Json<TaskView>> {
    caller.require(Scope::Decide)?;
    Ok(Json(engine.retry_task(&name, &id, &caller.name).await?))
}

/// Cancel a task and its run
///
/// Only a retry starts it again. Tasks that depend on it stay blocked.
#[utoipa::path(post, path = "/queues/{name}/tasks/{id}/cancel", tag = "queues", params(("name" = String, Path), ("id" = String, Path)), responses((status = OK, description = "The task.", body = TaskView)))]
async fn cancel_task(
    State(engine): Shared,
    caller: Caller,
    Path((name, id)): Path<(String, String)>,
) -> Result<Json<TaskView>> {
    caller.require(Scope::Decide)?;
    Ok(Json(engine.cancel_task(&name, &id, &caller.name).await?))
}
