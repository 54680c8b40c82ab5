//! `loopgate worker`: makes a command a worker.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use futures_util::future::join_all;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Global;
use super::client::{self, Client, is_passing};
use super::signals::Signals;
use super::term::quoted;
use crate::api::problem::Problem;
use crate::api::work::{Job, JobClaim};
use crate::domain::call::{Allowance, CallEnd, Reply};
use crate::domain::input::from_value;
use crate::domain::job::JobFailure;
use crate::domain::spec::{Hook, HookKind, Spec};
use crate::domain::time::Period;
use crate::hooks::{self, Call, Hooks, Site};

const WAIT: Period = Period::seconds(25);
const RETRY: Duration = Duration::from_millis(250);
/// A connection can die without a word, so no request is waited for longer.
const SILENCE: Duration = Duration::from_secs(45);

#[derive(Args)]
pub struct Worker {
    /// The name in the hook, as in `act = { worker = "NAME" }`
    #[arg(value_parser = client::name)]
    name: String,
    /// How many calls to work on at once
    #[arg(long, default_value = "1", value_name = "N")]
    concurrency: NonZeroUsize,
    /// How long after its last heartbeat this worker counts as gone
    #[arg(long, default_value = "30s", value_name = "DURATION")]
    lease: Period,
    /// What to run for each call, as a shell hook would be. A single word is read by `sh -c`
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

struct Shift {
    client: Client,
    claim: JobClaim,
    hooks: Hooks,
    hook: Hook,
    spec: Arc<Spec>,
    /// Claim no more.
    closing: CancellationToken,
    /// End the calls in hand.
    quitting: CancellationToken,
}

impl Worker {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let command = match self.command.as_slice() {
            [text] => text.clone(),
            words => words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "),
        };
        // The hook's timeout is the server's to keep: when it is up, the next heartbeat is refused.
        let hook = Hook { timeout: Some(Period(Duration::from_hours(24 * 3650))), ..HookKind::Shell(command).into() };
        hook.validate()?;
        let scratch = tempfile::Builder::new().prefix("loopgate-worker-").tempdir()?;
        let options =
            hooks::Options { data: scratch.path().into(), max_processes: self.concurrency.get(), node_lock: None };
        let owner = format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id());
        let shift = Shift {
            client: global.client().await?,
            claim: JobClaim { worker: self.name, owner: Some(owner), wait: Some(WAIT), lease: Some(self.lease) },
            hooks: Hooks::new(options)?,
            spec: Arc::new(from_value(json!({"verify": hook}))?),
            hook,
            closing: CancellationToken::new(),
            quitting: CancellationToken::new(),
        };
        let mut signals = Signals::catch()?;
        let (closing, quitting) = (shift.closing.clone(), shift.quitting.clone());
        tokio::spawn(async move {
            for (stage, news) in
                [(closing, "finishing the calls in hand; signal again to end them"), (quitting, "ending them")]
            {
                signals.next().await;
                tell!("{news}");
                stage.cancel();
            }
        });
        tell!("waiting for calls to worker `{}`", shift.claim.worker);
        let desks = (1..).take(self.concurrency.get()).map(|desk| shift.work(desk));
        join_all(desks).await.into_iter().collect::<anyhow::Result<()>>().map(|()| ExitCode::SUCCESS)
    }
}

impl Shift {
    /// Claims and answers one call after another. `desk` names the log.
    async fn work(&self, desk: i64) -> anyhow::Result<()> {
        let _close_the_others = self.closing.drop_guard_ref();
        let (spec, dir) = (self.spec.clone(), Some(std::env::current_dir()?));
        let site = Site { spec, run: desk, dir, inherit_env: true, env: Default::default(), writable: Vec::new() };
        while let Some(claimed) =
            self.closing.run_until_cancelled(self.post::<Option<Job>>("/work/claim", &self.claim)).await
        {
            let Some(job) = claimed? else {
                // A server that is shutting down answers at once.
                sleep(RETRY).await;
                continue;
            };
            let end = self.perform(&site, &job).await;
            let request = &job.brief.request;
            let result = self.report(&job, end).await.unwrap_or_else(|error| format!("not accepted: {error:#}"));
            tell!("{} {}: {result}", request.run_id, request.phase.as_str());
            self.hooks.logs().delete_run(desk).await?;
        }
        Ok(())
    }

