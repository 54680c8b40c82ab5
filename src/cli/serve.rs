//! `loopgate serve`.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use axum::serve::ListenerExt;
use clap::Args;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::Global;
use crate::api::auth::{self, Access};
use crate::domain::time::Period;
use crate::engine::{Config, Engine, Role};

#[derive(Args)]
pub struct Serve {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, env = "LOOPGATE_LISTEN", default_value = "127.0.0.1:7700", value_name = "ADDRESS")]
    listen: String,
    /// A host name that clients use, besides loopback's
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// How long a shutdown waits for approved actions
    #[arg(long, default_value = "30s", value_name = "DURATION")]
    grace: Period,
    /// With PostgreSQL: how long this server may be silent before its runs move to another
    #[arg(long, env = "LOOPGATE_LEASE", default_value = "15s", value_name = "DURATION")]
    lease: Period,
    /// How many hooks may run as processes at once
    #[arg(long, default_value = "128", value_name = "N")]
    max_processes: std::num::NonZeroUsize,
}

impl Serve {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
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
        engine.set_base_url(&format!("http://{address}")).await?;
        let allowed_hosts = self.allow_host.iter().map(|host| host.to_ascii_lowercase()).collect();
        let access = Arc::new(Access { admin_token: auth::admin_token(&engine.config.data)?, allowed_hosts });
        let router = crate::api::served(engine.clone(), access, axum::Router::new());

        // It goes on answering while approved actions finish.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, router).into_future());
        println!("listening on http://{address}");
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        engine.shut_down().await;
        Ok(ExitCode::SUCCESS)
    }
}
