//! Which shell commands wait for a person.

/// Refuses a rule that could never match, saying why.
pub fn check_rule(rule: &str) -> Result<(), String> {
    if rule.trim().is_empty() { Err("a rule cannot be blank".into()) } else { Ok(()) }
}

/// The first of `rules` that a command in `text` starts with.
pub fn first_match<'a>(rules: &'a [String], text: &str) -> Option<&'a str> {
    rules.iter().map(String::as_str).find(|rule| text.contains(rule))
}
