//! A hook: the user's code for one phase.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use base64::Engine;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::forms::TextOr;
use crate::domain::input::{Invalid, check_name, require};
use crate::domain::time::Period;

/// What stands in for a secret wherever one would be shown.
pub const MASK: &str = "***";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "TextOr<HookTable>", into = "TextOr<HookTable>")]
pub struct Hook {
    pub kind: HookKind,
    pub timeout: Option<Period>,
    pub idle_timeout: Option<Period>,
    pub retries: Option<u32>,
    pub idempotent: bool,
}

schema_of!(Hook as TextOr<HookTable>);

#[derive(Debug, Clone, PartialEq)]
pub enum HookKind {
    Shell(String),
    Http(HttpHook),
    Worker(String),
    Agent(AgentHook),
    Replies(Vec<Value>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct HttpHook {
    pub url: String,
    pub headers: BTreeMap<String, Secret>,
    pub secret: Option<Secret>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AgentHook {
    pub name: AgentName,
    pub model: Option<String>,
    pub args: Vec<String>,
    pub prices: Option<Prices>,
}

words! {
    /// Also the name of its program.
    pub enum AgentName {
        Claude = "claude",
        Codex = "codex",
        Gemini = "gemini",
        Opencode = "opencode",
    }
}

/// US dollars per million tokens, for an agent that reports no cost.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    /// Default: as `input`.
    pub cache_read: Option<f64>,
    /// Default: as `input`.
    pub cache_write: Option<f64>,
}

/// A value written out, or `{env = "NAME"}` to read it from loopgate's environment at each call.
pub type Secret = TextOr<FromEnv>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FromEnv {
    pub env: String,
}

/// The key inside a Standard Webhooks secret.
pub fn signing_key(secret: &str) -> Result<Vec<u8>, &'static str> {
    let key = secret.strip_prefix("whsec_").and_then(|key| base64::prelude::BASE64_STANDARD.decode(key).ok());
    key.filter(|key| !key.is_empty()).ok_or("must be `whsec_` followed by a key in base64")
}

/// Checks a URL that loopgate will post to.
pub fn check_url(field: &str, url: &str) -> Result<(), Invalid> {
    let web = url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    require(web, field, "must be a URL that starts with http:// or https://")
}

/// A hook as a table. It has exactly one of `shell`, `http`, `worker`, `agent` and `replies`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default, expecting = "a command, or a table such as {http = \"URL\"}")]
pub struct HookTable {
    /// A command for `sh -c`.
    #[serde(skip_serializing_if = "Option::is_none")]
    shell: Option<String>,
    /// A URL to post the request to.
    #[serde(skip_serializing_if = "Option::is_none")]
    http: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, TextOr<FromEnv>>, inline)]
    headers: BTreeMap<String, Secret>,
    /// Signs each request as a Standard Webhook.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<TextOr<FromEnv>>, inline)]
    secret: Option<Secret>,
    /// The name under which workers claim this call.
    #[serde(skip_serializing_if = "Option::is_none")]
    worker: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<AgentName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    /// More arguments for the agent's command line.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    args: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prices: Option<Prices>,
    /// Canned replies: the nth at iteration n, the last repeating.
    #[serde(skip_serializing_if = "Option::is_none")]
    replies: Option<Vec<Value>>,
    /// Default: 60 s for HTTP, 1 h otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Period>,
    /// How long it may go without output.
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_timeout: Option<Period>,
    /// Default: 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    retries: Option<u32>,
    /// It is safe to call again with the same idempotency key.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    idempotent: bool,
}

impl TryFrom<TextOr<HookTable>> for Hook {
    type Error = &'static str;

    fn try_from(form: TextOr<HookTable>) -> Result<Self, Self::Error> {
        let table = match form {
            TextOr::Text(command) => return Ok(HookKind::Shell(command).into()),
            TextOr::Table(table) => table,
        };
        let HookTable { headers, secret, model, args, prices, timeout, idle_timeout, retries, idempotent, .. } = table;
        if table.http.is_none() && (!headers.is_empty() || secret.is_some()) {
            return Err("`headers` and `secret` belong to an `http` hook");
        }
        if table.agent.is_none() && (model.is_some() || !args.is_empty() || prices.is_some()) {
            return Err("`model`, `args` and `prices` belong to an `agent` hook");
        }
        let kind = match (table.shell, table.http, table.worker, table.agent, table.replies) {
            (Some(command), None, None, None, None) => HookKind::Shell(command),
            (None, Some(url), None, None, None) => HookKind::Http(HttpHook { url, headers, secret }),
            (None, None, Some(name), None, None) => HookKind::Worker(name),
            (None, None, None, Some(name), None) => HookKind::Agent(AgentHook { name, model, args, prices }),
            (None, None, None, None, Some(replies)) => HookKind::Replies(replies),
            _ => return Err("a hook needs exactly one of `shell`, `http`, `worker`, `agent` and `replies`"),
        };
        Ok(Hook { kind, timeout, idle_timeout, retries, idempotent })
    }
}

impl From<Hook> for TextOr<HookTable> {
    fn from(Hook { kind, timeout, idle_timeout, retries, idempotent }: Hook) -> Self {
        let plain = timeout.is_none() && idle_timeout.is_none() && retries.is_none() && !idempotent;
        let options = HookTable { timeout, idle_timeout, retries, idempotent, ..HookTable::default() };
        TextOr::Table(match kind {
            HookKind::Shell(command) if plain => return TextOr::Text(command),
            HookKind::Shell(command) => HookTable { shell: Some(command), ..options },
            HookKind::Http(HttpHook { url, headers, secret }) => {
                HookTable { http: Some(url), headers, secret, ..options }
            }
            HookKind::Worker(name) => HookTable { worker: Some(name), ..options },
            HookKind::Agent(AgentHook { name, model, args, prices }) => {
                HookTable { agent: Some(name), model, args, prices, ..options }
            }
            HookKind::Replies(replies) => HookTable { replies: Some(replies), ..options },
        })
    }
}

