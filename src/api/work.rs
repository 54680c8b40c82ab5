//! `/work`: workers claim the calls of `worker` hooks, and answer them.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::auth::Caller;
use super::extract::{Body, Path, Query, Wait, patience};
use super::problem::{Problem, Result};
use super::wakes::claim_of;
use super::{Routes, Shared};
use crate::domain::call::Reply;
use crate::domain::job::{JobAnswer, JobBrief, JobFailure};
use crate::domain::time::{Period, Time};
use crate::domain::token::Scope;
use crate::engine::{Engine, now};
use crate::store::retrying;

pub fn routes() -> Routes {
    routes![claim_job, renew_job, reply_to_job, fail_job]
}

fn claim_lost() -> Problem {
    let detail = "this claim no longer holds: its lease lapsed, it was answered, or the call was withdrawn";
    Problem::new(StatusCode::CONFLICT, "claim_lost", detail)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JobClaim {
    /// The name in the hook.
    pub worker: String,
    /// Who claims, for the record. Default: the token's name.
    pub owner: Option<String>,
    /// How long to hold the request while there is no job. At most 60 s of it are used.
    pub wait: Option<Period>,
    /// How long the claim holds without a heartbeat. Default: 30 s.
    pub lease: Option<Period>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Job {
    /// Names this claim in heartbeats and in the reply.
    pub receipt: String,
    /// 1, unless earlier workers let it go.
    pub attempt: u64,
    /// In seconds.
    #[schema(value_type = f64)]
    pub lease: Period,
    #[serde(flatten)]
    pub brief: JobBrief,
}

/// Claim the oldest call that waits for a worker
#[utoipa::path(post, path = "/work/claim", tag = "work", params(Wait), request_body = JobClaim, responses((status = OK, description = "The job.", body = Job), (status = NO_CONTENT, description = "There is none.")))]
async fn claim_job(
    State(engine): Shared,
    caller: Caller,
    Query(wait): Query<Wait>,
    Body(asked): Body<JobClaim>,
) -> Result<Response> {
    caller.require(Scope::Work)?;
    let claim = claim_of(("worker", &asked.worker), asked.owner.as_deref().unwrap_or(&caller.name), 1, asked.lease)?;
    Ok(match engine.claim_job(claim, patience(asked.wait).max(wait.patience())).await? {
        Some((receipt, attempt, brief)) => {
            Json(Job { receipt, attempt, lease: Period(brief.lease(claim.lease)), brief }).into_response()
        }
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

#[derive(Serialize, ToSchema)]
struct Renewed {
    lease_until: Time,
}

/// Start a claim's lease afresh
///
/// On 409, stop working on it.
#[utoipa::path(post, path = "/work/{receipt}/heartbeat", tag = "work", params(("receipt" = String, Path)), responses((status = OK, description = "The claim holds.", body = Renewed)))]
async fn renew_job(State(engine): Shared, caller: Caller, Path(receipt): Path<String>) -> Result<Json<Renewed>> {
    caller.require(Scope::Work)?;
    let renewing = retrying(|| async {
        let mut tx = engine.store.begin().await?;
        let lease_until = tx.renew_job(&receipt, now()).await?;
        tx.commit().await.map(|()| lease_until)
    });
    Ok(Json(Renewed { lease_until: renewing.await?.ok_or_else(claim_lost)? }))
}

#[derive(Serialize, ToSchema)]
struct Accepted {
    accepted_at: Time,
}

async fn answer(engine: &Engine, receipt: &str, answer: JobAnswer) -> Result<Json<Accepted>> {
    let answering = retrying(|| async {
        let (mut tx, now) = (engine.store.begin().await?, now());
        let holds = tx.answer_job(receipt, &answer, now).await?;
        tx.commit().await.map(|()| holds.then_some(now))
    });
    Ok(Json(Accepted { accepted_at: answering.await?.ok_or_else(claim_lost)? }))
}

/// Reply to a claimed call
///
/// The body is the hook's reply. A malformed one gets 422 and leaves the claim as it was; a late one gets 409.
#[utoipa::path(post, path = "/work/{receipt}/reply", tag = "work", params(("receipt" = String, Path)), request_body = std::collections::HashMap<String, Value>, responses((status = OK, description = "It is stored.", body = Accepted)))]
async fn reply_to_job(
    State(engine): Shared,
    caller: Caller,
    Path(receipt): Path<String>,
    Body(reply): Body<Value>,
) -> Result<Json<Accepted>> {
    caller.require(Scope::Work)?;
    let phase = engine.store.read().await?.job_phase(&receipt).await?.ok_or_else(claim_lost)?;
    Reply::from_value(&reply)?.check_complete(phase)?;
    answer(&engine, &receipt, JobAnswer::Reply(reply)).await
}

/// Report that a claimed call has no reply
///
/// An act is then a failed step, and any other phase fails the run, which can be resumed.
#[utoipa::path(post, path = "/work/{receipt}/fail", tag = "work", params(("receipt" = String, Path)), request_body = JobFailure, responses((status = OK, description = "It is stored.", body = Accepted)))]
async fn fail_job(
    State(engine): Shared,
    caller: Caller,
    Path(receipt): Path<String>,
    Body(failure): Body<JobFailure>,
) -> Result<Json<Accepted>> {
    caller.require(Scope::Work)?;
    answer(&engine, &receipt, JobAnswer::Failure(failure)).await
}
