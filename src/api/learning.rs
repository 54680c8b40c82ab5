//! What outer loops leave behind: episodes, lessons, evaluators, named memories and scores.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use utoipa::IntoParams;

use super::auth::Caller;
use super::extract::{Paging, Path, Query};
use super::problem::Result;
use super::runs::require_sight;
use super::{Routes, Shared};
use crate::domain::csv;
use crate::domain::input::require;
use crate::domain::optimize::Score;
use crate::domain::reflexion::{Episode, Evaluator, Lesson};
use crate::domain::token::Scope;
use crate::engine::{Error, NamedMemory};
use crate::store::{Page, Window};

pub fn routes() -> Routes {
    routes![
        list_episodes,
        list_lessons,
        list_evaluators,
        list_scores,
        export_scores,
        list_memories,
        get_memory,
        delete_lesson
    ]
}

/// A page of a short list. The cursor is a position.
fn page_of<T>(items: Vec<T>, window: Window) -> Json<Page<T>> {
    let wanted = (0..).zip(items).filter(|(position, _)| window.after.is_none_or(|after| *position > after));
    Json(Page::of(wanted.collect(), window.limit))
}

/// List a run's finished episodes, in order
#[utoipa::path(get, path = "/runs/{id}/episodes", tag = "learning", params(("id" = String, Path), Paging), responses((status = OK, description = "A page of episodes.", body = Page<Episode>)))]
async fn list_episodes(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    window: Window,
) -> Result<Json<Page<Episode>>> {
    require_sight(&engine, &caller, &id).await?;
    Ok(Json(engine.episodes(&id, window).await?))
}

/// List the lessons that a run's memory holds now
#[utoipa::path(get, path = "/runs/{id}/lessons", tag = "learning", params(("id" = String, Path), Paging), responses((status = OK, description = "A page of lessons, oldest first.", body = Page<Lesson>)))]
async fn list_lessons(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    window: Window,
) -> Result<Json<Page<Lesson>>> {
    require_sight(&engine, &caller, &id).await?;
    let mut lessons = engine.lessons(&id).await?;
    // A shared memory also holds what other runs found, which the starter of this one may not read.
    lessons.retain(|lesson| lesson.run_id == id || caller.may(Scope::Read));
    Ok(page_of(lessons, window))
}

/// List every evaluator that has served in a run
#[utoipa::path(get, path = "/runs/{id}/evaluators", tag = "learning", params(("id" = String, Path), Paging), responses((status = OK, description = "A page of versions, the first included.", body = Page<Evaluator>)))]
async fn list_evaluators(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    window: Window,
) -> Result<Json<Page<Evaluator>>> {
    require_sight(&engine, &caller, &id).await?;
    Ok(page_of(engine.evaluators(&id).await?, window))
}

/// List an optimization's scores
#[utoipa::path(get, path = "/runs/{id}/scores", tag = "learning", params(("id" = String, Path), Paging), responses((status = OK, description = "The baseline, then each step.", body = Page<Score>)))]
async fn list_scores(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    window: Window,
) -> Result<Json<Page<Score>>> {
    require_sight(&engine, &caller, &id).await?;
    Ok(Json(engine.scores(&id, window).await?))
}

/// Export an optimization's scores as CSV
#[utoipa::path(get, path = "/runs/{id}/scores.csv", tag = "learning", params(("id" = String, Path)), responses((status = OK, description = "The baseline, then each step.", body = String, content_type = "text/csv")))]
async fn export_scores(State(engine): Shared, caller: Caller, Path(id): Path<String>) -> Result<impl IntoResponse> {
    require_sight(&engine, &caller, &id).await?;
    let scores = engine.scores(&id, Window::first(u32::MAX as usize)).await?.items;
    let rows = std::iter::once(Score::COLUMNS.map(String::from)).chain(scores.iter().map(Score::cells));
    Ok(([(header::CONTENT_TYPE, csv::CONTENT_TYPE), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], csv::rows(rows)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ByName {
    /// The `next` of the page before.
    #[serde(default)]
    after: String,
    /// Default: 100; at most 1,000.
    limit: Option<usize>,
}

/// List the named memories
#[utoipa::path(get, path = "/memories", tag = "learning", params(ByName), responses((status = OK, description = "A page of memories, by name.", body = Page<NamedMemory>)))]
async fn list_memories(
    State(engine): Shared,
    caller: Caller,
    Query(page): Query<ByName>,
) -> Result<Json<Page<NamedMemory>>> {
    caller.require(Scope::Read)?;
    let limit = page.limit.unwrap_or(100);
    require((1..=1000).contains(&limit), "limit", "must be between 1 and 1000").map_err(Error::from)?;
    Ok(Json(engine.memories(&page.after, limit).await?))
}

/// Get a named memory
#[utoipa::path(get, path = "/memories/{name}", tag = "learning", params(("name" = String, Path)), responses((status = OK, description = "Its lessons, and where each came from.", body = NamedMemory)))]
async fn get_memory(State(engine): Shared, caller: Caller, Path(name): Path<String>) -> Result<Json<NamedMemory>> {
    caller.require(Scope::Read)?;
    Ok(Json(engine.memory(&name).await?))
}

/// Delete a lesson from a named memory
#[utoipa::path(delete, path = "/memories/{name}/lessons/{id}", tag = "learning", params(("name" = String, Path), ("id" = String, Path)), responses((status = NO_CONTENT, description = "No later episode is told it.")))]
async fn delete_lesson(
    State(engine): Shared,
    caller: Caller,
    Path((name, id)): Path<(String, String)>,
) -> Result<StatusCode> {
    caller.require(Scope::Admin)?;
    engine.forget_lesson(&name, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
