//! Exit codes, and how errors are reported.

use std::process::ExitCode;

use super::document::Annotated;
use super::term::{self, BAD, paint};
use crate::api::problem::Problem;
use crate::domain::input::Invalid;

pub const FAILED: u8 = 1;
/// The run waits for a person.
pub const PAUSED: u8 = 5;
pub const USAGE: u8 = 64;
pub const INTERRUPTED: u8 = 130;

/// The command was given something that it cannot use.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// An error that exits with [`USAGE`].
pub fn usage(message: impl Into<String>) -> anyhow::Error {
    Usage(message.into()).into()
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    if let Some(Annotated(drawing)) = error.downcast_ref() {
        term::err(drawing.clone());
        return USAGE.into();
    }
    term::err(paint(BAD.bold(), "error: ") + format!("{error:#}"));
    let refused = error.downcast_ref::<Problem>().is_some_and(|problem| matches!(problem.status, 400 | 413 | 422));
    if refused || error.is::<Usage>() || error.is::<Invalid>() { USAGE } else { FAILED }.into()
}
