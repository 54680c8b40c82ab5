//! A decision in words: what is asked, and what each answer does.

use std::sync::Arc;

use serde_json::Value;

use super::Global;
use super::exit::usage;
use super::flags::loose;
use super::term::{ACCENT, BOLD, DIM, Text, WARN, paint};
use super::wording::{diff_line, field, local_time};
use crate::domain::decision::{Answer, Choice, Decision, DecisionKind as Kind};
use crate::domain::input::Format;
use crate::domain::text::{clip, of_value, one_line};

/// One way to answer.
pub struct Offer {
    pub choice: Choice,
    pub effect: &'static str,
    /// What its payload is, if it takes one.
    pub payload: Option<&'static str>,
}

pub fn offers(decision: &Decision) -> Vec<Offer> {
    let replacement = match (decision.shows_command(), needs_json(decision)) {
        (true, _) => "COMMAND",
        (false, true) => "JSON",
        (false, false) => "TEXT",
    };
    let (approve, edit, reject, respond) = match decision.kind {
        Kind::Action => {
            ("do it", "do something else instead", "skip it, which uses the iteration", "skip it, and say why")
        }
        Kind::ToolCall => {
            ("run it", "run another command, and tell the agent", "deny it", "deny it, and tell the agent why")
        }
        Kind::Escalation => {
            ("go on", "go on with new limits, like '{max_iterations = 20}'", "stop the run", "go on, with guidance")
        }
        Kind::Tamper => (
            "accept the changed checks; the pass counts",
            "",
            "put the checks back, and go on",
            "put them back, and give guidance",
        ),
        Kind::Finish => ("run it, once", "run something else instead", "succeed without it", "ask for more work first"),
        Kind::InDoubt => {
            ("run it again", "run something else instead", "fail the run", "it did happen; say what came of it")
        }
        Kind::Discovery => (
            "start the recommended task",
            "start another ready task, by its id",
            "start none",
            "start none, and say why",
        ),
    };
    let offers = [
        Offer { choice: Choice::Approve, effect: approve, payload: None },
        Offer { choice: Choice::Edit, effect: edit, payload: Some(replacement) },
        Offer { choice: Choice::Reject, effect: reject, payload: None },
        Offer { choice: Choice::Respond, effect: respond, payload: Some("TEXT") },
    ];
    offers.into_iter().filter(|offer| !offer.effect.is_empty()).collect()
}

/// Whether an edit replaces something that is not text.
fn needs_json(decision: &Decision) -> bool {
    decision.kind != Kind::Discovery && !decision.shows_command() && !decision.action.is_string()
}

/// An answer from what a person typed, which is text unless it has to be JSON.
pub fn answer(decision: &Decision, choice: Choice, typed: Option<&str>) -> anyhow::Result<Answer> {
    let payload = match (typed, choice) {
        (None, _) => Value::Null,
        (Some(typed), Choice::Edit) if decision.kind == Kind::Escalation => loose(typed)?,
        (Some(typed), Choice::Edit) if needs_json(decision) => Format::Json
            .read(typed)
            .map_err(|invalid| usage(format!("the action is JSON, so its replacement must be too; it is {invalid}")))?,
        (Some(typed), _) => typed.into(),
    };
    Ok(Answer { decision: choice, payload: Arc::new(payload), note: None })
}

/// All that there is to judge it by. What an approval would run is never cut short.
pub fn describe(decision: &Decision) -> Vec<Text> {
    let (action, context) = (&*decision.action, &decision.context);
    let title = match decision.kind {
        Kind::Action => "This action waits for your approval:",
        Kind::ToolCall => "The agent wants to run:",
        Kind::Escalation => "The run needs your word to go on.",
        Kind::Tamper => "The pass rests on changes to the checks themselves:",
        Kind::Finish => "The check passed. All that is left is:",
        Kind::InDoubt => "Nobody knows whether this took effect. Look before you answer:",
        Kind::Discovery => "The queue proposes its next task:",
    };
    let mut lines = vec![paint(BOLD, format!("  {title}"))];
    let shown = match action {
        _ if decision.kind == Kind::Tamper => action["diff"].as_str().unwrap_or_default().into(),
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => format!("{other:#}"),
    };
    let styled = |line| if decision.kind == Kind::Tamper { diff_line(line) } else { paint(BOLD, line) };
    lines.extend(shown.split_terminator('\n').map(|line| paint(DIM, "    ┃ ") + styled(line)));
    let facts = context.as_object().into_iter().flatten().filter(|(name, value)| {
        *name != "command" && !value.is_null() && *value != action && value.as_array().is_none_or(|all| !all.is_empty())
    });
    for (name, value) in facts {
        let list = value.as_array().map(|items| items.iter().map(of_value).collect::<Vec<_>>().join(", "));
        lines.push(field(&name.replace('_', " "), clip(&list.map_or_else(|| of_value(value), Into::into), 2000)));
    }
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
