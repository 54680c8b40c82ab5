//! The calls that wait for workers.

use super::claims::parts;
use super::sql::json;
use super::{Claim, Conn, Result, RunKey, Sign, Topic, Tx};
use crate::domain::call::Phase;
use crate::domain::job::{JobAnswer, JobBrief, JobEnd, NewJob};
use crate::domain::time::Time;

impl Conn {
    /// The phase of the job that this receipt was given for.
    pub async fn job_phase(&mut self, receipt: &str) -> Result<Option<Phase>> {
        let Some((pk, nonce)) = parts(receipt) else { return Ok(None) };
        let row = self.one(sql!("SELECT phase FROM jobs WHERE pk = $1 AND nonce = $2", pk, nonce)).await?;
        row.map(|row| row.json(0)).transpose()
    }

    pub async fn has_claimed_jobs(&mut self) -> Result<bool> {
        Ok(self.one(sql!("SELECT pk FROM jobs WHERE status = 'undelivered' AND claims > 0 LIMIT 1")).await?.is_some())
    }
}

impl Tx {
    /// Offers a job, or takes over the one that an earlier owner of the run left, however far it has come.
    pub async fn post_job(&mut self, job: &NewJob, node: &str) -> Result<()> {
        // A node that has lost the run must not offer an approved call a second time.
        let owns = sql!("SELECT pk FROM runs WHERE pk = $1 AND owner = $2 /*pg FOR SHARE*/", job.run, node);
        if job.brief.approved && self.one(owns).await?.is_none() {
            return Ok(());
        }
        let post = "INSERT INTO jobs (id, run, node, worker, phase, max_claims, brief) VALUES ($1, $2, $3, $4, $5, $6, $7) \
                    ON CONFLICT (id) DO UPDATE SET node = excluded.node";
        let (phase, brief) = (json(&job.phase()), json(&job.brief));
        self.execute(sql!(post, &job.id, job.run, node, &job.worker, phase, job.max_claims, brief)).await?;
        // What an earlier owner left and this one has not asked for is of no more use.
        let tidy = "DELETE FROM jobs WHERE run = $1 AND node <> $2 AND EXISTS (SELECT 1 FROM runs WHERE runs.pk = $1 AND runs.owner = $2)";
        self.execute(sql!(tidy, job.run, node)).await?;
        self.notify(Topic::Offers);
        Ok(())
    }

    /// Gives each one's receipt, how often it has now been claimed, and its brief.
    pub async fn claim_jobs(&mut self, claim: Claim<'_>, now: Time) -> Result<Vec<(String, u64, JobBrief)>> {
        let rows = self.claim(("jobs", Sign::Job), claim, "claims, brief", now).await?;
        let mut jobs = Vec::new();
        for (receipt, row) in rows {
            let brief: JobBrief = row.json(2)?;
            let lease = brief.lease(claim.lease);
            if lease < claim.lease {
                let shorten = "UPDATE jobs SET lease = $2, lease_until = $3 WHERE pk = $1";
                self.execute(sql!(shorten, row.get::<i64>(0)?, Time(0) + lease, now + lease)).await?;
            }
            jobs.push((receipt, row.count(1)?, brief));
        }
        Ok(jobs)
    }

    /// Starts a claim's lease afresh, and says when it will end. `None` if the claim no longer holds.
    pub async fn renew_job(&mut self, receipt: &str, now: Time) -> Result<Option<Time>> {
        let Some((pk, nonce)) = parts(receipt) else { return Ok(None) };
        let text = "UPDATE jobs SET lease_until = $3 + lease WHERE pk = $1 AND nonce = $2 AND lease_until > $3 RETURNING lease_until";
        self.one(sql!(text, pk, nonce, now)).await?.map_or(Ok(None), |row| row.time(0))
    }

    /// Starts every lease afresh, since no worker could renew one while there was no server.
    pub async fn renew_all_jobs(&mut self, now: Time) -> Result<()> {
        let text = "UPDATE jobs SET lease_until = $1 + lease WHERE pk IN \
                    (SELECT pk FROM jobs WHERE status = 'undelivered' AND claims > 0 /*pg FOR UPDATE SKIP LOCKED*/)";
        self.execute(sql!(text, now)).await.map(drop)
    }

    /// Says whether the claim still held.
    pub async fn answer_job(&mut self, receipt: &str, answer: &JobAnswer, now: Time) -> Result<bool> {
        let Some(pk) = self.confirm("jobs", &[receipt], now).await?.pop() else { return Ok(false) };
        self.execute(sql!("UPDATE jobs SET answer = $2 WHERE pk = $1", pk, json(answer))).await?;
        self.notify(Topic::Offers);
        Ok(true)
    }

    /// Takes a job off offer if no worker has ever had it.
    pub async fn withdraw_unclaimed_job(&mut self, id: &str) -> Result<()> {
        self.notify(Topic::Offers);
        self.execute(sql!("UPDATE jobs SET status = 'withdrawn' WHERE id = $1 AND claims = 0", id)).await.map(drop)
    }

    /// Takes a job off offer, and says how it stood. With `leave_open`, one that has no answer stays as it is.
    pub async fn close_job(&mut self, job: &NewJob, node: &str, leave_open: bool) -> Result<JobEnd> {
        let found = sql!("SELECT node, owner, answer FROM jobs WHERE id = $1 /*pg FOR UPDATE*/", &job.id);
        let row = self.one(found).await?;
        let end = match row {
            Some(row) if row.get::<&str>(0)? != node => return Ok(JobEnd::Left),
            Some(row) if row.get::<Option<&str>>(2)?.is_some() => JobEnd::Answered(row.json(2)?),
            _ if leave_open => return Ok(JobEnd::Left),
            Some(row) => row.get::<Option<String>>(1)?.map_or(JobEnd::Unclaimed, JobEnd::Unanswered),
            None => JobEnd::Unclaimed,
        };
        // An approved job that a worker has had outlives the call, so that a crash before its outcome is in the journal cannot repeat it.
        let close = if job.brief.approved && !matches!(end, JobEnd::Unclaimed) {
            "UPDATE jobs SET status = 'withdrawn', lease_until = 0 WHERE id = $1 AND status = 'undelivered'"
        } else {
            "DELETE FROM jobs WHERE id = $1"
        };
        self.execute(sql!(close, &job.id)).await.map(|_| end)
    }

    pub(super) async fn delete_jobs(&mut self, runs: Vec<RunKey>) -> Result<()> {
        let statements = self.batches("DELETE FROM jobs WHERE run IN (", runs.into_iter().map(|run| params![run]), ")");
        self.execute_each(statements).await.map(drop)
    }
}
