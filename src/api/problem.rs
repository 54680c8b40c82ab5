//! Errors as RFC 9457 problems.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::input::Invalid;
use crate::domain::refusal::Refusal;
use crate::{engine, store};

pub const CONTENT_TYPE: &str = "application/problem+json";

pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// An error, as RFC 9457 describes it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    /// `urn:loopgate:` and the code.
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    pub kind: Box<str>,
    #[schema(value_type = String)]
    pub title: Box<str>,
    pub status: u16,
    /// Stable, for programs to match on.
    pub code: String,
    /// The cause and the fix, for people.
    pub detail: String,
    /// A JSON Pointer to the field at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pointer: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &str, detail: impl Into<String>) -> Problem {
        Problem {
            kind: format!("urn:loopgate:{code}").into(),
            title: status.canonical_reason().unwrap_or_default().into(),
            status: status.as_u16(),
            code: code.into(),
            detail: detail.into(),
            pointer: None,
        }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Problem {
        if invalid.syntax_at.is_some() {
            return Problem::new(StatusCode::BAD_REQUEST, "malformed_body", invalid.message);
        }
        Problem {
            pointer: Some(invalid.pointer()),
            ..Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_field", invalid.to_string())
        }
    }
}

impl From<store::Error> for Problem {
    fn from(error: store::Error) -> Problem {
        match error {
            store::Error::Conflict => {
                Problem::new(StatusCode::CONFLICT, "changed_meanwhile", format!("{error}; try again"))
            }
            error if error.is_closed() => {
                Problem::new(StatusCode::SERVICE_UNAVAILABLE, "shutting_down", "the server is shutting down; try again")
            }
            store::Error::Database(_) | store::Error::Undone(_) => {
                Problem::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", error.to_string())
            }
            store::Error::Unreadable(_) => {
                Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error.to_string())
            }
        }
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Problem {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", format!("{error:#}"))
    }
}

impl From<engine::Error> for Problem {
    fn from(error: engine::Error) -> Problem {
        match error {
            engine::Error::NotFound(_) => Problem::new(StatusCode::NOT_FOUND, "not_found", error.to_string()),
            engine::Error::Refused(Refusal::Invalid(invalid)) => invalid.into(),
            engine::Error::Refused(Refusal::Conflict { code, message }) => {
                Problem::new(StatusCode::CONFLICT, code, message)
            }
            engine::Error::Store(error) => error.into(),
            engine::Error::Other(error) => error.into(),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        if status.is_server_error() {
            tracing::error!("{}", self.detail);
        }
        let mut response = (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], Json(self)).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
