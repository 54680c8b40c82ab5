//! Reading bodies, paths and queries, with problems for errors.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::{IntoParams, ToSchema};

use super::problem::{Problem, Result};
use crate::domain::input::{Format, MAX_BYTES};
use crate::domain::time::Period;
use crate::store::Window;

/// A body: TOML if its type says so, and otherwise JSON whatever its type, so that `curl -d` works.
/// No body at all reads as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let is_toml = kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with("application/toml"));
        let text = &read_text(request).await?;
        let read = match (is_toml, text.trim()) {
            (true, _) => Format::Toml.read(text),
            (false, "") => Format::Json.read("{}"),
            (false, _) => Format::Json.read(text),
        };
        read.map(Body).map_err(|mut invalid| {
            if invalid.syntax_at.is_some() {
                invalid.message.push_str(advice(text, is_toml));
            }
            invalid.into()
        })
    }
}

/// For the two usual ways in which a good TOML file is sent wrongly.
fn advice(text: &str, is_toml: bool) -> &'static str {
    if is_toml && !text.contains('\n') {
        "; `curl -d @FILE` drops line breaks, so use `--data-binary @FILE`"
    } else if !is_toml && text.contains('=') && !text.trim_start_matches('\u{feff}').trim_start().starts_with('{') {
        "; for TOML, send `Content-Type: application/toml`"
    } else {
        ""
    }
}

/// A client that is still sending when the connection closes sees a broken pipe instead of the answer.
async fn discard(request: Request) {
    const MOST: usize = 16 * MAX_BYTES;
    const SILENCE: Duration = Duration::from_millis(500);

    // With `Expect` it sends nothing until it is asked to.
    if !request.headers().contains_key(header::EXPECT) {
        let mut body = http_body_util::Limited::new(request.into_body(), MOST);
        while let Ok(Some(Ok(_))) = tokio::time::timeout(SILENCE, body.frame()).await {}
    }
}

/// A request's body, within the limit on its size.
pub async fn read_text(request: Request) -> Result<String> {
    let too_large = || {
        let detail = "a request holds at most 4 MiB; pass large data by reference";
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail)
    };
    let length = request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if length.is_some_and(|length: u64| length > MAX_BYTES as u64) {
        discard(request).await;
        return Err(too_large());
    }
    let malformed = |why: String| Problem::new(StatusCode::BAD_REQUEST, "malformed_body", why);
    let bytes =
        axum::body::to_bytes(request.into_body(), MAX_BYTES).await.map_err(|error| match error.into_inner() {
            error if error.is::<http_body_util::LengthLimitError>() => too_large(),
            error => malformed(format!("the body could not be read: {error}")),
        })?;
    String::from_utf8(bytes.into()).map_err(|error| malformed(format!("the body is not UTF-8: {error}")))
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Path(path.0))
            .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, "invalid_path", error.body_text()))
    }
}

/// Part of the query string. Parameters that `T` does not name are left to other extractors.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Query(query.0)).map_err(|error| bad_query(error.body_text()))
    }
}

pub fn bad_query(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "invalid_query", detail)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    #[param(pattern = "^[0-9]{1,18}$")]
    after: Option<String>,
    /// How many items at most. Default: 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

impl<S: Sync> FromRequestParts<S> for Window {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Query(Paging { after, limit }) = Query::from_request_parts(parts, state).await?;
        let after = after
            .map(|after| after.parse())
            .transpose()
            .map_err(|_| bad_query("after: must be the `next` of an earlier page"))?;
        match limit.unwrap_or(100) {
            limit @ 1..=1000 => Ok(Window { after, limit }),
            _ => Err(bad_query("limit: must be between 1 and 1000")),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wait {
    /// How long to hold the request, such as `30s`. At most 60 s of it are used.
    #[param(value_type = Option<String>, example = "30s")]
    wait: Option<Period>,
}

impl Wait {
    pub fn patience(&self) -> Duration {
        patience(self.wait)
    }
}

/// How long a request that asked for `wait` is held.
pub fn patience(wait: Option<Period>) -> Duration {
    wait.unwrap_or_default().0.min(Duration::from_secs(60))
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ListFormat {
    Json,
    Csv,
}

/// The query's `format` wins over `Accept`.
pub fn wants_csv(format: Option<ListFormat>, headers: &HeaderMap) -> bool {
    let accepts_csv = headers.get(header::ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/csv"));
    format.map_or(accepts_csv, |format| format == ListFormat::Csv)
}
