//! Tokens and money spent.

use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Uncached input, cache writes and output.
    pub tokens: u64,
    pub cache_read_tokens: u64,
    /// The sum of the costs that were reported.
    pub priced_usd: Option<f64>,
    /// Something was spent whose cost nobody reported.
    pub unpriced: bool,
}

impl Usage {
    /// The whole cost, if it is known. An unknown cost is never shown as 0.
    pub fn cost_usd(&self) -> Option<f64> {
        self.priced_usd.filter(|_| !self.unpriced)
    }
}

impl Add for Usage {
    type Output = Usage;

    fn add(self, other: Usage) -> Usage {
        Usage {
            tokens: self.tokens.saturating_add(other.tokens),
            cache_read_tokens: self.cache_read_tokens.saturating_add(other.cache_read_tokens),
            priced_usd: match (self.priced_usd, other.priced_usd) {
                // Rounded, so that ten costs of 0.1 reach a budget of 1.
                (Some(a), Some(b)) => Some((((a + b) * 1e9).round() / 1e9).min(f64::MAX)),
                (a, b) => a.or(b),
            },
            unpriced: self.unpriced || other.unpriced,
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Usage) {
        *self = *self + other;
    }
}

/// Four counts that do not overlap. Output includes reasoning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
}
