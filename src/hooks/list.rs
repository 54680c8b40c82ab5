//! Verify lists: the hooks run in order until one fails, and answer as one.

use std::sync::Arc;

use crate::domain::call::{CallEnd, Outcome, Reply};

/// Whether the next hook of the list runs.
pub fn goes_on(outcome: &Outcome) -> bool {
    matches!(&outcome.end, CallEnd::Replied(reply) if reply.goal_met == Some(true))
}

/// The outcome of a list, from that of the hooks that passed and that of the one after them.
pub fn join(mut earlier: Outcome, next: Outcome) -> Outcome {
    earlier.warnings.extend(next.warnings);
    let usage = earlier.usage + next.usage;
    let end = match (earlier.end, next.end) {
        (CallEnd::Replied(earlier), CallEnd::Replied(next)) => {
            let joined = join_replies(Arc::unwrap_or_clone(earlier), Arc::unwrap_or_clone(next));
            CallEnd::Replied(Arc::new(Reply { tokens: Some(usage.tokens), cost_usd: usage.priced_usd, ..joined }))
        }
        (_, end) => end,
    };
    Outcome { usage, warnings: earlier.warnings, ..end.into() }
}

fn join_replies(earlier: Reply, mut next: Reply) -> Reply {
    // The score of a check that passed says nothing of a list that failed.
    if next.goal_met == Some(true) {
        next.score = next.score.or(earlier.score);
        next.detail = next.detail.filter(|detail| !detail.is_empty()).or(earlier.detail);
    }
    if let Some(mut components) = earlier.components {
        components.extend(next.components.unwrap_or_default());
        next.components = Some(components);
    }
    next.backed = next.backed.into_iter().chain(earlier.backed).min();
    next.escalate = earlier.escalate.or(next.escalate);
    next.tests = match (earlier.tests, next.tests) {
        (Some(mut all), Some(more)) => {
            Arc::make_mut(&mut all).merge(Arc::unwrap_or_clone(more));
            Some(all)
        }
        (earlier, next) => earlier.or(next),
    };
    next
}
