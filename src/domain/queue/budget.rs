//! A queue's limits. Each running task holds a share of the budgets, so that together they cannot spend more.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::{Attempt, Queue};
use crate::domain::run::{Ending, UNTIL};
use crate::domain::spec::forms::OrOff::On;
use crate::domain::spec::{Condition, Stop};
use crate::domain::time::Time;

/// Less than this is not worth starting an agent for, unless it is all that is left.
const LEAST_SHARE_USD: f64 = 0.01;

/// What one run may spend in all, and what the ledger has counted of that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    #[serde(skip_serializing_if = "Option::is_none")]
    tokens: Option<(u64, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usd: Option<(f64, f64)>,
}

impl Share {
    pub(super) fn count(&mut self, attempt: &Attempt) {
        self.tokens.iter_mut().for_each(|(_, used)| *used = attempt.tokens_used);
        self.usd.iter_mut().for_each(|(_, used)| *used = attempt.priced_usd.unwrap_or(0.0));
    }

    /// The run's limits that hold it to this share.
    pub fn limits(&self) -> Stop {
        let tokens = self.tokens.map(|(limit, _)| NonZeroU64::new(limit).unwrap_or(NonZeroU64::MIN));
        let tokens = tokens.map(|limit| Condition::TokenBudget(On(limit)));
        let usd = self.usd.map(|(limit, _)| Condition::CostBudget(On(limit.max(1e-9))));
        Stop(tokens.into_iter().chain(usd).collect())
    }

    /// This share, where it is lower than the run's own limits.
    pub(super) fn within(self, own: &Stop) -> Share {
        Share {
            tokens: self
                .tokens
                .map(|(limit, used)| (own.token_budget().map_or(limit, |own| limit.min(own.get())), used)),
            usd: self.usd.map(|(limit, used)| (own.cost_budget().map_or(limit, |own| limit.min(*own)), used)),
        }
    }
}

impl Queue {
    /// The limit that keeps it from starting any more, if one does.
    pub fn limit_reached(&self, now: Time) -> Option<Ending> {
        let (settings, state) = (&self.settings, &self.state);
        let (tokens, usd) = (state.spent.tokens_used, state.spent.priced_usd.unwrap_or(0.0));
        if let Some(limit) = settings.token_budget.filter(|limit| tokens >= limit.get()) {
            Some(Ending::stopped("token_budget", format!("token budget exhausted ({tokens}/{limit})")))
        } else if let Some(limit) = settings.cost_budget.filter(|limit| usd >= *limit) {
            Some(Ending::stopped("cost_budget", format!("cost budget exhausted (${usd}/${limit})")))
        } else if let Some(limit) = settings.max_tasks.filter(|limit| state.started >= limit.get()) {
            Some(Ending::stopped("max_tasks", format!("reached max tasks ({}/{limit})", state.started)))
        } else {
            let end = state.ends_at.filter(|end| *end <= now)?;
            Some(Ending::stopped(UNTIL, format!("its end time has come ({:.0})", end.timestamp())))
        }
    }

    /// The tokens and dollars that are neither spent nor held by a running task.
    pub fn unreserved(&self) -> (Option<u64>, Option<f64>) {
        let (shares, spent) = (|| self.state.running.values(), &self.state.spent);
        let tokens = self.settings.token_budget.map(|budget| {
            let held = shares().filter_map(|share| share.tokens).map(|(limit, used)| limit.saturating_sub(used));
            held.fold(budget.get().saturating_sub(spent.tokens_used), u64::saturating_sub)
        });
        let usd = self.settings.cost_budget.map(|budget| {
            let held: f64 = shares().filter_map(|share| share.usd).map(|(limit, used)| (limit - used).max(0.0)).sum();
            (((budget - spent.priced_usd.unwrap_or(0.0) - held) * 1e9).round() / 1e9).max(0.0)
        });
        (tokens, usd)
    }

    pub(super) fn can_afford_a_start(&self) -> bool {
        let (tokens, usd) = self.unreserved();
        tokens != Some(0) && usd != Some(0.0)
    }

    /// One free slot's part of what is left, on top of what `attempt` has spent.
    pub(super) fn share_for(&self, attempt: &Attempt) -> Share {
        let (tokens, usd) = self.unreserved();
        let slots = self.free_slots().max(1);
        let (used_tokens, used_usd) = (attempt.tokens_used, attempt.priced_usd.unwrap_or(0.0));
        let part = |usd: f64| ((usd / slots as f64 * 1e4).floor() / 1e4).max(LEAST_SHARE_USD.min(usd));
        Share {
            tokens: tokens.map(|left| (used_tokens.saturating_add(left.div_ceil(slots as u64)), used_tokens)),
            usd: usd.map(|left| (used_usd + part(left), used_usd)),
        }
    }

    /// Whether it was the queue's share that stopped this run, and not a limit of the task's own.
    pub(super) fn share_ran_out(&self, attempt: &Attempt) -> bool {
        let (settings, own) = (&self.settings, self.settings.spec.limits());
        match attempt.stop.as_deref() {
            Some("token_budget") if settings.token_budget.is_some() => {
                own.token_budget().is_none_or(|own| attempt.tokens_used < own.get())
            }
            Some("cost_budget") if settings.cost_budget.is_some() => {
                own.cost_budget().is_none_or(|own| attempt.priced_usd.unwrap_or(0.0) < *own)
            }
            _ => false,
        }
    }
}
