//! Refuses a query parameter that its route does not take, since a misspelt filter would match everything.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use axum::routing::MethodFilter;
use utoipa::openapi::RefOr;
use utoipa::openapi::path::{Operation, Parameter, ParameterIn};
use utoipa_axum::PathItemExt;

use super::extract::bad_query;
use super::problem::Result;
use super::routes::Entry;
use crate::domain::{input, text};

/// The names that the OpenAPI entries give, by route. They are looked up when first needed.
pub struct Parameters(HashMap<String, Vec<(Entry, Names)>>);

type Names = OnceLock<Vec<String>>;

impl Parameters {
    pub fn of(entries: Vec<Entry>) -> Parameters {
        let mut routes: HashMap<_, Vec<_>> = HashMap::new();
        entries
            .into_iter()
            .for_each(|entry| routes.entry(entry.path.clone()).or_default().push((entry, OnceLock::new())));
        Parameters(routes)
    }

    /// `None` for a method that the route does not take, which has an answer of its own.
    fn taken_by(&self, request: &Request) -> Option<&[String]> {
        let route = request.extensions().get::<MatchedPath>()?.as_str();
        let method = if request.method() == Method::HEAD { Method::GET } else { request.method().clone() };
        let method = MethodFilter::try_from(method).ok()?;
        let takes = |entry: &Entry| entry.methods.iter().any(|known| known.to_method_filter() == method);
        let (entry, names) = self.0.get(route)?.iter().find(|(entry, _)| takes(entry))?;
        Some(names.get_or_init(|| query_names((entry.operation)())))
    }
}

fn query_names(operation: Operation) -> Vec<String> {
    let in_query = |parameter: RefOr<Parameter>| match parameter {
        RefOr::T(Parameter { name, parameter_in: ParameterIn::Query, .. }) => Some(name),
        _ => None,
    };
    operation.parameters.into_iter().flatten().filter_map(in_query).collect()
}

pub async fn refuse_unknown(
    State(parameters): State<Arc<Parameters>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    if let Some(query) = request.uri().query()
        && let Some(known) = parameters.taken_by(&request)
        && let Some((name, _)) =
            url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| !known.iter().any(|known| known == name))
    {
        let name = text::head(&name, 200);
        let advice = match input::nearest(name, known.iter().map(String::as_str)) {
            Some(nearest) => format!("did you mean `{nearest}`? This route takes {}", known.join(", ")),
            None => "this route takes none".into(),
        };
        return Err(bad_query(format!("unknown parameter `{name}`; {advice}")));
    }
    Ok(next.run(request).await)
}
