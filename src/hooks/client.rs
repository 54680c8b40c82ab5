//! The HTTP clients that hooks and wake pushes share. They follow no redirect and never resend a request.

use std::error::Error;
use std::time::Duration;

use http::{HeaderMap, Method};
use reqwest::{Client, RequestBuilder};
use tokio::sync::OnceCell;
use url::{Host, Url};

/// Whether a request may use a connection that is already open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Connection {
    Shared,
    /// A server may close an idle connection just as it is used, which would leave the request's outcome in doubt.
    Fresh,
}

/// Each kind of client is built on first use, since loading the system's certificates is slow.
#[derive(Default)]
pub struct Clients([OnceCell<Client>; 8]);

impl Clients {
    pub async fn post(&self, url: &str, connection: Connection) -> Result<RequestBuilder, String> {
        self.request(Method::POST, url, connection).await
    }

    /// A request with no time limit but on connecting. Loopback addresses never go through a proxy.
    pub async fn request(&self, method: Method, url: &str, connection: Connection) -> Result<RequestBuilder, String> {
        let url = Url::parse(url).map_err(|error| error.to_string())?;
        let local = is_local(&url);
        let (secure, fresh) = (url.scheme() == "https", connection == Connection::Fresh);
        let cell = &self.0[usize::from(local) | usize::from(secure) << 1 | usize::from(fresh) << 2];
        let client = cell.get_or_try_init(|| async { build(local, secure, fresh) }).await.map_err(describe)?;
        Ok(client.request(method, url))
    }
}

/// Whether a URL leads to this machine.
pub fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        None => false,
    }
}

/// Must come before the first HTTP client is built.
pub fn choose_cryptography() {
    // This fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

fn build(local: bool, secure: bool, fresh: bool) -> reqwest::Result<Client> {
    choose_cryptography();
    let mut builder = Client::builder()
        .user_agent(concat!("loopgate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(10))
        // Shorter than common servers keep an idle connection, so that they do not close one as it is reused.
        .pool_idle_timeout(Duration::from_millis(1500));
    if local {
        builder = builder.no_proxy();
    }
    if local && !secure {
        builder = builder.tls_certs_only([]);
    }
    if fresh {
        builder = builder.pool_max_idle_per_host(0);
    }
    builder.build()
}

/// The root cause of an error, without the URL, which may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last().unwrap_or(&error).to_string()
}

/// The wait that a `Retry-After` header asks for, as seconds or as a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(http::header::RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let at = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(at.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    })
}
