//! What people do with runs.

use std::sync::Arc;
use std::time::Duration;

use super::faults::crash_point;
use super::{Engine, Error, Result, Role, RunView, Which, blocking, episodes, now};
use crate::domain::input::Invalid;
use crate::domain::refusal::Refusal;
use crate::domain::run::{Intent, Resume, Run, Status};
use crate::domain::spec::Spec;
use crate::domain::text;
use crate::store::{self, Append, Page, RunFilter, RunKey, Scope, StoredRun, Window};
use crate::workspace::Workspace;

/// How long a pause or cancel waits for the run's owner before answering that it is under way.
const HALT_PATIENCE: Duration = Duration::from_secs(10);

pub struct NewRun {
    pub spec: Spec,
    pub by: String,
    /// The client's `Idempotency-Key`.
    pub request_key: Option<String>,
}

pub struct Created {
    pub run: RunView,
    /// `false` if the same request had been made before.
    pub is_new: bool,
}

impl Engine {
    /// Validates a spec, against this machine too, and fills in its defaults.
    pub fn freeze(&self, spec: Spec) -> Result<Spec, Invalid> {
        let mut spec = spec.freeze()?;
        if let Some(workdir) = &mut spec.workdir {
            let found = workdir.canonicalize().ok().filter(|path| path.is_dir());
            *workdir = found.ok_or_else(|| {
                Invalid::new(
                    "workdir",
                    format!("there is no folder {}; create it, or mend the path", workdir.display()),
                )
            })?;
        }
        self.hooks.preflight(&spec, self.config.role == Role::Foreground)?;
        Ok(spec)
    }

    pub async fn create_run(self: &Arc<Self>, NewRun { spec, by, request_key }: NewRun) -> Result<Created> {
        let spec = Arc::new(self.freeze(spec)?);
        let id = spec.id.clone().unwrap_or_else(generate_id);
        let lane = self.lane_for(&spec, &format!("runs/{id}"));
        if lane.is_shell() {
            self.take_on(Scope::Lane(lane.clone()));
        }
        let request_key = request_key.map(|key| text::fingerprint(&[by.as_str(), &key].into()));
        let origin = self.origin(id, by, lane, now());
        let engine = self.clone();
        self.see_through(async move { engine.store_new(Run::begin(origin, spec), request_key).await }).await
    }

    async fn store_new(self: &Arc<Self>, mut run: Run, request_key: Option<String>) -> Result<Created> {
        if self.takes_at_once(&run, None, run.origin.created_at) {
            run.claim(&self.store.node(), run.origin.created_at);
        }
        let append = Arc::new(Append::creating(&mut run, request_key.clone()));
        match self.store.append(append).await.inspect_err(|error| self.suspect_strays(error)) {
            Ok(key) => {
                crash_point("after", "loop_begin");
                let view = self.view(&run);
                self.drive_if_claimed(key, run);
                Ok(Created { run: view, is_new: true })
            }
            Err(store::Error::Conflict) => self.earlier_twin(&run, request_key.as_deref()).await,
            Err(error) => Err(error.into()),
        }
    }

    /// The run that an earlier request with this id or key made, if it had the same spec.
    async fn earlier_twin(&self, run: &Run, request_key: Option<&str>) -> Result<Created> {
        let mut conn = self.store.read().await?;
        let (earlier, what) = match (conn.run(run.id()).await?, request_key) {
            (None, Some(key)) => (conn.run_by_request_key(key).await?, "this Idempotency-Key"),
            (earlier, _) => (earlier, "this id"),
        };
        match earlier {
            Some(earlier) if earlier.spec == run.spec => Ok(Created { run: self.view(&earlier), is_new: false }),
            _ => Err(Refusal::conflict(
                "run_exists",
                format!("a run with {what} exists, and has another spec; choose another, or delete that run"),
            )
            .into()),
        }
    }

    pub async fn load_run(&self, id: &str) -> Result<StoredRun> {
        self.store.read().await?.run(id).await?.ok_or_else(|| Error::no_run(id))
    }

    pub async fn run_key(&self, id: &str) -> Result<RunKey> {
        self.store.read().await?.run_key(id).await?.ok_or_else(|| Error::no_run(id))
    }

