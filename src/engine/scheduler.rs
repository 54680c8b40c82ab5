//! Claims the runs that are due, in order.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::faults::crash_point;
use super::{Engine, Result, now};
use crate::domain::run::Lane;
use crate::store::{self, DueRun, RunKey, Scope, Topic};

const CLAIMS_AT_ONCE: usize = 256;
/// Timers do not count a machine's sleep, and a notice can be lost, so it never waits longer.
pub(super) const LONGEST_NAP: Duration = Duration::from_secs(2);

pub(super) async fn schedule(engine: Arc<Engine>) {
    keep_up(&engine, Topic::Due, "start queued runs", || claim_due_runs(&engine)).await
}

/// Does `work` again after the nap that it asks for, or at a notice on `topic`.
pub(super) async fn keep_up<F>(engine: &Engine, topic: Topic, what: &str, work: impl Fn() -> F)
where
    F: Future<Output = Result<Duration>>,
{
    let mut due = engine.store.hub().watch(topic);
    loop {
        let nap = work().await.unwrap_or_else(|error| {
            tracing::warn!("cannot {what}: {error}");
            LONGEST_NAP
        });
        if !nap.is_zero() {
            _ = tokio::time::timeout(nap, due.changed()).await;
        }
    }
}

/// Says how long it will be until there is more to claim.
async fn claim_due_runs(engine: &Arc<Engine>) -> Result<Duration> {
    let (scopes, limit) = (engine.scopes.read().clone(), engine.room().min(CLAIMS_AT_ONCE));
    let mut runs: Vec<DueRun> = Vec::new();
    for scope in &scopes {
        let mut due = engine.store.read().await?.due_runs(scope, limit).await?;
        if *scope == Scope::Lane(Lane::ANY) {
            engine.defer_to_peers(&mut due);
        }
        runs.extend(due);
    }
    runs.sort_unstable_by_key(|run| (run.due_at, run.key));
    let now = now();
    let later = runs.split_off(runs.partition_point(|run| run.due_at <= now));

    let mut taken = HashSet::new();
    runs.retain(|run| {
        run.turns.iter().enumerate().all(|(kind, turn)| turn.is_none() || taken.insert((kind, turn.clone())))
    });
    let mut claimed_any = false;
    for result in join_all(runs.iter().take(limit).map(|run| engine.see_through(claim(engine.clone(), run.key)))).await
    {
        claimed_any |=
            result.inspect_err(|error| tracing::warn!("cannot start a queued run: {error}")).unwrap_or(false);
    }
    Ok(if claimed_any {
        Duration::ZERO
    } else {
        later.first().map_or(LONGEST_NAP, |run| run.due_at.since(now).min(LONGEST_NAP))
    })
}

async fn claim(engine: Arc<Engine>, key: RunKey) -> Result<bool> {
    let Some(seat) = engine.seat(key) else { return Ok(false) };
    let run = engine.store.read().await?.run_by_key(key).await?;
    let now = now();
    let Some(mut run) = run.filter(|run| run.is_due(now)) else { return Ok(false) };
    run.claim(&engine.store.node(), now);
    let append = run.take_append(now).expect("a claim is an event");
    match engine.store.append(Arc::new(append)).await.inspect_err(|error| engine.suspect_strays(error)) {
        Ok(_) => {
            crash_point("after", "loop_claim");
            engine.drive(seat, run);
            Ok(true)
        }
        Err(store::Error::Conflict) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
