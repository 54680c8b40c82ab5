//! One task looks at the store for all who wait, so that a long poll costs no query of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Engine, Result, now};
use crate::store::{self, Sign, Topic};

/// Nothing announces that a lease has lapsed or that a retry is due.
pub(super) const TICK: Duration = Duration::from_millis(250);

type Key = (Sign, Arc<str>);

#[derive(Default)]
pub(super) struct Lookout {
    bells: Mutex<HashMap<Key, Arc<Bell>>>,
}

#[derive(Default)]
struct Bell {
    /// Rung for one at a time, since the first to come may take all there is.
    takers: Notify,
    watchers: Notify,
}

/// Keeps a sign under watch until it is dropped.
struct Post<'a> {
    lookout: &'a Lookout,
    key: Key,
    bell: Arc<Bell>,
}

impl Lookout {
    fn post(&self, sign: Sign, name: &str) -> Post<'_> {
        let key = (sign, name.into());
        let bell = self.bells.lock().entry(key.clone()).or_default().clone();
        Post { lookout: self, key, bell }
    }
}

impl Drop for Post<'_> {
    fn drop(&mut self) {
        let mut bells = self.lookout.bells.lock();
        // Let go under the lock, so that of two that leave together one sees that it is the last.
        if Arc::strong_count(&std::mem::take(&mut self.bell)) == 2 {
            bells.remove(&self.key);
        }
    }
}

/// It goes on through a shutdown's grace, in which workers may still answer.
pub(super) async fn keep_watch(engine: Arc<Engine>) {
    let mut offers = engine.store.hub().watch(Topic::Offers);
    while !engine.out_of_grace.is_cancelled() {
        let started = Instant::now();
        engine.ring_bells().await.unwrap_or_else(|error| tracing::debug!("cannot look for wakes and jobs: {error}"));
        // With very many waiting, looking must not crowd out the work.
        let rest = (started.elapsed() * 4).min(TICK);
        if rest >= Duration::from_millis(2) {
            tokio::time::sleep(rest).await;
        }
        _ = tokio::time::timeout(TICK, offers.changed()).await;
    }
}

impl Engine {
    async fn ring_bells(&self) -> Result<()> {
        let mut keys: Vec<Key> = self.lookout.bells.lock().keys().cloned().collect();
        keys.sort_unstable_by_key(|(sign, _)| *sign);
        for alike in keys.chunk_by(|a, b| a.0 == b.0) {
            let (sign, names) = (alike[0].0, alike.iter().map(|(_, name)| &**name).collect::<Vec<_>>());
            let showing = self.store.read().await?.showing(sign, &names, now()).await?;
            let bells = self.lookout.bells.lock();
            for bell in showing.into_iter().filter_map(|name| bells.get(&(sign, name.into()))) {
                bell.takers.notify_one();
                bell.watchers.notify_waiters();
            }
        }
        Ok(())
    }

    /// Returns once `sign` has been seen for `name`.
    pub async fn sight(&self, sign: Sign, name: &str) {
        self.lookout.post(sign, name).bell.watchers.notified().await;
    }

    pub(super) async fn shows(&self, sign: Sign, name: &str) -> Result<bool> {
        Ok(!self.store.read().await?.showing(sign, &[name], now()).await?.is_empty())
    }

    /// Tries `take` whenever something is on offer, until it gets any, `patience` is used up or a shutdown begins.
    pub(super) async fn take_offer<T, F: Future<Output = store::Result<Vec<T>>>>(
        &self,
        (offer, name): (Sign, &str),
        patience: Duration,
        take: impl Fn() -> F,
    ) -> Result<Vec<T>> {
        let (post, deadline) = (self.lookout.post(offer, name), tokio::time::Instant::now() + patience);
        loop {
            // Reading first spares the write lock.
            let taken = if self.shows(offer, name).await? { store::retrying(&take).await? } else { Vec::new() };
            if !taken.is_empty() {
                post.bell.takers.notify_one();
                return Ok(taken);
            }
            if patience.is_zero() || !self.before(deadline, post.bell.takers.notified()).await {
                return Ok(taken);
            }
        }
    }

    /// Whether `event` came before the deadline and before a shutdown.
    pub(super) async fn before(&self, deadline: tokio::time::Instant, event: impl Future<Output = ()>) -> bool {
        tokio::select! {
            biased;
            () = self.stopping.cancelled() => false,
            () = tokio::time::sleep_until(deadline) => false,
            () = event => true,
        }
    }
}
