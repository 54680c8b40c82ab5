//! Which shell commands wait for a person.
//!
//! Matching text stops accidents. It cannot see inside a script or a program, so it is no sandbox.

mod builtin;
mod places;
mod rule;
mod script;
mod syntax;
#[cfg(test)]
mod tests;
mod word;
mod wrappers;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::places::Places;
use self::rule::Rule;
use self::script::Script;

/// Refuses a rule that could never match, saying why.
pub fn check_rule(rule: &str) -> Result<(), String> {
    Rule::parse(rule).map(drop).map_err(String::from)
}

/// The first of `rules` that a command in `text` starts with.
pub fn first_match<'a>(rules: &'a [String], text: &str) -> Option<&'a str> {
    if rules.is_empty() { None } else { first_match_in(rules, &Script::read(text)) }
}

fn first_match_in<'a>(rules: &'a [String], script: &Script) -> Option<&'a str> {
    rules.iter().map(String::as_str).find(|rule| Rule::parse(rule).is_ok_and(|rule| rule.matches(script)))
}

/// What an agent's shell calls are held to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Policy {
    pub rules: Vec<String>,
    /// The built-in list applies too.
    pub defaults: bool,
    /// A person has approved handing the work over, so the built-in list lets it be pushed, published or deployed.
    pub may_ship: bool,
    pub places: Places,
}

impl Policy {
    /// Why `text`, run in the folder `dir`, must wait for a person; `None` if it need not.
    pub fn hold_reason(&self, text: &str, dir: &Path) -> Option<String> {
        let script = Script::read(text);
        match first_match_in(&self.rules, &script) {
            Some(rule) => Some(format!("it matches the rule `{rule}`")),
            None if self.defaults => builtin::reason(&script, self, dir),
            None => None,
        }
    }
}