    /// Runs the command for as long as the claim holds.
    async fn perform(&self, site: &Site, job: &Job) -> CallEnd {
        let (cancel, meter) = (self.quitting.child_token(), tokio::sync::watch::Sender::default());
        let call = self.hooks.call(Call {
            site,
            hooks: std::slice::from_ref(&self.hook),
            request: &job.brief.request,
            log: "output",
            prompt: job.brief.prompt.as_deref(),
            diff: None,
            dir: None,
            approved: job.brief.approved,
            allowance: Allowance::default(),
            continuation: None,
            cancel: &cancel,
            meter: &meter,
            traceparent: job.brief.traceparent.as_deref(),
        });
        let heartbeats = async {
            let (path, every) =
                (format!("/work/{}/heartbeat", job.receipt), (job.lease.0 / 4).min(Duration::from_secs(2)));
            loop {
                sleep(every).await;
                let beat = timeout(job.lease.0 / 2, self.client.post::<IgnoredAny>(&path, &json!({}))).await;
                if beat.is_ok_and(|beat| beat.is_err_and(|error| !is_passing(&error))) {
                    cancel.cancel();
                    return std::future::pending().await;
                }
            }
        };
        tokio::select! {
            outcome = call => outcome.end,
            end = heartbeats => end,
        }
    }

    /// Sends what came of a call, and says it in a few words.
    async fn report(&self, job: &Job, end: CallEnd) -> anyhow::Result<String> {
        let send = async |route: &str, body: Value| {
            let path = format!("/work/{}/{route}", job.receipt);
            let sent = self.quitting.run_until_cancelled(self.post::<IgnoredAny>(&path, &body)).await;
            sent.unwrap_or_else(|| Err(anyhow::anyhow!("the worker was told to quit")))
        };
        let failure = match end {
            CallEnd::Replied(reply) => match send("reply", as_json(&reply)).await {
                Err(error) if error.downcast_ref::<Problem>().is_some_and(|p| matches!(p.status, 400 | 413 | 422)) => {
                    JobFailure { error: format!("its reply was refused: {error}"), known: false }
                }
                sent => return sent.map(|_| verdict(&reply).into()),
            },
            CallEnd::Failed { error, known } => JobFailure { error, known },
            // The claim is lost already, or is left to lapse so that another worker may take the call.
            _ => return Ok("ended before it was done".into()),
        };
        send("fail", json!(failure)).await.map(|_| failure.error)
    }

    /// Tries until a server answers.
    async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        let mut has_told = false;
        loop {
            match timeout(SILENCE, self.client.post(path, body)).await {
                Ok(Err(error)) if is_passing(&error) => {
                    if !std::mem::replace(&mut has_told, true) {
                        tell!("{error:#}; trying until it answers");
                    }
                    sleep(RETRY).await;
                }
                Ok(answer) => return answer,
                Err(_) => {}
            }
        }
    }
}

fn verdict(reply: &Reply) -> &'static str {
    let has_failed = reply.failed == Some(true) || reply.goal_met.or(reply.approved) == Some(false);
    if has_failed { "failed" } else { "done" }
}

fn as_json(reply: &Reply) -> Value {
    let mut fields = json!(reply);
    if let Some(fields) = fields.as_object_mut() {
        // A null action is an answer, unlike a missing one.
        fields.retain(|name, value| !value.is_null() || (name == "action" && reply.action.is_some()));
    }
    fields
}
