//! Exit codes, and how errors are reported.

use std::process::ExitCode;

use super::document::Annotated;
use super::term::{self, BAD, paint};
use crate::api::problem::Problem;
use crate::domain::input::Invalid;
use crate::domain::run::Status;
use crate::engine::RunView;

pub const FAILED: u8 = 1;
/// The run waits for a person.
pub const PAUSED: u8 = 5;
pub const USAGE: u8 = 64;
pub const INTERRUPTED: u8 = 130;

/// The code that says how a run came to rest.
pub fn of_run(run: &RunView) -> u8 {
    match (run.status, run.stop.as_deref().unwrap_or_default()) {
        (Status::Succeeded, _) => 0,
        (Status::Failed, _) => FAILED,
        (Status::Stopped, "timeout") => 3,
        (Status::Stopped, "stalled" | "no_progress" | "score_plateau" | "patience") => 4,
        (Status::Paused, _) | (Status::Stopped, "escalated") => PAUSED,
        (Status::Stopped, "token_budget" | "cost_budget") => 6,
        (Status::Stopped, "act_failures" | "step_tokens") => 7,
        // The limits that count iterations, episodes, lessons or evaluators.
        (Status::Stopped, _) => 2,
        (Status::Cancelled | Status::Queued | Status::Running | Status::Waiting, _) => INTERRUPTED,
    }
}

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
