//! An agent's usage limit holds back every call of that agent until it resets.
//!
//! A hold only saves wasted calls, so one that cannot be read or written is no error.

use super::{Engine, now};
use crate::domain::call::{CallEnd, Outcome, limit_lifts_at};
use crate::domain::spec::AgentName;
use crate::domain::time::Time;

impl Engine {
    /// What stands in for a call of this agent, while it is held.
    pub(super) async fn held_back(&self, agent: AgentName) -> Option<Outcome> {
        let until = self.store.read().await.ok()?.setting(&setting(agent)).await.ok()??;
        let until = until.parse().ok().map(Time).filter(|until| *until > now())?;
        let message = format!("another run has reached {}'s limit", agent.as_str());
        Some(CallEnd::Limited { until: Some(until), message }.into())
    }

    /// If the call met a limit, settles when that lifts and holds the agent until then. The caller has had `waits` in a row.
    pub(super) async fn heed_limit(&self, agent: AgentName, outcome: &mut Outcome, waits: u32) {
        if let CallEnd::Limited { until, .. } = &mut outcome.end {
            *until = Some(limit_lifts_at(*until, waits, now()));
            self.hold_agent(agent, *until).await;
        }
    }

    /// `None` lifts the hold.
    pub(super) async fn hold_agent(&self, agent: AgentName, until: Option<Time>) {
        let until = until.map(|until| until.0.to_string());
        let written = self.store.put_setting(&setting(agent), until.as_deref()).await;
        written.unwrap_or_else(|error| tracing::warn!("cannot record the usage limit: {error}"));
    }
}

fn setting(agent: AgentName) -> String {
    format!("usage_limit.{}", agent.as_str())
}
