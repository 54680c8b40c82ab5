//! The web page. Views are rendered here from `web/templates`, and call the engine under the API's scopes.

/// Declares a view and its template.
macro_rules! view {
    ($path:literal, $item:item) => {
        #[derive(askama::Template)]
        #[template(path = $path, config = "web/askama.toml")]
        $item
    };
}

mod assets;
mod charts;
mod decisions;
mod diff;
mod episodes;
mod frame;
mod inbox;
mod live;
mod queues;
mod run;
mod runs;
mod sign_in;
mod start;
mod steer;
mod timeline;
mod wakes;
mod wording;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::Redirect;
use axum::routing::get;
use axum::{Extension, Router, middleware};

use crate::api::auth::{self, Access};
use crate::api::problem::Problem;
use crate::engine::Engine;

type Routes = Router<Arc<Engine>>;
type Shared = axum::extract::State<Arc<Engine>>;

/// The page and the API behind it.
pub fn served(engine: Arc<Engine>, access: Arc<Access>) -> Router {
    let missing = async || Problem::new(StatusCode::NOT_FOUND, "no_such_route", "there is no such page");
    let guarded = Routes::new()
        .merge(inbox::routes())
        .merge(decisions::routes())
        .merge(runs::routes())
        .merge(run::routes())
        .merge(steer::routes())
        .merge(diff::routes())
        .merge(queues::routes())
        .merge(wakes::routes())
        .merge(start::routes())
        .merge(live::routes())
        .merge(sign_in::signed_in_routes())
        .route("/ui/", get(async || Redirect::to("/")))
        .route("/ui/{*rest}", get(missing))
        .route_layer(middleware::from_fn_with_state((access.clone(), engine.clone()), auth::authenticate));
    let page = guarded
        .merge(sign_in::routes().route_layer(Extension(access.clone())))
        .merge(assets::routes())
        .route_layer(middleware::from_fn(frame::dress));
    crate::api::served(engine, access, page)
}
