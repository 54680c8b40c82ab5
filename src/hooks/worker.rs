//! Worker hooks: the call is posted as a job, and a worker's answer ends it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::time::timeout_at;

use super::limits::{Limits, cut};
use super::mask::Secrets;
use super::{Call, Hooks};
use crate::domain::call::{CallEnd, Outcome};
use crate::domain::job::{JobAnswer, JobBrief, JobEnd, JobFailure, NewJob};
use crate::domain::spec::Hook;
use crate::domain::text;

/// Where jobs wait for workers.
pub trait JobBoard: Send + Sync {
    /// Posts the job, and returns once there is nothing more to wait for. It may be dropped at any point.
    fn attend<'a>(&'a self, job: &'a NewJob) -> BoxFuture<'a, ()>;
    /// Takes the job off offer.
    fn close<'a>(&'a self, job: &'a NewJob) -> BoxFuture<'a, JobEnd>;
}

pub async fn call(hooks: &Hooks, call: &Call<'_>, hook: &Hook, worker: &str) -> Outcome {
    let Some(board) = hooks.board.get().and_then(std::sync::Weak::upgrade) else { return CallEnd::Interrupted.into() };
    let job = job_of(call, hook, worker);
    let (deadline, overdue) = Limits::starting_now(call).deadline(hook);
    let waited = call.cancel.run_until_cancelled(timeout_at(deadline, board.attend(&job))).await;
    let failed = |what: String, known| CallEnd::Failed { error: format!("{hook}: {what}"), known };
    let secrets = Secrets::passed_by(&call.site.spec);
    let end = match (board.close(&job).await, waited) {
        (JobEnd::Answered(JobAnswer::Reply(reply)), _) => match secrets.read_reply(reply.to_string().as_bytes()) {
            Ok(reply) => CallEnd::Replied(Arc::new(reply)),
            Err(invalid) => failed(format!("malformed reply: {invalid}"), false),
        },
        (JobEnd::Answered(JobAnswer::Failure(JobFailure { error, known })), _) => {
            failed(text::clip(&secrets.mask(&error), 4000).into(), known)
        }
        (JobEnd::Left, _) => CallEnd::Interrupted,
        (JobEnd::Unclaimed, Some(Err(_))) if call.approved => {
            failed(format!("{overdue}, and no worker had claimed it"), true)
        }
        (JobEnd::Unclaimed, None | Some(Ok(()))) => return Outcome { withdrawn: true, ..CallEnd::Interrupted.into() },
        (_, None) => CallEnd::Interrupted,
        (JobEnd::Unclaimed, Some(Err(_))) => cut(format!("{overdue}, and no worker `{worker}` had claimed it")),
        (JobEnd::Unanswered(_), Some(Err(_))) => cut(overdue),
        (JobEnd::Unanswered(owner), Some(Ok(()))) => {
            failed(format!("{} claimed it, and let its lease lapse", text::one_line(&owner, 200)), false)
        }
    };
    end.into()
}

fn job_of(call: &Call<'_>, hook: &Hook, worker: &str) -> NewJob {
    let (request, spec) = (call.request, &call.site.spec);
    // The hooks of a list share a key, and an iteration that starts over may have gathered or seen something else.
    let place = call.hooks.iter().position(|listed| std::ptr::eq(listed, hook));
    let facts =
        (!call.approved).then(|| (spec.gather.as_ref().map(|_| &request.action), &request.observation, &request.extra));
    let is_repeatable = hook.idempotent || !call.approved;
    NewJob {
        id: format!("{}-{}", call.site.run, text::fingerprint(&json!([request.idempotency_key, place, facts]))),
        run: call.site.run,
        worker: worker.into(),
        max_claims: if is_repeatable { 1 + u64::from(hook.retry_limit()) } else { 1 },
        brief: JobBrief {
            request: request.clone(),
            prompt: call.prompt.filter(|prompt| *prompt != text::of_value(&request.action)).map(String::from),
            approved: call.approved,
            traceparent: call.traceparent.map(String::from),
            idle_timeout: hook.idle_timeout,
        },
    }
}
