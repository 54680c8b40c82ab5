//! Drives runs in background tasks, and offers the operations that the API and the page call.

mod backup;
mod checkpoints;
mod decisions;
mod driver;
mod effects;
mod episodes;
mod faults;
mod follow;
mod holds;
mod hosts;
mod jobs;
mod layer_effects;
mod learning;
mod leftovers;
mod lookout;
mod loops;
mod merging;
mod ownership;
mod prune;
mod push;
mod queues;
mod runs;
mod scheduler;
mod upkeep;
mod view;
mod wakes;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::RwLock;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::learning::NamedMemory;
pub use self::loops::LoopView;
use self::ownership::Roster;
pub use self::ownership::Which;
pub use self::queues::{Board, Ledger, QueueView, TaskView};
pub use self::runs::{Created, NewRun};
pub use self::view::RunView;
use crate::domain::input::Invalid;
use crate::domain::refusal::Refusal;
use crate::domain::run::Lane;
use crate::domain::time::Time;
use crate::hooks::{self, Hooks};
use crate::store::{self, DatabaseUrl, Membership, Scope, Store, Topic};
use crate::telemetry::traces;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Holds what was looked for, such as "run `x`".
    #[error("there is no {0}")]
    NotFound(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("{0:#}")]
    Other(#[from] anyhow::Error),
}

impl store::Failure for Error {
    fn is_undone(&self) -> bool {
        matches!(self, Error::Store(error) if error.is_undone())
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Error::Refused(invalid.into())
    }
}

async fn blocking<T: Send + 'static>(task: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> Result<T> {
    Ok(tokio::task::spawn_blocking(task).await.map_err(anyhow::Error::from)??)
}

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Drives every run that does not depend on a person's shell.
    Server,
    /// Drives only what it creates or adopts, and its hooks inherit its environment.
    Foreground,
    /// Drives nothing.
    Client,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub data: PathBuf,
    /// PostgreSQL, in place of the SQLite file in the data folder.
    pub database: Option<DatabaseUrl>,
    /// On PostgreSQL, how long this process may be silent before its runs move.
    pub lease: Duration,
    pub role: Role,
    /// How many hooks may run as processes at once.
    pub max_processes: usize,
    /// How many runs this process drives at once. The rest stay queued.
    pub max_runs: usize,
    /// How long a shutdown waits for approved actions.
    pub grace: Duration,
}

impl Config {
    pub fn new(data: PathBuf, role: Role) -> Config {
        Config {
            data,
            database: None,
            lease: Duration::from_secs(15),
            role,
            max_processes: 128,
            max_runs: 20_000,
            grace: Duration::from_secs(30),
        }
    }
}

pub struct Engine {
    pub config: Config,
    pub store: Store,
    pub hooks: Hooks,
    scopes: RwLock<HashSet<Scope>>,
    roster: Roster,
    lookout: lookout::Lookout,
    /// The last check of the store, and when it ended.
    health: tokio::sync::Mutex<Option<(Instant, store::Result<()>)>>,
    /// Where people reach the page, with no slash at the end.
    base_url: RwLock<Arc<str>>,
    /// Cancelled when a shutdown begins.
    pub stopping: CancellationToken,
    /// Cancelled when the shutdown's grace is over.
    out_of_grace: CancellationToken,
    /// What a shutdown waits for.
    tasks: TaskTracker,
}

const BASE_URL_SETTING: &str = "base_url";

