//! Pushes wakes to the recipients that have a URL. A push is a claim like any other, so two
//! processes never send one at once, and between attempts the wake can be pulled.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Engine, Result, Role, now};
use crate::domain::notice;
use crate::domain::recipient::{PushFormat, Recipient};
use crate::domain::time::Period;
use crate::domain::wake::{Attempt, Wake};
use crate::hooks::client::{Connection, describe, retry_after};
use crate::hooks::signature;
use crate::store::{Claim, Sign, Topic, retrying};

/// The least that Standard Webhooks advises.
const TIMEOUT: Duration = Duration::from_secs(15);
const LEASE: Duration = Duration::from_secs(18);
/// How long a process that is exiting waits for receivers.
const LAST_CALL: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_mins(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);
const JSON_PUSHES_AT_ONCE: usize = 16;
const ATTEMPTS_KEPT: usize = 20;

type Claimed = (Arc<Recipient>, Wake);

struct Failure {
    status: Option<u16>,
    error: String,
    /// How long the receiver asked to be left alone.
    wait: Duration,
}

impl From<String> for Failure {
    fn from(error: String) -> Self {
        Failure { status: None, error, wait: Duration::ZERO }
    }
}

/// Keeps a task for each recipient, so that a dead one delays no other.
pub(super) async fn keep_pushing(engine: Arc<Engine>) {
    if engine.config.role == Role::Client {
        return;
    }
    let mut changes = engine.store.hub().watch(Topic::Recipients);
    let mut served: HashMap<String, DropGuard> = HashMap::new();
    loop {
        if let Ok(names) = engine.pushed_recipients().await {
            let keep = |name: String| {
                let guard = served.remove(&name).unwrap_or_else(|| {
                    let removed = CancellationToken::new();
                    engine.tasks.spawn(serve(engine.clone(), name.clone(), removed.clone()));
                    removed.drop_guard()
                });
                (name, guard)
            };
            served = names.into_iter().map(keep).collect();
        }
        _ = timeout(Duration::from_secs(2), changes.changed()).await;
    }
}

/// `over` is cancelled when the recipient loses its URL, or a shutdown begins.
async fn serve(engine: Arc<Engine>, name: String, over: CancellationToken) {
    let mut failing = false;
    while !over.is_cancelled() {
        let rest = engine
            .push_due(&name, async {
                over.cancelled().await;
                sleep(LAST_CALL).await
            })
            .await;
        if let (Err(error), false) = (&rest, failing) {
            tracing::warn!("cannot push wakes to `{name}`, and will keep trying: {error}");
        }
        failing = rest.is_err();
        match rest.unwrap_or(Some(FIRST_BACKOFF)) {
            Some(Duration::ZERO) => None,
            Some(rest) => over.run_until_cancelled(sleep(rest)).await,
            None => over.run_until_cancelled(engine.sight(Sign::Push, &name)).await,
        };
    }
}

impl Engine {
    async fn pushed_recipients(&self) -> Result<Vec<String>> {
        Ok(self.store.read().await?.pushed_recipients().await?)
    }

    /// For a command that is about to exit, and may leave no other process to push.
    pub(super) async fn push_last_wakes(&self) {
        if self.config.role != Role::Foreground {
            return;
        }
        let deadline = tokio::time::Instant::now() + LAST_CALL;
        let drain = async |name: String| {
            while matches!(self.push_due(&name, tokio::time::sleep_until(deadline)).await, Ok(Some(Duration::ZERO)))
                && deadline.elapsed().is_zero()
            {}
        };
        join_all(self.pushed_recipients().await.unwrap_or_default().into_iter().map(drain)).await;
    }

    /// Pushes one batch. Says how long the receiver should be left alone, or `None` if nothing was due.
    async fn push_due(&self, name: &str, give_up: impl Future<Output = ()>) -> Result<Option<Duration>> {
        let batch = self.claim_pushes(name).await?;
        let give_up = futures_util::FutureExt::shared(give_up);
        let pushes = batch.into_iter().map(|(recipient, wake)| self.push(recipient, wake, give_up.clone()));
        let rests: Result<Vec<_>> = join_all(pushes).await.into_iter().collect();
        Ok(rests?.into_iter().min())
    }

