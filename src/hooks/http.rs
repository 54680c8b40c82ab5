//! HTTP hooks: what is retried, and when a call's outcome is known.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use tokio::time::{sleep, timeout, timeout_at};

use super::client::{Connection, describe, retry_after};
use super::limits::{Limits, cut};
use super::mask::Secrets;
use super::{Call, Hooks, signature};
use crate::domain::call::{CallEnd, Outcome};
use crate::domain::input::MAX_BYTES;
use crate::domain::spec::forms::TextOr;
use crate::domain::spec::{Hook, HttpHook, Secret};
use crate::domain::text;
use crate::domain::time::Period;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A server that asks for a longer wait gets no retry.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Why an attempt gave no reply.
enum Fault {
    /// It was never sent, and would fare no better a second time.
    Unsendable(String),
    NoConnection(String),
    Broken(String),
    Status {
        status: StatusCode,
        body: Vec<u8>,
        wait: Option<Duration>,
    },
    Malformed(String),
    Silent(Period),
}

impl Fault {
    /// Whether the request surely had no effect.
    fn is_known(&self) -> bool {
        match self {
            Fault::Unsendable(_) | Fault::NoConnection(_) => true,
            Fault::Status { status, .. } => status.is_client_error() && *status != StatusCode::REQUEST_TIMEOUT,
            Fault::Broken(_) | Fault::Malformed(_) | Fault::Silent(_) => false,
        }
    }

    fn is_retried(&self, repeatable: bool) -> bool {
        match self {
            Fault::NoConnection(_) | Fault::Status { status: StatusCode::TOO_MANY_REQUESTS, .. } => true,
            Fault::Broken(_) | Fault::Status { status: StatusCode::REQUEST_TIMEOUT, .. } => repeatable,
            Fault::Status { status, .. } => repeatable && status.is_server_error(),
            Fault::Unsendable(_) | Fault::Malformed(_) | Fault::Silent(_) => false,
        }
    }

    fn describe(&self, secrets: &Secrets) -> String {
        let said = match self {
            Fault::Unsendable(why) => why.clone(),
            Fault::NoConnection(why) => format!("no connection: {why}"),
            Fault::Broken(why) => format!("the connection broke: {why}"),
            Fault::Malformed(why) => format!("malformed reply: {why}"),
            Fault::Silent(period) => format!("no output for {period}"),
            Fault::Status { status, .. } if status.is_redirection() => {
                format!("{status}, and redirects are not followed")
            }
            Fault::Status { status, body, .. } => format!("{status} {}", String::from_utf8_lossy(body)),
        };
        text::one_line(&secrets.mask(&said), 600)
    }
}

pub async fn call(hooks: &Hooks, call: &Call<'_>, hook: &Hook, http: &HttpHook) -> Outcome {
    let limits = Limits::starting_now(call);
    let post = match Post::prepare(hooks, call, hook, http) {
        Ok(post) => post,
        Err(why) => return CallEnd::Failed { error: format!("{hook}: {why}"), known: true }.into(),
    };
    let repeatable = hook.idempotent || !call.request.phase.has_effects();
    let (mut known, mut retries) = (true, 0);
    let end = loop {
        if call.cancel.is_cancelled() {
            // Between attempts that surely had no effect, an approval is still unused.
            return Outcome { withdrawn: known, ..CallEnd::Interrupted.into() };
        }
        let (deadline, overdue) = limits.deadline(hook);
        let fault = match call.cancel.run_until_cancelled(timeout_at(deadline, post.attempt())).await {
            None => break CallEnd::Interrupted,
            Some(Err(_)) => break cut(overdue),
            Some(Ok(Ok(end))) => break end,
            Some(Ok(Err(fault @ Fault::Silent(_)))) => break cut(fault.describe(&post.secrets)),
            Some(Ok(Err(fault))) => fault,
        };
        known &= fault.is_known();
        let asked = if let Fault::Status { wait, .. } = fault { wait } else { None };
        if !fault.is_retried(repeatable) || retries == hook.retry_limit() || asked > Some(LONGEST_RETRY_AFTER) {
            let tries = if retries > 0 { format!(" (tried {} times)", retries + 1) } else { String::new() };
            break CallEnd::Failed { error: format!("{hook}: {}{tries}", fault.describe(&post.all_secrets())), known };
        }
        let backoff =
            (FIRST_BACKOFF * (1 << retries.min(8))).min(LONGEST_BACKOFF).mul_f64(0.75 + fastrand::f64() / 2.0);
        match limits.within(sleep(asked.unwrap_or(backoff))).await {
            Ok(()) | Err(CallEnd::Interrupted) => retries += 1,
            Err(end) => break end,
        }
    };
    end.into()
}

