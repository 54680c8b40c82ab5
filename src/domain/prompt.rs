//! The prompt that an act gets: the user's template, or the default.

use std::fmt::Write;

use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};

use super::call::Request;
use super::{input, nesting, text};

/// Starts the line with which an act says that it cannot go on.
const STUCK: &str = "STUCK:";

const VARIABLES: [&str; 20] = [
    "run_id",
    "phase",
    "iteration",
    "idempotency_key",
    "goal",
    "input",
    "action",
    "observation",
    "previous",
    "lessons",
    "guidance",
    "tokens_used",
    "elapsed",
    "episode",
    "queue",
    "task",
    "attempt",
    "check",
    "attempts",
    "default_prompt",
];

/// What a prompt draws on besides the request.
pub struct History<'a> {
    /// The verify hooks, as people read them.
    pub checks: &'a str,
    /// The detail of the last verify, the baseline included, and whether it passed.
    pub last_check: Option<(&'a str, bool)>,
    /// One line for each recent attempt, oldest first.
    pub attempts: &'a [String],
    /// Under `optimize`: what is measured, and how it stands.
    pub score: Option<String>,
}

/// Why an act is stuck, if the last line of its final words says so.
pub fn stuck_reason(final_words: &str) -> Option<String> {
    let line = final_words.trim_end().lines().next_back()?.trim_start_matches(['*', '`', '#', '>', ' ']);
    let reason = line.strip_prefix(STUCK)?.trim_matches(['*', '`', ' ']);
    Some(format!("the act says it is stuck: {}", text::head(reason, 2000)))
}

fn environment<'a>() -> Environment<'a> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(100_000));
    environment
}

/// Refuses a template that does not parse, or that names a variable it will never get.
pub fn check(template: &str) -> Result<(), String> {
    if template.len() > nesting::MOST_BYTES {
        return Err("holds at most 64 KiB; put long text in `goal` or `input`".into());
    }
    nesting::with_room(template.len(), || check_variables(template)).map_err(|error| error.to_string())?
}

fn check_variables(template: &str) -> Result<(), String> {
    let environment = environment();
    let parsed = environment.template_from_str(template).map_err(|error| error.to_string())?;
    let known =
        |name: &String| VARIABLES.contains(&name.as_str()) || environment.globals().any(|(global, _)| global == name);
    match parsed.undeclared_variables(false).into_iter().filter(|name| !known(name)).min() {
        Some(name) => Err(format!("unknown variable `{name}`; a template can use {}", VARIABLES.join(", "))),
        None => Ok(()),
    }
}

pub fn render(template: &str, request: &Request, history: &History) -> Result<String, String> {
    #[derive(serde::Serialize)]
    struct Context<'a> {
        #[serde(flatten)]
        request: &'a Request,
        check: &'a str,
        attempts: &'a [String],
        default_prompt: String,
    }

    let check = history.last_check.map_or("", |(detail, _)| detail);
    let context = Context { request, check, attempts: history.attempts, default_prompt: default(request, history) };
    let rendered = || environment().render_str(template, minijinja::value::Serde(&context));
    match nesting::with_room(template.len(), rendered).map_err(|error| error.to_string())? {
        Ok(prompt) if prompt.len() > input::MAX_BYTES => Err("it is longer than 4 MiB".into()),
        Ok(prompt) => Ok(prompt),
        Err(error) if error.kind() == ErrorKind::OutOfFuel => Err("it loops too long or makes too much text".into()),
        Err(error) => Err(error.to_string()),
    }
}

pub fn default(request: &Request, history: &History) -> String {
    let mut prompt = String::with_capacity(1024);
    let mut section = |title: &str, body: &str| {
        if !body.is_empty() {
            _ = write!(prompt, "# {title}\n\n{}\n\n", body.trim_end());
        }
    };
    section("Goal", request.goal.as_deref().unwrap_or("Make the check pass."));
    if !request.input.is_null() {
        section("Input", &text::clip(&text::of_value(&request.input), 16 << 10));
    }
    let role = if history.score.is_some() { "must keep passing" } else { "alone decides success" };
    section(&format!("The check, which runs after your turn and {role}"), history.checks);
    section("The score to improve", history.score.as_deref().unwrap_or_default());
    match history.last_check {
        Some((detail, false)) if history.score.is_some() => {
            section("The last attempt was reverted, because the check failed with", &text::clip(detail, 16 << 10));
        }
        Some((detail, false)) => section("The check last failed with", &text::clip(detail, 16 << 10)),
        Some((_, true)) if history.score.is_some() => {}
        Some((_, true)) => section(
            "The check already passes",
            "That does not show that the goal is met. Do the work, and add tests for it.",
        ),
        None => {}
    }
    section("Recent attempts", &history.attempts.join("\n"));
    section("Lessons from earlier work", &request.lessons);
    section("Guidance from the people you work for", &request.guidance.join("\n\n"));
    prompt.push_str("Fix the cause. Do not weaken, skip or delete tests. If you cannot go on without a person, make your last line `");
    prompt.push_str(STUCK);
    prompt.push_str(" ` followed by the reason.\n");
    prompt
}
