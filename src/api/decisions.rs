//! `/decisions`: what waits for a person, and answering it.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;

use super::auth::Caller;
use super::extract::{Body, Paging, Path, Query};
use super::problem::Result;
use super::runs::require_sight;
use super::{Routes, Shared};
use crate::domain::decision::{Answer, Decision, DecisionStatus};
use crate::domain::run::outer_id;
use crate::domain::token::Scope;
use crate::store::{Page, Window};

pub fn routes() -> Routes {
    routes![list_decisions, list_run_decisions, get_decision, answer_decision]
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct DecisionFilter {
    #[param(inline)]
    pub status: Option<DecisionStatus>,
}

/// List the decisions of all runs and queues, oldest first
#[utoipa::path(get, path = "/decisions", tag = "decisions", params(DecisionFilter, Paging), responses((status = OK, description = "A page of decisions.", body = Page<Decision>)))]
async fn list_decisions(
    State(engine): Shared,
    caller: Caller,
    Query(filter): Query<DecisionFilter>,
    window: Window,
) -> Result<Json<Page<Decision>>> {
    caller.require(Scope::Read)?;
    Ok(Json(engine.store.read().await?.decisions(None, filter.status, window).await?))
}

/// List a run's decisions, oldest first
#[utoipa::path(get, path = "/runs/{id}/decisions", tag = "decisions", params(("id" = String, Path), DecisionFilter, Paging), responses((status = OK, description = "A page of decisions.", body = Page<Decision>)))]
async fn list_run_decisions(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    Query(filter): Query<DecisionFilter>,
    window: Window,
) -> Result<Json<Page<Decision>>> {
    require_sight(&engine, &caller, &id).await?;
    engine.run_key(&id).await?;
    Ok(Json(
        engine.store.read().await?.decisions(Some(&format!("runs/{}", outer_id(&id))), filter.status, window).await?,
    ))
}

/// Get a decision
#[utoipa::path(get, path = "/runs/{id}/decisions/{key}", tag = "decisions", params(("id" = String, Path), ("key" = String, Path)), responses((status = OK, description = "The decision.", body = Decision)))]
async fn get_decision(
    State(engine): Shared,
    caller: Caller,
    Path((id, key)): Path<(String, String)>,
) -> Result<Json<Decision>> {
    require_sight(&engine, &caller, &id).await?;
    Ok(Json(engine.decision(&format!("runs/{id}"), &key).await?))
}

/// The decision as answered.
#[derive(serde::Serialize, Deserialize, utoipa::ToSchema)]
pub struct Decided {
    #[serde(flatten)]
    pub decision: Decision,
    /// Set when the run needs a person's shell and nothing may be driving it: the command that will.
    pub resume_command: Option<String>,
}

/// Answer a decision
///
/// The first answer wins. The same answer again gets 200, and any other 409.
#[utoipa::path(post, path = "/runs/{id}/decisions/{key}", tag = "decisions", params(("id" = String, Path), ("key" = String, Path)), request_body = Answer, responses((status = OK, description = "It is answered, and the run has left `paused`.", body = Decided)))]
async fn answer_decision(
    State(engine): Shared,
    caller: Caller,
    Path((id, key)): Path<(String, String)>,
    Body(answer): Body<Answer>,
) -> Result<Json<Decided>> {
    caller.require(Scope::Decide)?;
    let (decision, run) = engine.decide(&id, &key, answer, &caller.name).await?;
    Ok(Json(Decided { decision, resume_command: run.resume_command }))
}
