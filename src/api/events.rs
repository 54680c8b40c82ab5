//! `/runs/{id}/events`: the journal, as pages, JSON Lines or server-sent events.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::auth::Caller;
use super::extract::{Paging, Path, Query, bad_query};
use super::problem::Result;
use super::runs::require_sight;
use super::{Routes, Shared};
use crate::domain::time::Time;
use crate::store::{self, EventRow, Page, Window};

pub const JSON_LINES: &str = "application/x-ndjson";

pub fn routes() -> Routes {
    routes![list_events]
}

/// One entry of a run's journal.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Event)]
pub struct EventView {
    /// From 1, with no gaps.
    pub seq: u64,
    /// Such as `loop_begin`, `loop_step`, `loop_gate` or `loop_end`. More may be added.
    pub kind: String,
    pub at: Time,
    /// How many steps came before it.
    pub iteration: u64,
    #[schema(value_type = Object)]
    pub payload: Box<RawValue>,
}

impl TryFrom<EventRow> for EventView {
    type Error = store::Error;

    fn try_from(EventRow { seq, at, iteration, kind, payload }: EventRow) -> store::Result<Self> {
        Ok(EventView { seq, kind: kind.into(), at, iteration, payload: RawValue::from_string(payload)? })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Following {
    /// Keep JSON Lines open until the run has ended, as server-sent events always are.
    #[serde(default)]
    follow: bool,
}

/// Read a run's journal
///
/// `Accept` chooses a page, JSON Lines or server-sent events. A stream closes once the run has ended, with `loop_end` last.
#[utoipa::path(
    get, path = "/runs/{id}/events", tag = "steps",
    params(("id" = String, Path), Paging, Following, ("Last-Event-ID" = Option<u64>, Header, nullable = false, description = "Go on after this `seq`.")),
    responses((status = OK, description = "The events.", content((Page<EventView> = "application/json"), (String = "application/x-ndjson"), (String = "text/event-stream"))))
)]
async fn list_events(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    window: Window,
    Query(following): Query<Following>,
    headers: HeaderMap,
) -> Result<Response> {
    require_sight(&engine, &caller, &id).await?;
    let key = engine.run_key(&id).await?;
    let after = match headers.get("last-event-id") {
        Some(last) => last
            .to_str()
            .ok()
            .and_then(|last| last.parse().ok())
            .ok_or_else(|| bad_query("Last-Event-ID: must be an event's seq"))?,
        None => window.after.unwrap_or(0).max(0).unsigned_abs(),
    };
    let accepts = |kinds: &[&str]| {
        headers
            .get(header::ACCEPT)
            .and_then(|accept| accept.to_str().ok())
            .is_some_and(|accept| kinds.iter().any(|kind| accept.contains(kind)))
    };

    if accepts(&["text/event-stream"]) {
        let events = engine
            .journal(key, after, true)
            .await?
            .map_ok(|batch| futures_util::stream::iter(batch.into_iter().map(server_sent)))
            .try_flatten();
        Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
    } else if accepts(&["ndjson", "jsonl", "json-lines"]) {
        let lines = engine.journal(key, after, following.follow).await?.and_then(async |batch| json_lines(batch));
        Ok(([(header::CONTENT_TYPE, JSON_LINES)], axum::body::Body::from_stream(lines)).into_response())
    } else {
        let rows = engine.store.read().await?.events(key, after, window.limit + 1).await?;
        let found = rows
            .into_iter()
            .map(|row| Ok((row.seq.cast_signed(), EventView::try_from(row)?)))
            .collect::<Result<_>>()?;
        Ok(Json(Page::of(found, window.limit)).into_response())
    }
}

fn server_sent(row: EventRow) -> store::Result<sse::Event> {
    let event = EventView::try_from(row)?;
    Ok(sse::Event::default().id(event.seq.to_string()).event(&event.kind).data(serde_json::to_string(&event)?))
}

fn json_lines(batch: Vec<EventRow>) -> store::Result<Vec<u8>> {
    let mut lines = Vec::new();
    for row in batch {
        serde_json::to_writer(&mut lines, &EventView::try_from(row)?)?;
        lines.push(b'\n');
    }
    Ok(lines)
}
