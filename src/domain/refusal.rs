//! Why a request was not carried out.

use super::input::Invalid;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// It does not fit the present state. `code` is stable, for clients to match on.
    #[error("{message}")]
    Conflict { code: &'static str, message: String },
}

impl Refusal {
    pub fn conflict(code: &'static str, message: impl Into<String>) -> Self {
        Refusal::Conflict { code, message: message.into() }
    }
}
