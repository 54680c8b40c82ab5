//! What each attempt cost, and the sums.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::run::{Report, Status};
use crate::domain::time::{Period, Time};
use crate::domain::usage::Usage;

/// One line of a queue's ledger.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Attempt {
    /// From 1, in the order in which they began.
    pub serial: u64,
    /// Null for a call of `discover` that cost something.
    pub task: Option<String>,
    /// Which of its task's attempts it is, from 1.
    pub attempt: u32,
    pub run_id: Option<String>,
    /// The run's status.
    pub verdict: Status,
    pub stop: Option<String>,
    pub reason: Option<String>,
    pub iterations: u64,
    pub tokens_used: u64,
    /// Null when any part of it is unknown.
    pub cost_usd: Option<f64>,
    /// The part of the cost that is known.
    pub priced_usd: Option<f64>,
    /// Active seconds.
    pub elapsed: Period,
    pub started_at: Time,
    pub ended_at: Option<Time>,
}

impl Attempt {
    pub(super) fn update(&mut self, report: &Report) {
        let at_rest = report.status.is_at_rest();
        self.verdict = if at_rest { report.status } else { Status::Running };
        (self.stop, self.reason) = (report.stop.clone(), report.reason.clone().filter(|_| at_rest));
        (self.iterations, self.elapsed) = (report.iterations, report.elapsed);
        self.ended_at = report.status.has_ended().then_some(report.at);
        self.charge(report.usage);
    }

    pub(super) fn charge(&mut self, usage: Usage) {
        (self.tokens_used, self.cost_usd, self.priced_usd) = (usage.tokens, usage.cost_usd(), usage.priced_usd);
    }

    fn is_unpriced(&self) -> bool {
        self.cost_usd.is_none() && (self.tokens_used > 0 || self.priced_usd.is_some())
    }
}

/// The sum of some ledger lines.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Spend {
    pub tokens_used: u64,
    /// Null when any part of it is unknown.
    pub cost_usd: Option<f64>,
    /// The part of the cost that is known.
    pub priced_usd: Option<f64>,
    /// How many attempts spent something whose cost nobody reported.
    pub unpriced: u64,
    /// Active seconds.
    pub elapsed: Period,
}

impl Spend {
    /// Counts a line that has changed.
    pub(super) fn amend(&mut self, before: &Attempt, after: &Attempt) {
        self.tokens_used = self.tokens_used.saturating_sub(before.tokens_used).saturating_add(after.tokens_used);
        self.elapsed.0 = self.elapsed.0.saturating_sub(before.elapsed.0).saturating_add(after.elapsed.0);
        self.unpriced = self.unpriced.saturating_sub(before.is_unpriced().into()) + u64::from(after.is_unpriced());
        let priced = |priced_usd| Usage { priced_usd, ..Usage::default() };
        let more = after.priced_usd.map(|usd| usd - before.priced_usd.unwrap_or(0.0));
        self.priced_usd = (priced(self.priced_usd) + priced(more)).priced_usd;
        self.cost_usd = self.priced_usd.filter(|_| self.unpriced == 0);
    }
}
