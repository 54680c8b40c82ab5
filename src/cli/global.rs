//! The options that every command takes: which data, or which server.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use clap::Args;
use tokio::sync::OnceCell;
use url::Url;

use super::client::Client;
use super::exit::usage;
use super::term::quoted;
use crate::api::auth::given_token;
use crate::domain::spec::check_url;
use crate::engine::{Config, Engine, Role};
use crate::hooks::client::is_local;
use crate::store::DatabaseUrl;

#[derive(Args, Default)]
#[command(next_help_heading = "Where")]
pub struct Global {
    /// The data folder [default: loopgate, in your data folder]
    #[arg(long, global = true, env = "LOOPGATE_DATA", value_name = "FOLDER")]
    data: Option<String>,
    /// Keep the data in PostgreSQL: postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, global = true, env = "LOOPGATE_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<DatabaseUrl>,
    /// Talk to this server instead, with the token in LOOPGATE_TOKEN
    #[arg(long, global = true, env = "LOOPGATE_URL", hide_env_values = true)]
    url: Option<String>,
    #[arg(skip)]
    engine: OnceCell<Arc<Engine>>,
}

impl Global {
    pub fn data(&self) -> anyhow::Result<PathBuf> {
        let default = || dirs::data_dir().map(|folder| folder.join("loopgate"));
        let given = self.data.as_deref().filter(|data| !data.is_empty()).map(PathBuf::from);
        given.or_else(default).context("there is no home folder to keep data in; give --data")
    }

    pub fn config(&self, role: Role) -> anyhow::Result<Config> {
        let database = self.database_url.clone().filter(|url| !url.is_blank());
        Ok(Config { database, ..Config::new(self.data()?, role) })
    }

    /// The server to talk to, with no slash at the end.
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref().map(|url| url.trim().trim_end_matches('/')).filter(|url| !url.is_empty())
    }

    /// The API, for a command that drives no run.
    pub async fn client(&self) -> anyhow::Result<Client> {
        self.connect(Role::Client).await
    }

    /// The API of the server, or else of an engine in this process that plays `role`.
    pub async fn connect(&self, role: Role) -> anyhow::Result<Client> {
        match self.url() {
            Some(url) => Ok(Client::remote(url, self.token_for(url)?)),
            None => Ok(Client::local(self.engine(role).await?)),
        }
    }

    /// The engine on the data folder. The first call sets its role; it is shut down when the command ends.
    pub async fn engine(&self, role: Role) -> anyhow::Result<Arc<Engine>> {
        if self.url().is_some() {
            return Err(usage("this command works on the data folder; leave out --url and LOOPGATE_URL"));
        }
        self.engine.get_or_try_init(async || Engine::start(self.config(role)?).await).await.cloned()
    }

    pub async fn close(&self) {
        if let Some(engine) = self.engine.get() {
            engine.shut_down().await;
        }
    }

    /// `LOOPGATE_TOKEN`. The data folder's token stands in only for a server on this machine.
    fn token_for(&self, url: &str) -> anyhow::Result<String> {
        check_url("--url", url)?;
        let kept = || std::fs::read_to_string(self.data().ok()?.join("token")).ok();
        let token = given_token().or_else(|| Url::parse(url).ok().filter(is_local).and_then(|_| kept()));
        let token =
            token.ok_or_else(|| usage("set LOOPGATE_TOKEN; `loopgate token` prints it where the server runs"))?;
        Ok(token.trim().into())
    }

    /// A command line to suggest, which reaches the same data or server from this shell.
    pub fn command(&self, words: &str) -> String {
        let flag = |name: &str, value: &Option<String>, variable: &str| {
            let value = value.as_ref().filter(|value| std::env::var(variable).ok().as_ref() != Some(value))?;
            Some(format!(" --{name} {}", quoted(value)))
        };
        let place = flag("url", &self.url, "LOOPGATE_URL").or_else(|| flag("data", &self.data, "LOOPGATE_DATA"));
        // The URL may hold a password, so it is left for the person to fill in.
        let by_flag = self.database_url.is_some() && std::env::var_os("LOOPGATE_DATABASE_URL").is_none();
        format!("loopgate{}{} {words}", place.unwrap_or_default(), if by_flag { " --database-url URL" } else { "" })
    }
}

/// Keeps a hook or an agent from giving the answers that are a person's to give.
pub fn refuse_in_hook(command: &str) -> anyhow::Result<()> {
    let in_hook = ["LOOPGATE_RUN_ID", "LOOPGATE_PHASE"].into_iter().any(|name| std::env::var_os(name).is_some());
    anyhow::ensure!(!in_hook, "`loopgate {command}` is for a person, so it does not run inside a hook");
    Ok(())
}
