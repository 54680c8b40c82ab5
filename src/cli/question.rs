//! A decision as the terminal shows it.

use super::Global;
use super::term::{ACCENT, BOLD, DIM, Text, WARN, paint};
use super::wording::{diff_line, field, local_time};
use crate::domain::decision::{Decision, DecisionKind as Kind};
pub use crate::domain::question::{Offer, answer, offers};
use crate::domain::question::{facts, shown, title};
use crate::domain::text::{clip, one_line};

/// All that there is to judge it by. What an approval would run is never cut short.
pub fn describe(decision: &Decision) -> Vec<Text> {
    let mut lines = vec![paint(BOLD, format!("  {}", title(decision.kind)))];
    let styled = |line| if decision.kind == Kind::Tamper { diff_line(line) } else { paint(BOLD, line) };
    lines.extend(shown(decision).split_terminator('\n').map(|line| paint(DIM, "    ┃ ") + styled(line)));
    lines.extend(facts(decision).map(|(name, value)| field(&name, value)));
    lines.extend(decision.expires_at.map(|at| field("expires", local_time(at))));
    lines
}

/// The run's id, or `queues/NAME`: what `decide` takes.
pub fn asker(decision: &Decision) -> String {
    decision.run_id.clone().unwrap_or_else(|| decision.asker())
}

/// A command for each answer, with what it does.
pub fn commands(global: &Global, decision: &Decision) -> Vec<(String, String)> {
    let command = |Offer { choice, effect, payload }| {
        let words = format!("decide {} {} {choice} {}", asker(decision), decision.key, Option::unwrap_or(payload, ""));
        (global.command(words.trim_end()), String::from(effect))
    };
    offers(decision).into_iter().map(command).collect()
}

pub fn heading(decision: &Decision) -> Text {
    paint(WARN.bold(), format!("? {}  ", decision.key)) + clip(&decision.reason, 4000).trim_end().replace('\n', "\n  ")
}

/// Who answered and how, or else its status.
pub fn standing(decision: &Decision) -> String {
    match (decision.decision, &decision.decided_by) {
        (Some(choice), Some(by)) => format!("{choice} by {by}, {}", decision.status),
        _ => decision.status.to_string(),
    }
}

pub fn outcome(decision: &Decision) -> Text {
    let note = decision.note.as_ref().map(|note| format!(": {}", one_line(note, 200)));
    paint(ACCENT.bold(), format!("→ {}  ", decision.key)) + standing(decision) + note.unwrap_or_default()
}