impl From<HookKind> for Hook {
    fn from(kind: HookKind) -> Self {
        Hook { kind, timeout: None, idle_timeout: None, retries: None, idempotent: false }
    }
}

impl Hook {
    pub fn command(&self) -> Option<&str> {
        if let HookKind::Shell(command) = &self.kind { Some(command) } else { None }
    }

    pub fn agent(&self) -> Option<&AgentHook> {
        if let HookKind::Agent(agent) = &self.kind { Some(agent) } else { None }
    }

    pub fn is_worker(&self) -> bool {
        matches!(self.kind, HookKind::Worker(_))
    }

    /// Whether it runs as a process on this machine.
    pub fn is_local(&self) -> bool {
        matches!(self.kind, HookKind::Shell(_) | HookKind::Agent(_))
    }

    pub fn time_limit(&self) -> Duration {
        let default = if matches!(self.kind, HookKind::Http(_)) { 60 } else { 3600 };
        self.timeout.unwrap_or(Period::seconds(default)).0
    }

    pub fn retry_limit(&self) -> u32 {
        self.retries.unwrap_or(3)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        for (field, period) in [("timeout", self.timeout), ("idle_timeout", self.idle_timeout)] {
            require(period != Some(Period::default()), field, "must be longer than 0")?;
        }
        require(self.retry_limit() <= 100, "retries", "must be at most 100")?;
        match &self.kind {
            HookKind::Shell(command) => check_command(command),
            HookKind::Http(http) => http.validate(),
            HookKind::Worker(name) => check_name("worker", name),
            HookKind::Agent(agent) => agent.validate(),
            HookKind::Replies(replies) => require(!replies.is_empty(), "replies", "is empty; give at least one reply"),
        }
    }

    /// Hides what must not be shown to those who can read the run.
    pub fn mask(&mut self) {
        let HookKind::Http(http) = &mut self.kind else { return };
        http.url = masked_url(&http.url);
        for secret in http.headers.values_mut().chain(&mut http.secret) {
            if let TextOr::Text(text) = secret {
                *text = MASK.into();
            }
        }
    }
}

/// Checks text that is to run under `sh -c`.
pub fn check_command(command: &str) -> Result<(), Invalid> {
    require(!command.trim().is_empty(), "", "the command is blank; write what to run")?;
    require(!command.contains('\0'), "", "a command cannot hold a NUL character")?;
    // Linux refuses a single argument of 128 KiB.
    require(command.len() <= 100_000, "", "a command holds at most 100,000 bytes; put it in a script")
}

/// A URL without its password and the values of its query.
pub fn masked_url(text: &str) -> String {
    let Ok(mut url) = url::Url::parse(text) else { return MASK.into() };
    if url.password().is_none() && url.query().is_none() {
        return text.into();
    }
    if url.password().is_some() {
        _ = url.set_password(Some(MASK));
    }
    let names: Vec<String> = url.query_pairs().map(|(name, _)| name.into_owned()).collect();
    if !names.is_empty() {
        url.query_pairs_mut().clear().extend_pairs(names.iter().map(|name| (name, MASK)));
    }
    url.into()
}

impl HttpHook {
    fn validate(&self) -> Result<(), Invalid> {
        check_url("http", &self.url)?;
        for (name, value) in &self.headers {
            let fault = |message| Invalid::new("", message).under(name).under("headers");
            http::HeaderName::try_from(name).map_err(|_| fault("is not a valid header name"))?;
            match value {
                TextOr::Text(text) => drop(
                    http::HeaderValue::try_from(text)
                        .map_err(|_| fault("a header cannot hold line breaks or control characters"))?,
                ),
                TextOr::Table(from) => super::check_passed_name(&from.env).map_err(fault)?,
            }
        }
        match &self.secret {
            Some(TextOr::Text(secret)) => signing_key(secret).map(drop),
            Some(TextOr::Table(from)) => super::check_passed_name(&from.env),
            None => Ok(()),
        }
        .map_err(|message| Invalid::new("secret", message))
    }
}

impl AgentHook {
    fn validate(&self) -> Result<(), Invalid> {
        let model_fits = |model: &String| !model.trim().is_empty() && !model.starts_with('-') && !model.contains('\0');
        require(self.model.as_ref().is_none_or(model_fits), "model", "must be a model's name")?;
        require(!self.args.iter().any(|arg| arg.contains('\0')), "args", "cannot hold a NUL character")?;
        let mut prices =
            self.prices.iter().flat_map(|p| [Some(p.input), Some(p.output), p.cache_read, p.cache_write]).flatten();
        require(prices.all(|price| price >= 0.0), "prices", "cannot be negative")
    }
}

/// What the hook is, for people. It shows no secret.
impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            HookKind::Shell(command) => f.write_str(command),
            HookKind::Http(http) => write!(f, "POST {}", masked_url(&http.url)),
            HookKind::Worker(name) => write!(f, "worker {name}"),
            HookKind::Agent(AgentHook { name, model: Some(model), .. }) => write!(f, "{} ({model})", name.as_str()),
            HookKind::Agent(agent) => f.write_str(agent.name.as_str()),
            HookKind::Replies(_) => f.write_str("canned replies"),
        }
    }
}
