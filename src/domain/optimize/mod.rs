//! Optimize: keep a step only if it measurably improves a score.

mod comparison;
mod record;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::comparison::{Comparison, Side};
pub use self::record::{Best, Score, Search, SearchSummary, Trial, figure};
use super::call::Reply;
use super::input::{Invalid, require};
use super::spec::Hook;
use super::text;

words! {
    /// Which way is better.
    pub enum Direction {
        Min = "min",
        Max = "max",
    }
}

/// Keeps a step only if verify passes and the score really improves, and reverts it otherwise.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Optimize {
    /// Gives a score: in its reply, by `pattern`, or as the last line of stdout. Never an agent.
    pub measure: Hook,
    /// A regular expression whose first group, in its last match on stdout, is the score. A unit of time in a group named `unit` makes the score seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    pub direction: Direction,
    /// The run succeeds on reaching this score. Without it, on beating the baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<f64>,
    /// The least gain that counts, as a share of the best score. Default: 0.02.
    #[serde(default = "Optimize::default_min_gain")]
    pub min_gain: f64,
    /// How many samples of each side make a round; at least 3, the default.
    #[serde(default = "Optimize::least_repeats")]
    pub repeats: usize,
    /// How many steps in a row may bring no gain. Default: 5.
    #[serde(default = "Optimize::default_patience")]
    #[schema(value_type = u32, minimum = 1)]
    pub patience: NonZeroU32,
}

impl Optimize {
    fn default_min_gain() -> f64 {
        0.02
    }

    /// With fewer, unchanged code would be kept more than once in 100.
    fn least_repeats() -> usize {
        3
    }

    fn default_patience() -> NonZeroU32 {
        NonZeroU32::new(5).expect("5 is above 0")
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        require(self.measure.agent().is_none(), "measure", "an agent cannot measure; use a command")?;
        require(self.min_gain >= 0.0, "min_gain", "cannot be negative")?;
        let reachable = self.direction == Direction::Max || self.min_gain < 1.0;
        require(reachable, "min_gain", "is a share of the best score and must be below 1; 0.02 means 2%")?;
        require((Self::least_repeats()..=100).contains(&self.repeats), "repeats", "must be between 3 and 100")?;
        require(
            self.pattern.is_none() || self.measure.command().is_some(),
            "pattern",
            "reads a command's stdout, so `measure` must be a command",
        )?;
        self.regex().map(drop).map_err(|why| Invalid::new("pattern", why))
    }

    fn regex(&self) -> Result<Option<regex::Regex>, String> {
        let compile = |pattern| regex::RegexBuilder::new(pattern).multi_line(true).crlf(true).build();
        self.pattern.as_deref().map(compile).transpose().map_err(|error| error.to_string())
    }

    /// The score in the reply of `measure`, whose `detail` is a command's stdout.
    pub fn score(&self, reply: &Reply) -> Result<f64, String> {
        if let Some(score) = reply.score {
            return Ok(score);
        }
        let printed = reply.detail.as_deref().unwrap_or_default();
        let Some(regex) = self.regex()? else {
            let last_line = printed.lines().next_back().unwrap_or_default();
            return number(last_line)
                .map_err(|why| format!("on its last line, {why}; print the score there, or set `pattern`"));
        };
        let found = regex.captures_iter(printed).last().ok_or_else(|| {
            format!(
                "`pattern` matches nothing on its stdout, which ends: {}",
                text::one_line(text::tail(printed, 300), 300)
            )
        })?;
        let unit = found.name("unit").map_or(Ok(1.0), |unit| per_second(unit.as_str()))?;
        Ok(number(found.get(1).or(found.get(0)).map_or("", |score| score.as_str()))? / unit)
    }

    pub fn beats(&self, score: f64, other: f64) -> bool {
        match self.direction {
            Direction::Min => score < other,
            Direction::Max => score > other,
        }
    }

    /// By what share of `other` a score is better; negative if it is worse. `None` if `other` is 0.
    pub fn gain(&self, score: f64, other: f64) -> Option<f64> {
        let better_by = if self.direction == Direction::Min { other - score } else { score - other };
        Some(better_by / other.abs()).filter(|gain| gain.is_finite())
    }

    pub fn reaches_target(&self, score: f64) -> bool {
        self.target.is_some_and(|target| !self.beats(target, score))
    }
}

/// Commas may group thousands, as in the output of `cargo bench`. Any other comma might be a decimal one.
fn number(word: &str) -> Result<f64, String> {
    let word = word.trim();
    let grouped = super::checks::pattern!(r"^-?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?$").is_match(word);
    let parsed = if grouped { word.replace(',', "").parse() } else { word.parse::<f64>() };
    parsed
        .ok()
        .filter(|score| score.is_finite())
        .ok_or_else(|| format!("`{}` is not a finite number", text::one_line(word, 80)))
}

/// Tools change the unit with the size of the time, and 990 µs must not lose to 1.2 ms.
fn per_second(unit: &str) -> Result<f64, String> {
    match unit {
        "s" => Ok(1.0),
        "ms" => Ok(1e3),
        "us" | "µs" | "μs" => Ok(1e6),
        "ns" => Ok(1e9),
        "ps" => Ok(1e12),
        _ => Err(format!("`{}` is not one of the units s, ms, µs, ns and ps", text::one_line(unit, 20))),
    }
}
