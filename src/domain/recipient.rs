//! A recipient's settings: where its wakes are pushed, and how often it should poll.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{Invalid, require};
use super::spec::{MASK, check_url, signing_key};

words! {
    #[derive(Default)]
    pub enum PushFormat {
        /// The wake itself.
        #[default]
        Json = "json",
        /// A message for a Slack incoming webhook.
        Slack = "slack",
        /// A notification for an ntfy topic.
        Ntfy = "ntfy",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Recipient {
    /// Where its wakes are pushed. Only the scheme, host and port are ever shown again.
    pub url: Option<String>,
    /// Signs each push as a Standard Webhook: `whsec_` and a key in base64. It is never shown again.
    pub secret: Option<String>,
    #[serde(default)]
    pub format: PushFormat,
    /// Sets `poll_after`: `dispatcher` 180, `secretary` 0, any other 60.
    pub role: Option<String>,
}

impl Recipient {
    pub fn validate(&self) -> Result<(), Invalid> {
        if let Some(url) = &self.url {
            check_url("url", url)?;
            require(url.len() <= 8192, "url", "holds at most 8,192 bytes")?;
            require(!url.ends_with(MASK), "url", "is the masked form that loopgate shows; give the whole URL")?;
        }
        if let Some(secret) = &self.secret {
            signing_key(secret).map_err(|why| Invalid::new("secret", why))?;
        }
        require(self.url.is_some() || self.secret.is_none(), "secret", "signs pushes, so it needs a `url`")?;
        require(self.url.is_some() || self.format == PushFormat::Json, "format", "is for pushes, so it needs a `url`")?;
        require(self.role.as_ref().is_none_or(|role| role.len() <= 128), "role", "holds at most 128 bytes")
    }

    /// The seconds that it should leave between polls.
    pub fn poll_after(&self) -> u32 {
        match self.role.as_deref() {
            Some("dispatcher") => 180,
            Some("secretary") => 0,
            _ => 60,
        }
    }

    /// As it may be shown. The path of a Slack or ntfy URL is its credential.
    #[must_use]
    pub fn masked(self) -> Recipient {
        let origin = |url: String| url::Url::parse(&url).map(|url| url.origin().ascii_serialization());
        Recipient {
            url: self.url.map(|url| format!("{}/{MASK}", origin(url).unwrap_or_default())),
            secret: self.secret.map(|_| MASK.into()),
            ..self
        }
    }
}
