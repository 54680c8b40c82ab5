//! Times, amounts and values as the page words them.

use serde_json::Value;

use crate::domain::checks::TestCounts;
use crate::domain::text;
use crate::domain::time::Time;
use crate::domain::wording::{count, dollars};
use crate::engine::now;

/// How much of a detail, an observation or a payload is shown in place.
const SHOWN_BYTES: usize = 8 << 10;

pub trait Relative {
    /// Such as "3 min ago" or "in 2 h".
    fn relative(&self) -> String;
}

impl Relative for Time {
    fn relative(&self) -> String {
        let ahead = (self.0 - now().0) / 1000;
        let span = match ahead.abs() {
            0..60 if ahead <= 0 => return "just now".into(),
            seconds @ 0..60 => format!("{seconds} s"),
            seconds @ 60..3600 => format!("{} min", seconds / 60),
            seconds @ 3600..172_800 => format!("{} h", seconds / 3600),
            seconds => format!("{} days", seconds / 86_400),
        };
        if ahead > 0 { format!("in {span}") } else { format!("{span} ago") }
    }
}

/// An unknown cost is never shown as nothing.
pub fn cost(tokens: u64, cost_usd: Option<f64>) -> String {
    cost_usd.map_or_else(|| if tokens > 0 { "unknown" } else { "–" }.into(), dollars)
}

pub fn tests(counts: TestCounts) -> String {
    format!("{} of {}", counts.passed, count(counts.ran(), "test"))
}

pub fn capitalized(words: &str) -> String {
    let mut rest = words.chars();
    rest.next().into_iter().flat_map(char::to_uppercase).chain(rest).collect()
}

/// A hook's text, bounded, with no character left that could disguise it.
pub fn excerpt(said: &str) -> String {
    text::visible(&text::clip(said.trim_end(), SHOWN_BYTES))
}

pub fn value_excerpt(value: &Value) -> String {
    excerpt(&text::laid_out(value))
}
