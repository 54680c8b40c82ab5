//! Registering a handler also registers its OpenAPI entry. Entries are made only for the document, since making them
//! takes longer than all the rest of a start.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::routing::on;
use utoipa::Path;
use utoipa::openapi::path::Operation;
use utoipa::openapi::{HttpMethod, OpenApi};
use utoipa_axum::PathItemExt;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use crate::engine::Engine;

/// The [`Routes`] of handlers that have `#[utoipa::path]`.
macro_rules! routes {
    ($($handler:ident),+ $(,)?) => {
        pastey::paste! {
            Routes::default()$(.with::<[<__path_ $handler>], _>($handler, || utoipa_axum::routes!($handler)))+
        }
    };
}

type Describe = fn() -> UtoipaMethodRouter<Arc<Engine>>;

#[derive(Default)]
pub struct Routes {
    pub router: Router<Arc<Engine>>,
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub path: String,
    pub methods: Vec<HttpMethod>,
    pub operation: fn() -> Operation,
    /// Gives the operation with the schemas that it refers to.
    describe: Describe,
}

impl Routes {
    pub fn with<P: Path, T: 'static>(mut self, handler: impl Handler<T, Arc<Engine>>, describe: Describe) -> Self {
        let entry = Entry { path: P::path(), methods: P::methods(), operation: P::operation, describe };
        for method in &entry.methods {
            self.router = self.router.route(&entry.path, on(method.to_method_filter(), handler.clone()));
        }
        self.entries.push(entry);
        self
    }

    pub fn merge(mut self, other: Routes) -> Self {
        self.entries.extend(other.entries);
        Routes { router: self.router.merge(other.router), ..self }
    }

    /// Adds these routes' entries to `outline`.
    pub fn describe(&self, outline: OpenApi) -> OpenApi {
        let parts = self.entries.iter().map(|entry| (entry.describe)());
        parts.fold(OpenApiRouter::with_openapi(outline), OpenApiRouter::routes).into_openapi()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    #[test]
    fn no_two_schemas_share_a_name() {
        let mut known = HashMap::new();
        for (name, schema) in crate::api::guarded().entries.iter().flat_map(|entry| (entry.describe)().0) {
            assert!(*known.entry(name.clone()).or_insert_with(|| schema.clone()) == schema, "{name}");
        }
    }
}
