//! How runs, steps and amounts are put into words.

use serde_json::Value;

use super::term::{ACCENT, BAD, DIM, GOOD, Text, WARN, paint};
use crate::domain::checks::{TestCounts, headline};
use crate::domain::run::Status;
use crate::domain::step::Step;
use crate::domain::text::{of_value, one_line};
use crate::domain::time::Time;
pub use crate::domain::wording::{count, dollars, number, spending};
use crate::engine::now;

pub fn status(status: Status) -> Text {
    let style = match status {
        Status::Succeeded => GOOD,
        Status::Failed | Status::Stopped => BAD,
        Status::Paused => WARN,
        Status::Queued | Status::Running | Status::Waiting => ACCENT,
        Status::Cancelled => DIM,
    };
    paint(style.bold(), status.as_str())
}

pub fn ago(time: Time) -> String {
    format!("{:#} ago", indicatif::HumanDuration(now().since(time)))
}

/// A time on the user's own clock.
pub fn local_time(time: Time) -> String {
    time.timestamp().to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}

/// A label and its value, which may have several lines.
pub fn field(label: &str, value: impl AsRef<str>) -> Text {
    paint(DIM, format!("  {label:<12} ")) + value.as_ref().trim_end().replace('\n', &format!("\n{:15}", ""))
}

/// What a check found, after a mark that says whether it passed.
pub fn verdict(name: &str, passed: bool, tests: Option<TestCounts>, detail: Option<&str>) -> Text {
    let tests = tests.map(|tests| format!(" ({} of {})", tests.passed, count(tests.ran(), "test"))).unwrap_or_default();
    let cause =
        detail.map(headline).filter(|cause| !cause.is_empty()).map(|cause| format!(": {}", one_line(cause, 160)));
    if passed {
        paint(GOOD.bold(), format!("✓ {name}")) + format!("  passed{tests}")
    } else {
        paint(BAD.bold(), format!("✗ {name}")) + format!("  not passed{tests}{}", cause.unwrap_or_default())
    }
}

pub fn step(step: &Step) -> Text {
    let name = format!("iteration {}", step.iteration);
    let outcome = if step.act_skipped && step.unbacked {
        paint(DIM.bold(), format!("- {name}"))
            + format!("  nothing ran: {}", one_line(&of_value(&step.observation), 160))
    } else if step.vetoed {
        paint(BAD.bold(), format!("✗ {name}  ")) + one_line(step.detail.as_deref().unwrap_or_default(), 300)
    } else {
        verdict(&name, step.goal_met, step.tests, step.detail.as_deref())
    };
    let outcome = step.trial.iter().fold(outcome, |line, trial| line + "; " + super::learning::trial(trial));
    let facts = [
        step.failed.then(|| act_failure(&step.observation)),
        step.score.filter(|_| step.trial.is_none()).map(|score| format!("score {score}")),
        step.files.as_ref().map(|files| format!("{} changed", count(files.changed as u64, "file"))),
        Some(step.duration.to_string()),
        spending(step.tokens, step.cost_usd),
    ];
    outcome + paint(DIM, format!("  [{}]", facts.into_iter().flatten().collect::<Vec<_>>().join(", ")))
}

fn act_failure(observation: &Value) -> String {
    match (observation["error"].as_str(), observation["exit_code"].as_i64()) {
        (Some(error), _) => format!("act failed: {}", one_line(error, 160)),
        (None, Some(code)) => format!("act exited {code}"),
        (None, None) => "act failed".into(),
    }
}

/// A line of a unified diff, in its usual colour.
pub fn diff_line(line: &str) -> Text {
    match line.bytes().next() {
        Some(b'+') if !line.starts_with("+++ ") => paint(GOOD, line),
        Some(b'-') if !line.starts_with("--- ") => paint(BAD, line),
        Some(b'@') => paint(ACCENT, line),
        Some(b' ') => line.into(),
        _ => paint(DIM, line),
    }
}
