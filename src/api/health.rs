//! Whether the server can do its work, and how much it has done.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use serde::Serialize;
use utoipa::ToSchema;

use super::auth::Caller;
use super::problem::Result;
use super::{Routes, Shared};
use crate::domain::token::Scope;
use crate::telemetry::metrics::{CONTENT_TYPE, METRICS};

pub fn routes() -> Routes {
    routes![check_health]
}

pub fn guarded_routes() -> Routes {
    routes![get_metrics]
}

#[derive(Serialize, ToSchema)]
struct Health {
    status: &'static str,
    version: &'static str,
}

/// Check the server and its store
#[utoipa::path(get, path = "/healthz", tag = "server", security(()), responses((status = OK, description = "It is healthy.", body = Health)))]
async fn check_health(State(engine): Shared) -> Result<Json<Health>> {
    engine.check_health().await?;
    Ok(Json(Health { status: "ok", version: env!("CARGO_PKG_VERSION") }))
}

/// Read Prometheus metrics
#[utoipa::path(get, path = "/metrics", tag = "server", responses((status = OK, description = "Prometheus's text format.", body = String, content_type = "text/plain")))]
async fn get_metrics(State(engine): Shared, caller: Caller) -> Result<impl IntoResponse> {
    caller.require(Scope::Read)?;
    // They are needed most when the store is down.
    let counting = tokio::time::timeout(Duration::from_secs(2), async { engine.store.read().await?.census().await });
    let census = counting.await.ok().and_then(Result::ok);
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], METRICS.render(engine.active_runs(), census)))
}