    pub async fn list_runs(&self, filter: &RunFilter, window: Window) -> Result<Page<RunView>> {
        Ok(self.store.read().await?.runs(filter, window).await?.map(|run| self.view(&run)))
    }

    /// The run, once it is at rest or `patience` is used up.
    pub async fn await_rest(&self, id: &str, patience: Duration) -> Result<RunView> {
        if patience.is_zero() {
            return Ok(self.view(&*self.load_run(id).await?));
        }
        let deadline = tokio::time::Instant::now() + patience;
        let mut head = self.store.hub().watch_halts(self.run_key(id).await?);
        let mut gave_up = false;
        loop {
            let run = self.load_run(id).await?;
            if gave_up || run.status().is_at_rest() {
                return Ok(self.view(&run));
            }
            let changed = head.until(|head| head.seq > run.seq() && head.status.is_at_rest());
            gave_up = !matches!(
                self.stopping.run_until_cancelled(tokio::time::timeout_at(deadline, changed)).await,
                Some(Ok(()))
            );
        }
    }

    /// Pauses or cancels. While an approved action is in flight, the answer shows it as `requested`.
    pub async fn halt_run(self: &Arc<Self>, id: &str, intent: Intent, by: &str) -> Result<RunView> {
        let by = by.to_owned();
        let request = move |run: &mut Run, now| {
            run.request_halt(intent, &by, now)?;
            Ok(run.wants_interrupt())
        };
        match self.amend(Which::Id(id.into()), request).await? {
            (_, true) => self.await_rest(id, HALT_PATIENCE).await,
            (view, false) => Ok(view),
        }
    }

    pub async fn resume_run(self: &Arc<Self>, id: &str, resume: Resume, by: &str) -> Result<RunView> {
        // A person who resumes wants the agent tried now, whatever its limit said.
        let run = self.load_run(id).await?;
        self.require_followed(&run).await?;
        for agent in run.spec.agents().filter(|_| run.status() == Status::Waiting) {
            self.hold_agent(agent.name, None).await;
        }
        let by = by.to_owned();
        Ok(self.amend(Which::Id(id.into()), move |run, now| Ok(run.resume(&resume, &by, now)?)).await?.0)
    }

    pub async fn guide_run(self: &Arc<Self>, id: &str, text: String, by: &str) -> Result<RunView> {
        let by = by.to_owned();
        Ok(self.amend(Which::Id(id.into()), move |run, now| Ok(run.guide(&text, &by, now)?)).await?.0)
    }

    /// Makes this process willing to drive a run that it did not create.
    pub async fn adopt_run(&self, id: &str) -> Result<()> {
        let run = self.load_run(id).await?;
        self.require_files_here(&run)?;
        episodes::refuse_episode(&run)?;
        self.take_on(Scope::Run(run.key));
        Ok(())
    }

    /// Deletes an ended run with its logs and checkpoints. A branch with unmerged work stays.
    pub async fn delete_run(&self, id: &str) -> Result<()> {
        let run = self.load_run(id).await?;
        episodes::refuse_episode(&run)?;
        self.delete_loaded(run).await
    }

    /// It conflicts if the run has moved on since it was loaded.
    pub(super) async fn delete_loaded(&self, run: StoredRun) -> Result<()> {
        if !run.status().has_ended() {
            return Err(
                Refusal::conflict("run_not_ended", format!("the run is {}; cancel it first", run.status())).into()
            );
        }
        let deleting = store::retrying(|| async {
            let mut tx = self.store.begin().await?;
            tx.delete_run(&run).await?;
            let episodes = episodes::delete_all(&mut tx, &run).await?;
            tx.commit().await.map(|()| episodes)
        });
        for key in deleting.await?.into_iter().chain([run.key]) {
            self.hooks.logs().delete_run(key).await.map_err(anyhow::Error::from)?;
        }
        if run.spec.workdir.is_some() {
            let workspace = Workspace::new(&self.config.data, run.key, run.spec.clone());
            blocking(move || workspace.remove(run.state().place.as_ref())).await?;
        }
        Ok(())
    }
}

/// Short enough to type, without letters that are easily mistaken, and 60 random bits.
pub(super) fn generate_id() -> String {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    (0..12).map(|_| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())])).collect()
}