impl Engine {
    /// Opens the data and starts the background tasks. Call [`Engine::shut_down`] before exiting.
    pub async fn start(mut config: Config) -> anyhow::Result<Arc<Engine>> {
        // Caught, it makes a write past the limit on a file's size fail as on a full disk, instead of killing.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let created = hooks::logs::create_private(&config.data);
        config.data = created
            .and_then(|()| config.data.canonicalize())
            .with_context(|| format!("cannot create the data folder {}", config.data.display()))?;
        hooks::client::choose_cryptography();
        traces::start();
        let serves = config.role == Role::Server;
        let postgres = config.database.as_ref().map(|url| Membership { url, lease: config.lease, serves });
        let store = Store::open(&config.data, postgres).await?;
        backup::hold_approved_runs_if_restored(&store).await?;
        let mut hooks = Hooks::new(hooks::Options {
            data: config.data.clone(),
            max_processes: config.max_processes,
            node_lock: store.node_lock(),
        })?;
        if let Some(chunks) = store.chunks() {
            hooks = hooks.with_log_store(Arc::new(hosts::SharedLogs(chunks)));
            store.skip_past(&hosts::local_keys(&config.data, &["scratch", "checkpoints", "worktrees"])).await?;
        }
        let lanes = [Lane::ANY].into_iter().chain(store.host().map(Lane::host));
        let scopes = RwLock::new(lanes.filter(|_| serves).map(Scope::Lane).collect());
        let base_url =
            store.read().await?.setting(BASE_URL_SETTING).await?.unwrap_or_else(|| "http://127.0.0.1:7700".into());
        let engine = Arc::new(Engine {
            scopes,
            roster: Roster::default(),
            lookout: lookout::Lookout::default(),
            health: Default::default(),
            base_url: RwLock::new(base_url.into()),
            stopping: CancellationToken::new(),
            out_of_grace: CancellationToken::new(),
            tasks: TaskTracker::new(),
            config,
            store,
            hooks,
        });
        let relay = engine.clone();
        tokio::spawn(async move { relay.out_of_grace.run_until_cancelled(relay.store.stay_in_touch()).await });
        engine.open_job_board().await;
        if engine.config.role != Role::Server {
            // A command reports at once, and must not show a dead process's run as running. It can still read a full disk.
            engine.tidy().await.unwrap_or_else(|error| tracing::warn!("{error}"));
            engine.take_due_turns(true).await.map(drop).unwrap_or_else(|error| tracing::warn!("{error}"));
        } else {
            engine.background(engine.clone().sweep_worktrees());
        }
        engine.background(queues::service::serve(engine.clone()));
        engine.background(loops::fire_schedules(engine.clone()));
        engine.background(upkeep::keep_tidy(engine.clone()));
        engine.background(scheduler::schedule(engine.clone()));
        tokio::spawn(lookout::keep_watch(engine.clone()));
        engine.background(push::keep_pushing(engine.clone()));
        Ok(engine)
    }

    /// Runs a task that may be dropped at any point once a shutdown begins.
    fn background(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Runs `task` to its end even if the caller goes away, as a client that hangs up does.
    async fn see_through<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.tasks.spawn(task).await.map_err(anyhow::Error::from)?
    }

    /// Takes no more work, hands back its runs, and gives approved actions the grace to finish.
    pub async fn shut_down(&self) {
        /// How long hooks that are being killed, and their last commits, may take.
        const LAST_CALL: Duration = Duration::from_secs(15);

        self.stopping.cancel();
        self.tasks.close();
        let finished = tokio::time::timeout(self.config.grace, self.tasks.wait()).await.is_ok();
        self.out_of_grace.cancel();
        self.push_last_wakes().await;
        if finished || tokio::time::timeout(LAST_CALL, self.tasks.wait()).await.is_ok() {
            self.store.close().await;
        }
        traces::finish().await;
    }

    /// Whether the store takes a write now. Anyone may ask, so callers share one check, a few times a second at most.
    pub async fn check_health(&self) -> store::Result<()> {
        let mut last = self.health.lock().await;
        match &*last {
            Some((ended, result)) if ended.elapsed() < Duration::from_millis(250) => result.clone(),
            _ => {
                let result = self.store.check().await;
                last.insert((Instant::now(), result)).1.clone()
            }
        }
    }

    /// Starts driving these runs too.
    pub fn take_on(&self, scope: Scope) {
        self.scopes.write().insert(scope);
        self.store.hub().publish([Topic::Due.into()]);
    }

    /// A link to the page for `path`, such as `runs/ID`.
    pub fn url(&self, path: &str) -> String {
        format!("{}/ui/{path}", self.base_url())
    }

    pub fn base_url(&self) -> Arc<str> {
        self.base_url.read().clone()
    }

    /// The address that a server on this store last gave.
    pub async fn last_server(&self) -> Result<Option<String>> {
        Ok(self.store.read().await?.setting(BASE_URL_SETTING).await?)
    }

    /// Sets where links lead. A server's address is also kept, for the links that commands make.
    pub async fn set_base_url(&self, url: &str) -> Result<()> {
        let url = url.trim_end_matches('/');
        let before = std::mem::replace(&mut *self.base_url.write(), url.into());
        if self.config.role == Role::Server && *before != *url {
            self.store.put_setting(BASE_URL_SETTING, Some(url)).await?;
        }
        Ok(())
    }
}
