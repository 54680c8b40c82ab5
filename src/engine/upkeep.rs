//! What nobody asks for: freeing the runs of dead processes, and letting decisions expire.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Engine, Error, Result, Which, now};
use crate::domain::run::Run;
use crate::domain::time::Time;
use crate::store::RunKey;

const EVERY: Duration = Duration::from_millis(250);

pub(super) async fn keep_tidy(engine: Arc<Engine>) {
    let mut failing = false;
    loop {
        let result = engine.tidy().await;
        if let (Err(error), false) = (&result, failing) {
            tracing::warn!("cannot recover runs or expire decisions, and will keep trying: {error}");
        }
        failing = result.is_err();
        tokio::time::sleep(EVERY).await;
    }
}

impl Engine {
    pub(super) async fn tidy(self: &Arc<Self>) -> Result<()> {
        for node in self.store.dead_owners().await? {
            let runs = self.store.read().await?.runs_owned_by(&node).await?;
            for key in runs {
                self.free(key, node.as_str().into()).await?;
            }
        }
        if self.roster.has_strays.swap(false, Ordering::Relaxed) {
            self.free_strays().await.inspect_err(|_| self.roster.has_strays.store(true, Ordering::Relaxed))?;
        }
        let expired = self.store.read().await?.runs_with_expired_decisions(now()).await?;
        for key in expired {
            self.nudge(key, Run::expire).await?;
        }
        Ok(())
    }

    async fn free_strays(self: &Arc<Self>) -> Result<()> {
        let node = self.store.node();
        let runs = self.store.read().await?.runs_owned_by(&node).await?;
        for key in runs {
            if let Some(_seat) = self.seat(key) {
                self.free(key, node.clone()).await?;
            }
        }
        Ok(())
    }

    async fn free(self: &Arc<Self>, key: RunKey, former_owner: Arc<str>) -> Result<()> {
        const CAVEAT: &str = "; that server was frozen or cut off if it did not die, and may still act";
        let caveat = if self.store.may_still_act(&former_owner) { CAVEAT } else { "" };
        self.mend_files(key, &former_owner).await;
        self.nudge(key, move |run, now| {
            if run.state().owner.as_deref() == Some(&former_owner) {
                run.release(true, caveat, now);
            }
        })
        .await
    }

    /// One run that is gone or unreadable must not hold up the others.
    async fn nudge(
        self: &Arc<Self>,
        key: RunKey,
        change: impl Fn(&mut Run, Time) + Send + Sync + 'static,
    ) -> Result<()> {
        let change = move |run: &mut Run, now| {
            change(run, now);
            Ok(())
        };
        match self.amend(Which::Key(key), change).await {
            Ok(_) | Err(Error::NotFound(_) | Error::Store(crate::store::Error::Unreadable(_))) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
