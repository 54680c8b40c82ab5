//! Whether the server can do its work.

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::problem::Result;
use super::{Routes, Shared};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(check_health))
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
