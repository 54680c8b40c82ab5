//! What an agent has said, done and spent, in terms that are the same for every agent.

use std::iter::Sum;

use serde_json::Value;

use crate::domain::spec::Prices;
use crate::domain::text;
use crate::domain::time::Time;
pub use crate::domain::usage::Tokens;
use crate::domain::usage::Usage;

impl Tokens {
    /// The counts at four JSON Pointers, in the order of the fields. `None` without an input and an output count.
    pub fn read(value: &Value, pointers: [&str; 4]) -> Option<Tokens> {
        let [input, cache_read, cache_write, output] = pointers.map(|pointer| value.pointer(pointer)?.as_u64());
        let (cache_read, cache_write) = (cache_read.unwrap_or(0), cache_write.unwrap_or(0));
        Some(Tokens { input: input?, cache_read, cache_write, output: output? })
    }

    /// For counts in which the input includes the cached tokens.
    pub fn with_cache_apart(self) -> Tokens {
        Tokens { input: self.input.saturating_sub(self.cache_read).saturating_sub(self.cache_write), ..self }
    }

    /// Combines each count with its like.
    pub fn zip(self, other: Tokens, combine: fn(u64, u64) -> u64) -> Tokens {
        Tokens {
            input: combine(self.input, other.input),
            cache_read: combine(self.cache_read, other.cache_read),
            cache_write: combine(self.cache_write, other.cache_write),
            output: combine(self.output, other.output),
        }
    }

    fn priced(self, prices: Prices) -> f64 {
        let rates = [
            (self.input, prices.input),
            (self.cache_read, prices.cache_read.unwrap_or(prices.input)),
            (self.cache_write, prices.cache_write.unwrap_or(prices.input)),
            (self.output, prices.output),
        ];
        rates.iter().map(|&(count, per_million)| count as f64 * per_million / 1e6).sum()
    }
}

impl Sum for Tokens {
    fn sum<I: Iterator<Item = Tokens>>(counts: I) -> Tokens {
        counts.fold(Tokens::default(), |sum, tokens| sum.zip(tokens, u64::saturating_add))
    }
}

/// An error that an agent reported.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Failure {
    pub said: String,
    /// The HTTP status behind it, if the agent tells.
    pub status: Option<u64>,
    pub resets: Option<Time>,
    /// It stopped at the cost limit that loopgate gave it.
    pub over_budget: bool,
    /// It would go on trying, to no purpose.
    pub hopeless: bool,
}

#[derive(Default)]
pub struct Report {
    pub session: Option<String>,
    pub final_text: String,
    /// What this process has used; `None` until the agent has told any count.
    pub tokens: Option<Tokens>,
    /// The agent's own figure for all of `tokens`.
    pub cost_usd: Option<f64>,
    /// What the whole conversation has used, for an agent whose totals run on.
    pub total_of_session: Tokens,
    /// The agent has given its closing account.
    pub ended: bool,
    pub failure: Option<Failure>,
    /// The id and command of a call that the agent has put off until it is resumed.
    pub deferred: Option<(String, String)>,
    acted: bool,
    lines: String,
}

impl Report {
    pub fn usage(&self, prices: Option<Prices>) -> Usage {
        let told = self.cost_usd.filter(|usd| usd.is_finite() && *usd >= 0.0);
        let Some(tokens) = self.tokens.filter(|tokens| *tokens != Tokens::default()) else {
            return Usage { priced_usd: told, ..Usage::default() };
        };
        // An agent that does not know a model's price says 0.
        let cost = told.filter(|usd| *usd > 0.0).or_else(|| Some(tokens.priced(prices?)));
        Usage {
            tokens: tokens.input.saturating_add(tokens.cache_write).saturating_add(tokens.output),
            cache_read_tokens: tokens.cache_read,
            priced_usd: cost.map(|usd| ((usd * 1e9).round() / 1e9).min(f64::MAX)),
            unpriced: cost.is_none(),
        }
    }

    /// Whether the model has answered at all.
    pub fn began(&self) -> bool {
        self.acted || self.tokens.is_some_and(|tokens| tokens != Tokens::default())
    }

    /// The id goes on a command line later, so one that could pass for an option is dropped.
    pub fn set_session(&mut self, id: &Value) {
        let fits = |id: &&str| id.starts_with(char::is_alphanumeric) && id.len() <= 200 && !id.contains('\0');
        if let Some(id) = id.as_str().filter(fits) {
            self.session = Some(id.into());
        }
    }

    /// Adds to the lines for the log.
    pub fn say(&mut self, words: &str) {
        if !words.trim().is_empty() {
            self.lines.push_str(words.trim_end());
            self.lines.push('\n');
        }
    }

    pub fn message(&mut self, words: &str) {
        self.acted = true;
        self.say(words);
        self.final_text = words.into();
    }

    pub fn tool_call(&mut self, tool: &str, input: &Value) {
        const TELLING: [&str; 8] =
            ["file_path", "filePath", "pattern", "path", "url", "query", "description", "prompt"];
        self.acted = true;
        // What it said before a tool call is not its answer.
        self.final_text.clear();
        let subject =
            || TELLING.iter().find_map(|key| input[key].as_str()).map_or_else(|| text::of_value(input), Into::into);
        self.say(&match input["command"].as_str() {
            Some(command) => format!("$ {}", text::clip(command, 2000)),
            None => format!("> {tool} {}", text::one_line(&subject(), 200)),
        });
    }

    pub fn tool_output(&mut self, output: &str) {
        let lines: Vec<&str> = output.trim_end().lines().collect();
        let (head, rest) = lines.split_at(lines.len().min(3));
        let (skipped, tail) = rest.split_at(rest.len().saturating_sub(5));
        let mark = format!("[{} more lines]", skipped.len());
        for line in head.iter().copied().chain(skipped.first().map(|_| &*mark)).chain(tail.iter().copied()) {
            self.say(&format!("  {}", text::head(line, 200)));
        }
    }

    pub fn fail(&mut self, failure: Failure) {
        self.say(&format!("error: {}", failure.said));
        self.failure = Some(failure);
    }

    pub fn take_lines(&mut self) -> String {
        std::mem::take(&mut self.lines)
    }
}
