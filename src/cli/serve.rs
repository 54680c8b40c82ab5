//! `loopgate serve`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use axum::serve::ListenerExt;
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use url::Url;

use super::client::Client;
use super::signals::Signals;
use super::term::quoted;
use super::{Global, open};
use crate::api::auth::{self, Access};
use crate::domain::time::Period;
use crate::engine::{Config, Engine, Role};
use crate::telemetry::logs;

#[derive(Args)]
pub struct Serve {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, env = "LOOPGATE_LISTEN", default_value = "127.0.0.1:7700", value_name = "ADDRESS")]
    listen: String,
    /// A host name that clients use, besides loopback's
    #[arg(long, env = "LOOPGATE_ALLOW_HOST", value_delimiter = ',', value_parser = host_name, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Where people reach this server, for links; its host is allowed too
    #[arg(long, env = "LOOPGATE_PUBLIC_URL", value_parser = public_url, value_name = "URL")]
    public_url: Option<Url>,
    /// How long a shutdown waits for approved actions
    #[arg(long, default_value = "30s", value_name = "DURATION")]
    grace: Period,
    /// With PostgreSQL: how long this server may be silent before its runs move to another
    #[arg(long, env = "LOOPGATE_LEASE", default_value = "15s", value_name = "DURATION")]
    lease: Period,
    /// Prune what ended longer ago than this, such as 30d [default: keep everything]
    #[arg(long, env = "LOOPGATE_RETENTION", value_name = "DURATION")]
    retention: Option<Period>,
    /// How log lines are written to stderr
    #[arg(long, env = "LOOPGATE_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: logs::Format,
    /// The least that is logged
    #[arg(long, env = "LOOPGATE_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
    /// How many hooks may run as processes at once
    #[arg(long, default_value = "128", value_name = "N")]
    max_processes: std::num::NonZeroUsize,
}

impl Serve {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let mut signals = Signals::catch()?;
        raise_open_file_limit();
        let _log = logs::start(self.log_format, self.log_level);
        let listener = TcpListener::bind(&self.listen)
            .await
            .with_context(|| format!("cannot listen on {}; choose another with --listen", self.listen))?;
        let address: SocketAddr = listener.local_addr()?;
        let config = Config {
            grace: self.grace.0,
            lease: self.lease.0,
            max_processes: self.max_processes.get(),
            ..global.config(Role::Server)?
        };
        let engine = Engine::start(config).await?;
        let own_url = Url::parse(&format!("http://{}", reachable(address)))?;
        engine.set_base_url(self.public_url.as_ref().unwrap_or(&own_url).as_str()).await?;
        let own_hosts = self.public_url.iter().chain([&own_url]).filter_map(Url::host_str).map(String::from);
        let allowed_hosts = self.allow_host.into_iter().chain(own_hosts).collect();
        if !address.ip().is_loopback() && self.public_url.is_none() {
            tracing::warn!("links will lead to {own_url}; give --public-url, and put a TLS proxy in front");
        }
        self.retention.into_iter().for_each(|age| engine.retain_for(age.0));
        let access = Arc::new(Access { admin_token: auth::admin_token(&engine.config.data)?, allowed_hosts });
        let router = crate::ui::served(engine.clone(), access);

        // It goes on answering while approved actions finish.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, router).into_future());
        open::publish_address(&engine)
            .unwrap_or_else(|error| tracing::warn!("`loopgate open` will not find this server: {error}"));
        say!("listening on http://{address}");
        say!("try a first run:\n  {}", first_request(reachable(address), &engine.config.data));
        match open::link_for_person(&Client::local(engine.clone()), std::io::stdout(), "/".into()).await {
            Some(link) => say!("open the page (this link works once):\n  {link}"),
            None => say!("`{}` gives a link to the page", global.command("open")),
        }
        signals.next().await;
        signals.exit_on_next();
        tracing::info!("shutting down once approved actions have finished; another signal exits at once");
        engine.shut_down().await;
        Ok(ExitCode::SUCCESS)
    }
}

/// A host as the `Host` header has it, less the port.
fn host_name(text: &str) -> Result<String, &'static str> {
    let authority = text.trim().parse::<http::uri::Authority>().ok().filter(|_| !text.contains(['*', '@']));
    authority.map(|authority| authority.host().to_ascii_lowercase()).ok_or("write one host, such as loops.example.com")
}

fn public_url(text: &str) -> Result<Url, &'static str> {
    // The page's own links start at the root, so a path would lead nowhere.
    let is_origin = |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_origin(url));
    url.ok_or("write a scheme and a host with no path, such as https://loops.example.com")
}

/// An address of this machine at which a listener on `address` answers.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address
}

/// A curl command that works as it stands. It names where the token is, since this output ends up in logs.
fn first_request(address: SocketAddr, data: &Path) -> String {
    let token = match auth::given_token() {
        Some(_) => "$LOOPGATE_TOKEN".into(),
        None => format!("$(cat {})", quoted(&data.join("token").to_string_lossy())),
    };
    let spec = r#"{"act": "touch made", "verify": "test -f made"}"#;
    format!("curl -H \"Authorization: Bearer {token}\" -d '{spec}' 'http://{address}/runs?wait=10s'")
}

/// Each connection and each hook needs descriptors, and the usual 1,024 are soon gone.
fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // Not the maximum: hooks inherit it, and some programs walk every possible descriptor. macOS allows only the second.
    let mut higher = [65_536, 10_240].into_iter().map(|wanted| maximum.map_or(wanted, |maximum| maximum.min(wanted)));
    higher.any(|limit| {
        current.is_none_or(|current| current >= limit)
            || setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum }).is_ok()
    });
}