/// A request that is ready to be sent any number of times.
struct Post<'a> {
    hooks: &'a Hooks,
    call: &'a Call<'a>,
    hook: &'a Hook,
    http: &'a HttpHook,
    headers: HeaderMap,
    body: Bytes,
    signing_secret: Option<String>,
    /// The values that came from the environment, which a reply must not carry into the journal.
    secrets: Secrets,
}

impl<'a> Post<'a> {
    fn prepare(hooks: &'a Hooks, call: &'a Call<'a>, hook: &'a Hook, http: &'a HttpHook) -> Result<Self, String> {
        let mut secrets = Secrets::passed_by(&call.site.spec);
        let mut reveal = |secret: &Secret| match secret {
            TextOr::Text(text) => Ok(text.clone()),
            TextOr::Table(from) => match std::env::var(&from.env) {
                Ok(value) => {
                    add_credential(&mut secrets, &from.env, &value);
                    Ok(value.trim().to_owned())
                }
                Err(_) => Err(format!("{} is not set where loopgate runs", from.env)),
            },
        };
        let value =
            |name: &str, text: &str| HeaderValue::try_from(text).map_err(|_| format!("{name} is not a valid header"));
        let mut headers = HeaderMap::with_capacity(8);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(parent) = call.traceparent {
            headers.insert("traceparent", value("traceparent", parent)?);
        }
        for (name, secret) in &http.headers {
            headers
                .insert(HeaderName::try_from(name).map_err(|error| error.to_string())?, value(name, &reveal(secret)?)?);
        }
        headers.insert("idempotency-key", value("Idempotency-Key", &call.request.idempotency_key)?);
        let signing_secret = http.secret.as_ref().map(reveal).transpose()?;
        let mut body = Vec::with_capacity(2048);
        serde_json::to_writer(&mut body, call.request).map_err(|error| error.to_string())?;
        Ok(Post { hooks, call, hook, http, headers, body: body.into(), signing_secret, secrets })
    }

    /// Adds what the spec spells out, since an error page may quote the request.
    fn all_secrets(self) -> Secrets {
        let mut secrets = self.secrets;
        for (name, secret) in &self.http.headers {
            if let TextOr::Text(text) = secret {
                add_credential(&mut secrets, name, text);
            }
        }
        if let Ok(url) = url::Url::parse(&self.http.url) {
            secrets.add("password", url.password().unwrap_or_default());
            secrets.add("query", url.query().unwrap_or_default());
            url.query_pairs().for_each(|(name, value)| secrets.add(&name, &value));
        }
        secrets
    }

    async fn attempt(&self) -> Result<CallEnd, Fault> {
        let connection = if self.call.approved { Connection::Fresh } else { Connection::Shared };
        let request = self.hooks.clients().post(&self.http.url, connection).await.map_err(Fault::Unsendable)?;
        let mut request = request.headers(self.headers.clone()).body(self.body.clone());
        if let Some(secret) = &self.signing_secret {
            let signed = signature::headers(secret, &self.call.request.idempotency_key, &self.body);
            for (name, value) in signed.map_err(|why| Fault::Unsendable(format!("the secret {why}")))? {
                request = request.header(name, value);
            }
        }
        let mut response = self.unless_silent(request.send()).await?;
        let (status, mut body) = (response.status(), Vec::new());
        while body.len() <= MAX_BYTES {
            match self.unless_silent(response.chunk()).await {
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Err(fault) if status.is_success() => return Err(fault),
                // The status of a refusal stands without its body.
                Ok(None) | Err(_) => break,
            }
        }
        if !status.is_success() {
            return Err(Fault::Status { status, body, wait: retry_after(response.headers()) });
        }
        let reply = self.secrets.read_reply(&body);
        let reply = reply.and_then(|reply| reply.check_complete(self.call.request.phase).map(|()| reply));
        reply.map(|reply| CallEnd::Replied(Arc::new(reply))).map_err(|invalid| Fault::Malformed(invalid.to_string()))
    }

    async fn unless_silent<T>(&self, io: impl Future<Output = reqwest::Result<T>>) -> Result<T, Fault> {
        let done = match self.hook.idle_timeout {
            Some(idle) => timeout(idle.0, io).await.map_err(|_| Fault::Silent(idle))?,
            None => io.await,
        };
        done.map_err(|error| match error {
            error if error.is_builder() => Fault::Unsendable(describe(error)),
            error if error.is_connect() => Fault::NoConnection(describe(error)),
            error => Fault::Broken(describe(error)),
        })
    }
}

/// A server may quote the token of `Bearer TOKEN` alone.
fn add_credential(secrets: &mut Secrets, name: &str, value: &str) {
    secrets.add(name, value);
    secrets.add(name, value.split_once(' ').map_or("", |(_, token)| token));
}
