//! What `queue run` says before it spends anything: the baseline, and the most that the night can cost.

use std::num::NonZeroU64;

use serde_json::{Value, json};

use crate::cli::client::Client;
use crate::cli::{term, wording};
use crate::domain::event::Event;
use crate::domain::run::Status;
use crate::domain::spec::Spec;
use crate::engine::{QueueView, RunView};

/// Nobody wants to be woken for a baseline, so its wake goes here, and is taken at once.
const RECIPIENT: &str = "queue-baseline";

/// One run of the check on the user's files, in a worktree as a task would see them.
pub struct Baseline {
    path: String,
}

impl Baseline {
    pub async fn start(client: &Client, spec: &Spec) -> anyhow::Result<Baseline> {
        // The timeout stops it before the first iteration, and never cuts a check.
        let mut check = json!({
            "verify_first": true,
            "worktree": spec.workdir.is_some(),
            "stop": {"timeout": 1e-6, "max_iterations": 1},
            "notify": {"recipient": RECIPIENT},
        });
        let whole = json!(spec);
        for field in ["verify", "workdir", "env", "pass_env", "setup", "copy", "sandbox", "junit"] {
            whole.get(field).into_iter().for_each(|value| check[field] = value.clone());
        }
        let run: RunView = client.post("/runs", &check).await?;
        Ok(Baseline { path: format!("/runs/{}", run.id) })
    }

    async fn rest(&self, client: &Client) -> anyhow::Result<RunView> {
        loop {
            let run: RunView = client.get(&format!("{}?wait=30s", self.path)).await?;
            if run.status.is_at_rest() {
                return Ok(run);
            }
        }
    }

    /// Waits for it, and says how it went. A check that cannot start is an error.
    pub async fn show(&self, client: &Client) -> anyhow::Result<()> {
        let run = self.rest(client).await?;
        anyhow::ensure!(run.status != Status::Failed, "{}", run.reason.unwrap_or_default());
        let events: Vec<Value> = client.list(&format!("{}/events", self.path), 100).await?;
        let check = events.iter().find_map(|event| {
            match Event::decode(event["kind"].as_str()?, &event["payload"].to_string()) {
                Ok(Event::Check(check)) => Some(check),
                _ => None,
            }
        });
        match check {
            Some(check) => {
                let tests = check.tests.as_ref().map(|tests| tests.counts);
                term::err(wording::verdict("baseline", check.goal_met, tests, check.detail.as_deref()));
                if !check.goal_met {
                    tell!("No task is done until the whole check passes, so the first will have to mend this.");
                }
            }
            None => anyhow::bail!("the baseline did not run: {}", run.reason.unwrap_or_default()),
        }
        Ok(())
    }

    /// Leaves no run, worktree or wake behind.
    pub async fn clear(self, client: &Client) -> anyhow::Result<()> {
        if !client.get::<RunView>(&self.path).await?.status.has_ended() {
            client.post::<Value>(&format!("{}/cancel", self.path), &json!({})).await?;
        }
        client.delete(&self.path).await?;
        let claim = json!({"recipient": RECIPIENT, "owner": "queue-run", "confirm": true});
        client.post::<Value>("/wakes/claim", &claim).await.map(drop)
    }
}

/// The most that `tasks` more tasks can use, by the limits in force.
pub fn worst_case(queue: &QueueView, tasks: u64) -> String {
    let (settings, stop) = (&queue.settings, queue.settings.spec.limits());
    // A conflict earns a task one more attempt.
    let spare = u64::from(settings.concurrency > 1 && settings.spec.workdir.is_some());
    let by_attempts = settings.max_attempts.on().map(|each| tasks.saturating_mul(u64::from(each.get()) + spare));
    let by_count = settings.max_tasks.map(|limit| limit.get().saturating_sub(queue.attempts));
    let runs = by_attempts.into_iter().chain(by_count).min();
    let most = |each: Option<f64>, left: Option<f64>| {
        each.zip(runs)
            .map(|(each, runs)| each * runs as f64)
            .into_iter()
            .chain(left)
            .reduce(f64::min)
            .map(|n| n.max(0.0))
    };
    let count = |limit: &NonZeroU64| limit.get() as f64;
    let tokens_left = settings.token_budget.map(|budget| count(&budget) - queue.spent.tokens_used as f64);
    let usd_left = settings.cost_budget.map(|budget| budget - queue.spent.priced_usd.unwrap_or(0.0));
    let iterations = stop.max_iterations().map(|limit| format!(" of {}", wording::count(limit.get(), "iteration")));
    let parts = [
        runs.map_or("no limit on runs".into(), |runs| wording::count(runs, "run") + &iterations.unwrap_or_default()),
        most(stop.token_budget().map(count), tokens_left)
            .map_or("no token limit".into(), |n| wording::count(n as u64, "token")),
        most(stop.cost_budget().copied(), usd_left)
            .map_or("no cost limit (set --cost-budget)".into(), wording::dollars),
    ];
    let until = queue.ends_at.map(|end| format!(", until {}", wording::local_time(end)));
    format!("Worst case: {}{}.", parts.join(", "), until.unwrap_or_default())
}