    async fn claim_pushes(&self, name: &str) -> Result<Vec<Claimed>> {
        if !self.shows(Sign::Push, name).await? {
            return Ok(Vec::new());
        }
        let mut tx = self.store.begin().await?;
        let Some(recipient) = tx.recipient(name).await?.filter(|recipient| recipient.url.is_some()).map(Arc::new)
        else {
            return Ok(Vec::new());
        };
        // People read messages in order, and chat services limit their rate.
        let limit = if recipient.format == PushFormat::Json { JSON_PUSHES_AT_ONCE } else { 1 };
        let wakes =
            tx.claim_wakes(Sign::Push, Claim { name, owner: "loopgate:push", limit, lease: LEASE }, now()).await?;
        tx.commit().await?;
        Ok(wakes.into_iter().map(|wake| (recipient.clone(), self.linked(wake))).collect())
    }

    /// Makes one attempt and records it. Says how long the receiver should be left alone.
    async fn push(
        &self,
        recipient: Arc<Recipient>,
        mut wake: Wake,
        give_up: impl Future<Output = ()>,
    ) -> Result<Duration> {
        let (at, number) = (now(), wake.attempts.last().map_or(1, |last| last.number.saturating_add(1)));
        let sent = tokio::select! {
            sent = self.send(&recipient, &wake) => sent,
            () = sleep(TIMEOUT) => Err(format!("no answer within {}", Period(TIMEOUT)).into()),
            () = give_up => Err("no answer before loopgate stopped waiting".to_owned().into()),
        };
        let (attempt, rest) = match sent {
            Ok(status) => {
                wake.next_attempt_at = None;
                (Attempt { number, at, status: Some(status), error: None }, Duration::ZERO)
            }
            Err(Failure { status, error, wait }) => {
                if number == 1 {
                    tracing::warn!(wake = wake.id, "cannot push to `{}`, and will try again: {error}", wake.recipient);
                }
                let backoff = (FIRST_BACKOFF * (1 << (number - 1).min(10))).min(LONGEST_BACKOFF);
                wake.next_attempt_at = Some(now() + backoff.mul_f64(0.8 + fastrand::f64() * 0.4).max(wait));
                (Attempt { number, at, status, error: Some(error) }, wait.clamp(FIRST_BACKOFF, Duration::from_mins(1)))
            }
        };
        wake.attempts.push(attempt);
        wake.attempts.drain(..wake.attempts.len().saturating_sub(ATTEMPTS_KEPT));
        let record = || async {
            let mut tx = self.store.begin().await?;
            tx.record_push(&wake, now()).await?;
            tx.commit().await
        };
        retrying(record).await?;
        Ok(rest)
    }

    async fn send(&self, recipient: &Recipient, wake: &Wake) -> Result<u16, Failure> {
        let notice::Push { mut headers, body } = notice::push(wake, recipient.format);
        match &recipient.secret {
            Some(secret) => {
                headers.extend(signature::headers(secret, &wake.id, body.as_bytes()).map_err(String::from)?)
            }
            None => headers.push(signature::id_header(&wake.id)),
        }
        let request =
            self.hooks.clients().post(recipient.url.as_deref().unwrap_or_default(), Connection::Shared).await?;
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut response = request.body(body).send().await.map_err(describe)?;
        let status = response.status();
        if status.is_success() {
            return Ok(status.as_u16());
        }
        let wait = retry_after(response.headers()).unwrap_or(match (status, recipient.format) {
            // It wants no more. A Slack channel that is archived can be opened again, though.
            (StatusCode::GONE, _) => LONGEST_RETRY_AFTER,
            // ntfy names no time, and bans an address that keeps trying after a refusal.
            (_, PushFormat::Ntfy) if status.is_client_error() => Duration::from_mins(1),
            _ => Duration::ZERO,
        });
        let start = timeout(Duration::from_secs(1), response.chunk()).await.ok().and_then(|read| read.ok()?);
        let cause = match notice::refusal(recipient.format, &start.unwrap_or_default()) {
            _ if status.is_redirection() => ", and redirects are not followed".into(),
            Some(cause) => format!(": {cause}"),
            None => String::new(),
        };
        let error = format!("the receiver answered {status}{cause}");
        Err(Failure { status: Some(status.as_u16()), error, wait: wait.min(LONGEST_RETRY_AFTER) })
    }
}
