//! The job board: runs post their worker hooks' calls in the store, where any process can hand them out.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Engine, Result, Role, now};
use crate::domain::job::{JobBrief, JobEnd, NewJob};
use crate::hooks::JobBoard;
use crate::store::{self, Claim, Sign};

impl JobBoard for Engine {
    fn attend<'a>(&'a self, job: &'a NewJob) -> BoxFuture<'a, ()> {
        Box::pin(async {
            let attending = async {
                self.persevere(|| self.post_job(job)).await;
                tokio::select! {
                    () = self.sight(Sign::JobOver, &job.id) => {}
                    _ = self.persevere(|| self.withdraw_on_halt(job)), if job.brief.approved => {}
                }
            };
            // The job is in the store, so a shutdown need not wait even for an approved one.
            self.stopping.run_until_cancelled(attending).await;
        })
    }

    fn close<'a>(&'a self, job: &'a NewJob) -> BoxFuture<'a, JobEnd> {
        let closing = move || async move {
            let mut tx = self.store.begin().await?;
            let end = tx.close_job(job, &self.store.node(), self.stopping.is_cancelled()).await?;
            tx.commit().await.map(|()| end)
        };
        Box::pin(async move { self.persevere(closing).await.unwrap_or(JobEnd::Left) })
    }
}

impl Engine {
    /// Tries until the store answers, or a shutdown begins.
    async fn persevere<T, F: Future<Output = store::Result<T>>>(&self, attempt: impl Fn() -> F) -> Option<T> {
        loop {
            match store::retrying(&attempt).await {
                Ok(value) => return Some(value),
                Err(error) => tracing::warn!("a worker's job waits for the store: {error}"),
            }
            self.stopping.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await?;
        }
    }

    async fn post_job(&self, job: &NewJob) -> store::Result<()> {
        let mut tx = self.store.begin().await?;
        tx.post_job(job, &self.store.node()).await?;
        tx.commit().await
    }

    /// A pause or cancel waits for an approved call in flight, but one that no worker has claimed is not.
    /// It returns only with an error.
    async fn withdraw_on_halt(&self, job: &NewJob) -> store::Result<()> {
        let mut head = self.store.watch_run(job.run).await?;
        loop {
            let run = self.store.read().await?.run_by_key(job.run).await?;
            if run.is_some_and(|run| run.state().requested.is_some()) {
                let mut tx = self.store.begin().await?;
                tx.withdraw_unclaimed_job(&job.id).await?;
                tx.commit().await?;
            }
            head.changed().await;
        }
    }

    /// The oldest job on offer: its receipt, how often it has been claimed, and its brief.
    pub async fn claim_job(&self, claim: Claim<'_>, patience: Duration) -> Result<Option<(String, u64, JobBrief)>> {
        let take = || async {
            let mut tx = self.store.begin().await?;
            let jobs = tx.claim_jobs(claim, now()).await?;
            tx.commit().await?;
            Ok(jobs)
        };
        Ok(self.take_offer((Sign::Job, claim.name), patience, take).await?.pop())
    }

    pub(super) async fn open_job_board(self: &Arc<Self>) {
        self.hooks.use_job_board(Arc::<Engine>::downgrade(self));
        if self.config.role == Role::Server {
            self.renew_all_jobs().await.unwrap_or_else(|error| tracing::warn!("cannot renew workers' leases: {error}"));
        }
    }

    async fn renew_all_jobs(&self) -> Result<()> {
        if self.store.read().await?.has_claimed_jobs().await? {
            let mut tx = self.store.begin().await?;
            tx.renew_all_jobs(now()).await?;
            tx.commit().await?;
        }
        Ok(())
    }
}
