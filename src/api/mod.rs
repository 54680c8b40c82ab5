//! The REST API.

#[macro_use]
mod routes;

mod admission;
mod audit;
pub mod auth;
mod checkpoints;
pub mod decisions;
pub mod events;
pub mod extract;
mod health;
mod learning;
mod loops;
mod parameters;
pub mod problem;
pub mod queues;
mod recipients;
pub mod runs;
pub mod sessions;
mod steps;
mod tasks;
pub mod tokens;
pub mod wakes;
pub mod work;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Json, Router, middleware};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, ResponseBuilder};
use utoipa_swagger_ui::SwaggerUi;

use self::auth::{Access, Caller};
use self::parameters::Parameters;
use self::problem::Problem;
use self::routes::Routes;
use crate::engine::Engine;

type Shared = axum::extract::State<Arc<Engine>>;

#[derive(OpenApi)]
#[openapi(
    info(title = "loopgate", description = "A durable control plane for agent loops: gather, act, verify, repeat."),
    components(schemas(Problem)),
    security(("token" = []))
)]
struct Outline;

/// The routes that need a caller.
fn guarded() -> Routes {
    runs::routes()
        .merge(steps::routes())
        .merge(health::guarded_routes())
        .merge(checkpoints::routes())
        .merge(events::routes())
        .merge(decisions::routes())
        .merge(queues::routes())
        .merge(tasks::routes())
        .merge(loops::routes())
        .merge(learning::routes())
        .merge(wakes::routes())
        .merge(work::routes())
        .merge(recipients::routes())
        .merge(tokens::routes())
        .merge(sessions::routes())
        .merge(audit::routes())
}

/// The document served at `/openapi.json`.
pub fn document() -> Value {
    let mut document = health::routes().merge(guarded()).describe(Outline::openapi());
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let problem = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let refusal = ResponseBuilder::new()
        .description("A problem, with a stable `code`.")
        .content(problem::CONTENT_TYPE, problem)
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.put, &mut path.post, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), refusal.clone().into());
        }
    }
    let mut document = json!(document);
    fold_annotations(&mut document);
    document
}

/// utoipa writes an inlined field's description or default as a second schema, of type `object`, which
/// no text or number could then satisfy.
fn fold_annotations(node: &mut Value) {
    let annotates = |key: &String| ["type", "description", "default"].contains(&key.as_str());
    if let Some([Value::Object(schema), Value::Object(notes)]) =
        node.get("allOf").and_then(Value::as_array).map(Vec::as_slice)
        && notes.keys().all(annotates)
    {
        let notes = notes.clone().into_iter().filter(|(key, _)| key != "type");
        *node = schema.clone().into_iter().chain(notes).collect();
    }
    match node {
        Value::Object(fields) => fields.values_mut().for_each(fold_annotations),
        Value::Array(items) => items.iter_mut().for_each(fold_annotations),
        _ => {}
    }
}

/// The API for a command in this process, which can already read the data folder.
pub fn in_process(engine: Arc<Engine>, caller: Caller) -> Router {
    with_problems(strict(guarded()).merge(health::routes().router)).layer(Extension(caller)).with_state(engine)
}

/// The API as it is served. `page` has the web page's routes, which do their own signing in.
pub fn served(engine: Arc<Engine>, access: Arc<Access>, page: Router<Arc<Engine>>) -> Router {
    let docs = SwaggerUi::new("/docs").config(utoipa_swagger_ui::Config::from("/openapi.json").validator_url("none"));
    let open = health::routes().router.route("/openapi.json", get(async || Json(document()))).merge(docs).merge(page);
    let guarded = strict(guarded())
        .route_layer(middleware::from_fn_with_state(Arc::default(), admission::admit))
        .route_layer(middleware::from_fn_with_state((access.clone(), engine.clone()), auth::authenticate));
    with_problems(open.merge(guarded))
        .layer(middleware::from_fn_with_state(access, auth::check_host))
        .with_state(engine)
}

/// The routes, refusing any query parameter that they do not document.
fn strict(Routes { router, entries }: Routes) -> Router<Arc<Engine>> {
    router.route_layer(middleware::from_fn_with_state(Arc::new(Parameters::of(entries)), parameters::refuse_unknown))
}

fn with_problems(router: Router<Arc<Engine>>) -> Router<Arc<Engine>> {
    router
        .fallback(async || {
            Problem::new(StatusCode::NOT_FOUND, "no_such_route", "there is no such route; /docs lists them")
        })
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "this route does not take that method")
        })
}
