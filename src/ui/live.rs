//! The stream that tells an open view when to look again.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use axum::routing::get;
use futures_util::{StreamExt, stream};
use serde::Deserialize;

use super::{Routes, Shared};
use crate::api::auth::Caller;
use crate::api::extract::Query;
use crate::api::problem::Result;
use crate::api::runs::require_sight;
use crate::domain::token::Scope;
use crate::store::Topic;

/// However busy the server is, a view is rendered no more often than this.
const LEAST_GAP: Duration = Duration::from_millis(400);
/// Clocks and counters move with no notice.
const LONGEST_GAP: Duration = Duration::from_secs(5);

pub fn routes() -> Routes {
    Routes::new().route("/ui/live", get(follow))
}

#[derive(Deserialize)]
struct Subject {
    run: Option<String>,
}

async fn follow(State(engine): Shared, caller: Caller, Query(subject): Query<Subject>) -> Result<impl IntoResponse> {
    let run = match &subject.run {
        Some(id) => {
            require_sight(&engine, &caller, id).await?;
            Some(engine.store.watch_run(engine.run_key(id).await?).await?)
        }
        None => caller.require(Scope::Read).map(|()| None)?,
    };
    let watches = (engine.store.hub().watch(Topic::Runs), run);
    let changes = stream::unfold(watches, async |(mut all, mut run)| {
        tokio::time::sleep(LEAST_GAP).await;
        tokio::select! {
            () = all.changed() => {}
            Some(()) = async { run.as_mut()?.changed().await; Some(()) } => {}
            () = tokio::time::sleep(LONGEST_GAP) => {}
        }
        Some(((), (all, run)))
    });
    // The first event covers what happened before the stream opened.
    let events = stream::iter([()]).chain(changes).map(|()| Ok::<_, Infallible>(Event::default().data("changed")));
    Ok(([("x-accel-buffering", "no")], Sse::new(events.take_until(engine.stopping.clone().cancelled_owned()))))
}
