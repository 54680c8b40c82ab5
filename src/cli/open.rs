//! `loopgate open`, and the one-time links that other commands give.

use std::fs::{self, File, TryLockError};
use std::io::{IsTerminal, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use serde_json::Value;
use tokio::net::TcpListener;

use super::client::{Client, name};
use super::global::refuse_in_hook;
use super::signals::Signals;
use super::{Global, term};
use crate::api::auth::{self, Access};
use crate::api::sessions::{NewLink, SignInLink};
use crate::engine::{Engine, Role};

/// In the data folder: a file with the address of each process that serves the page, locked while it lives.
const ADDRESSES: &str = "pages";
const SERVER: &str = "server-";
const COMMAND: &str = "command-";

#[derive(Args)]
pub struct Open {
    /// A run to open [default: the inbox]
    #[arg(value_parser = name)]
    id: Option<String>,
    /// Sign in as this named token, as on a phone that should only read and decide
    #[arg(long, value_name = "NAME", value_parser = name)]
    token: Option<String>,
}

impl Open {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        refuse_in_hook("open")?;
        let (client, mut signals) = (global.client().await?, None);
        if let Some(id) = &self.id {
            client.get::<Value>(&format!("/runs/{id}")).await?;
        }
        if let Some(engine) = client.engine()
            && !find_page(engine, &[SERVER, COMMAND]).await?
        {
            ensure!(
                std::io::stdout().is_terminal(),
                "no server runs on this data; start `{}`",
                global.command("serve")
            );
            signals = Some(Signals::catch()?);
            serve_page(engine).await?;
        }
        term::out(
            link(&client, NewLink { token: self.token, path: self.id.map(|id| format!("/ui/runs/{id}")) }).await?,
        );
        tell!("The link works once, within 15 minutes.");
        if let Some(mut signals) = signals {
            tell!("The page is served until Ctrl-C. Runs go on only under `{}`.", global.command("serve"));
            signals.next().await;
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn link(client: &Client, asked: NewLink) -> anyhow::Result<String> {
    Ok(client.post::<SignInLink>("/sign-in-links", &asked).await?.url)
}

/// A link to the view at `path`, if `shown_on` is a person's terminal. It must reach no log and no hook.
pub async fn link_for_person(client: &Client, shown_on: impl IsTerminal, path: String) -> Option<String> {
    is_private(shown_on).then_some(link(client, NewLink { token: None, path: Some(path) }))?.await.ok()
}

fn is_private(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && refuse_in_hook("open").is_ok()
}

/// Sees to it that a person at this terminal has a page: a server's, or else this process's own.
pub async fn provide_page(client: &Client) {
    let Some(engine) = client.engine().filter(|_| is_private(std::io::stderr())) else { return };
    let providing = async { if find_page(engine, &[SERVER]).await? { Ok(()) } else { serve_page(engine).await } };
    // The run matters more than its page.
    if let Err(error) = providing.await {
        tell!("The page cannot be served: {error:#}");
    }
}

/// Points the engine's links at a living page of one of these kinds, and says whether there is one.
async fn find_page(engine: &Engine, kinds: &[&str]) -> anyhow::Result<bool> {
    let living = living_pages(&engine.config.data.join(ADDRESSES));
    let found = kinds.iter().find_map(|kind| living.iter().find(|(name, _)| name.starts_with(kind)));
    if let Some((_, address)) = found {
        engine.set_base_url(address).await?;
        return Ok(true);
    }
    // On PostgreSQL the server may be on another machine, and has left its address in the store.
    let Some(address) = engine.last_server().await?.filter(|_| engine.config.database.is_some()) else {
        return Ok(false);
    };
    let server = Client::remote(&address, String::new());
    Ok(matches!(tokio::time::timeout(Duration::from_secs(1), server.get::<Value>("/healthz")).await, Ok(Ok(_))))
}

/// Each file's name and address. It removes the files of processes that have died.
fn living_pages(folder: &Path) -> Vec<(String, String)> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| Some((file.file_name().into_string().ok()?, living_address(&file.path())?))).collect()
}

/// A file is locked before it is written.
fn living_address(file: &Path) -> Option<String> {
    let address = fs::read_to_string(file).ok().filter(|address| !address.is_empty())?;
    if matches!(File::open(file).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock)) {
        return Some(address);
    }
    _ = fs::remove_file(file);
    None
}

/// Lets other commands find this process's page for as long as it lives.
pub fn publish_address(engine: &Engine) -> anyhow::Result<()> {
    let folder = engine.config.data.join(ADDRESSES);
    fs::create_dir_all(&folder)?;
    living_pages(&folder);
    let kind = if engine.config.role == Role::Server { SERVER } else { COMMAND };
    let mut file = tempfile::Builder::new().prefix(kind).tempfile_in(folder)?;
    file.as_file().lock()?;
    file.write_all(engine.base_url().as_bytes())?;
    let stopping = engine.stopping.clone();
    tokio::spawn(async move {
        stopping.cancelled().await;
        drop(file);
    });
    Ok(())
}

async fn serve_page(engine: &Arc<Engine>) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let access = Access { admin_token: auth::admin_token(&engine.config.data)?, allowed_hosts: Vec::new() };
    engine.set_base_url(&format!("http://{}", listener.local_addr()?)).await?;
    tokio::spawn(axum::serve(listener, crate::ui::served(engine.clone(), Arc::new(access))).into_future());
    publish_address(engine)
}
