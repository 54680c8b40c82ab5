//! `/wakes`: messages to recipients, by pull.

use std::collections::HashSet;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::auth::Caller;
use super::extract::{Body, Paging, Path, Query, Wait, patience};
use super::problem::Result;
use super::{Routes, Shared};
use crate::domain::input::{Invalid, check_name, require};
use crate::domain::time::Period;
use crate::domain::token::Scope;
use crate::domain::wake::{GENERATED_PREFIX, NewWake, Wake, WakeStatus};
use crate::engine::now;
use crate::store::{Claim, Page, Window, retrying};

const MAX_AT_ONCE: usize = 1000;

pub fn routes() -> Routes {
    routes![list_wakes, send_wake, claim_wakes, confirm_wakes, get_wake]
}

pub fn require_reader(caller: &Caller) -> Result<()> {
    if caller.may(Scope::Read) { Ok(()) } else { caller.require(Scope::Wakes) }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WakeFilter {
    recipient: Option<String>,
    /// Default: `undelivered` and `claimed`.
    #[param(inline)]
    status: Option<WakeStatus>,
}

/// List the wakes still to be delivered, oldest first
///
/// It claims nothing. With `wait`, an empty page is held until there is a wake.
#[utoipa::path(get, path = "/wakes", tag = "wakes", params(WakeFilter, Paging, Wait), responses((status = OK, description = "A page of wakes.", body = Page<Wake>)))]
async fn list_wakes(
    State(engine): Shared,
    caller: Caller,
    Query(filter): Query<WakeFilter>,
    Query(wait): Query<Wait>,
    window: Window,
) -> Result<Json<Page<Wake>>> {
    require_reader(&caller)?;
    Ok(Json(engine.list_wakes(filter.recipient.as_deref(), filter.status, window, wait.patience()).await?))
}

/// Get a wake, with the attempts to push it
#[utoipa::path(get, path = "/wakes/{id}", tag = "wakes", params(("id" = String, Path)), responses((status = OK, description = "The wake.", body = Wake)))]
async fn get_wake(State(engine): Shared, caller: Caller, Path(id): Path<String>) -> Result<Json<Wake>> {
    require_reader(&caller)?;
    Ok(Json(engine.wake(&id).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct OwnWake {
    /// Generated if absent. It cannot start with `lg_`.
    id: Option<String>,
    /// Default: `message`.
    kind: Option<String>,
    /// Default: `default`.
    recipient: Option<String>,
    run_id: Option<String>,
    #[serde(default)]
    payload: Value,
}

impl TryFrom<OwnWake> for NewWake {
    type Error = Invalid;

    fn try_from(own: OwnWake) -> Result<NewWake, Invalid> {
        let wake = NewWake {
            id: own.id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string()),
            kind: own.kind.unwrap_or_else(|| "message".into()),
            recipient: own.recipient.unwrap_or_else(default_recipient),
            run_id: own.run_id,
            subject: None,
            payload: own.payload,
            created_at: now(),
        };
        // It goes into the `webhook-id` header.
        let fits = (1..=256).contains(&wake.id.len()) && wake.id.bytes().all(|byte| byte.is_ascii_graphic());
        require(fits, "id", "must be 1 to 256 visible ASCII characters")?;
        require(!wake.id.starts_with(GENERATED_PREFIX), "id", "cannot start with `lg_`, as loopgate's own wakes do")?;
        check_name("kind", &wake.kind)?;
        check_name("recipient", &wake.recipient)?;
        wake.run_id.as_deref().map_or(Ok(()), |id| check_name("run_id", id))?;
        Ok(wake)
    }
}

fn default_recipient() -> String {
    "default".into()
}

/// Send a wake of your own
///
/// A known `id` changes nothing.
#[utoipa::path(post, path = "/wakes", tag = "wakes", request_body = OwnWake, responses((status = CREATED, description = "The new wake.", body = Wake), (status = OK, description = "The wake that has this id.", body = Wake)))]
async fn send_wake(
    State(engine): Shared,
    caller: Caller,
    Body(own): Body<OwnWake>,
) -> Result<(StatusCode, Json<Wake>)> {
    caller.require(Scope::Wakes)?;
    let wake = NewWake::try_from(own)?;
    let adding = retrying(|| async {
        let mut tx = engine.store.begin().await?;
        let added = tx.add_wakes([&wake]).await?;
        tx.commit().await.map(|()| added)
    });
    let is_new = adding.await? > 0;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(engine.wake(&wake.id).await?)))
}

/// A claim from a request's fields. `field` is the one that holds `name`.
pub(super) fn claim_of<'a>(
    (field, name): (&str, &'a str),
    owner: &'a str,
    limit: usize,
    lease: Option<Period>,
) -> Result<Claim<'a>, Invalid> {
    let lease = lease.unwrap_or(Period::seconds(30)).0;
    check_name(field, name)?;
    require(owner.len() <= 256, "owner", "holds at most 256 bytes")?;
    require((1..=MAX_AT_ONCE).contains(&limit), "limit", "must be between 1 and 1000")?;
    let lasts = Duration::from_millis(1)..=Duration::from_hours(24);
    require(lasts.contains(&lease), "lease", "must be longer than 0, and at most a day")?;
    Ok(Claim { name, owner, limit, lease })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct WakeClaim {
    /// Default: `default`.
    #[serde(default = "default_recipient")]
    recipient: String,
    /// Who claims, for the record. Default: the token's name.
    owner: Option<String>,
    /// Default: 100.
    #[schema(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    /// How long there is to confirm. Default: 30 s.
    lease: Option<Period>,
    /// How long to hold the request while there is nothing. At most 60 s of it are used.
    wait: Option<Period>,
    /// Deliver at once. A wake is then lost if this answer is.
    #[serde(default)]
    confirm: bool,
}

#[derive(Serialize, ToSchema)]
struct ClaimedWakes {
    items: Vec<Wake>,
    /// The seconds that the recipient's role should leave between polls.
    poll_after: u32,
}

/// Claim a recipient's oldest wakes
///
/// Each comes with a `receipt`. One that is not confirmed within the lease is offered again.
#[utoipa::path(post, path = "/wakes/claim", tag = "wakes", params(Wait), request_body = WakeClaim, responses((status = OK, description = "The wakes claimed, if any.", body = ClaimedWakes)))]
async fn claim_wakes(
    State(engine): Shared,
    caller: Caller,
    Query(wait): Query<Wait>,
    Body(asked): Body<WakeClaim>,
) -> Result<Json<ClaimedWakes>> {
    caller.require(Scope::Wakes)?;
    let owner = asked.owner.as_deref().unwrap_or(&caller.name);
    let claim = claim_of(("recipient", &asked.recipient), owner, asked.limit.unwrap_or(100), asked.lease)?;
    let poll_after = engine.store.read().await?.recipient(claim.name).await?.unwrap_or_default().poll_after();
    let items = engine.claim_wakes(claim, asked.confirm, patience(asked.wait).max(wait.patience())).await?;
    Ok(Json(ClaimedWakes { items, poll_after }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Receipts {
    receipts: Vec<String>,
}

#[derive(Default, Serialize, ToSchema)]
struct Confirmation {
    /// The ids of the wakes that are delivered.
    confirmed: Vec<String>,
    /// The receipts that came too late, or whose wakes were withdrawn.
    refused: Vec<String>,
}

/// Confirm that claimed wakes were handled
///
/// Confirming again gives the same answer.
#[utoipa::path(post, path = "/wakes/confirm", tag = "wakes", request_body = Receipts, responses((status = OK, description = "What became of each receipt.", body = Confirmation)))]
async fn confirm_wakes(
    State(engine): Shared,
    caller: Caller,
    Body(given): Body<Receipts>,
) -> Result<Json<Confirmation>> {
    caller.require(Scope::Wakes)?;
    require(given.receipts.len() <= MAX_AT_ONCE, "receipts", "holds at most 1,000")?;
    let mut seen = HashSet::new();
    let receipts: Vec<&str> =
        given.receipts.iter().map(String::as_str).filter(|receipt| seen.insert(*receipt)).collect();
    let confirming = retrying(|| async {
        let mut tx = engine.store.begin().await?;
        let delivered = tx.confirm_wakes(&receipts, now()).await?;
        tx.commit().await.map(|()| delivered)
    });
    let mut delivered = confirming.await?;
    let mut confirmation = Confirmation::default();
    for receipt in receipts {
        match delivered.remove(receipt) {
            Some(id) => confirmation.confirmed.push(id),
            None => confirmation.refused.push(receipt.into()),
        }
    }
    Ok(Json(confirmation))
}
