//! A decision in words: what is asked, and what each answer does.

use std::sync::Arc;

use serde_json::Value;

use super::decision::{Answer, Choice, Decision, DecisionKind as Kind};
use super::input::{Format, Invalid, loose};
use super::text::{clip, laid_out, of_value};

pub fn title(kind: Kind) -> &'static str {
    match kind {
        Kind::Action => "This action waits for your approval:",
        Kind::ToolCall => "The agent wants to run:",
        Kind::Escalation => "The run needs your word to go on.",
        Kind::Tamper => "The pass rests on changes to the checks themselves:",
        Kind::Finish => "The check passed. All that is left is:",
        Kind::InDoubt => "Nobody knows whether this took effect. Look before you answer:",
        Kind::Discovery => "The queue proposes its next task:",
    }
}

/// What an approval lets happen, never cut short. For `tamper` it is a diff.
pub fn shown(decision: &Decision) -> String {
    laid_out(if decision.kind == Kind::Tamper { &decision.action["diff"] } else { &decision.action })
}

/// The rest of what there is to judge it by, as names and values.
pub fn facts(decision: &Decision) -> impl Iterator<Item = (String, String)> {
    let facts = decision.context.as_object().into_iter().flatten().filter(|(name, value)| {
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        *name != "command" && !is_empty && **value != *decision.action
    });
    facts.map(|(name, value)| {
        let list = value.as_array().map(|items| items.iter().map(of_value).collect::<Vec<_>>().join(", "));
        (name.replace('_', " "), clip(&list.map_or_else(|| of_value(value), Into::into), 2000).into())
    })
}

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
pub fn answer(decision: &Decision, choice: Choice, typed: Option<&str>) -> Result<Answer, Invalid> {
    let payload = match (typed, choice) {
        (None, _) => Value::Null,
        (Some(typed), Choice::Edit) if decision.kind == Kind::Escalation => loose(typed),
        (Some(typed), Choice::Edit) if needs_json(decision) => Format::Json.read(typed).map_err(|invalid| {
            Invalid::new("", format!("the action is JSON, so its replacement must be too; it is {invalid}"))
        })?,
        (Some(typed), _) => typed.into(),
    };
    Ok(Answer { decision: choice, payload: Arc::new(payload), note: None })
}
