//! Does what the state machine asks: calls hooks, and works on the files.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Engine;
use super::layer_effects::Bench;
use crate::domain::call::{Outcome, Phase};
use crate::domain::files::Place;
use crate::domain::run::{CallPlan, Done, FilesTask, Next, Origin};
use crate::domain::spec::{Hook, Spec};
use crate::domain::usage::Usage;
use crate::hooks::{Call, Site};
use crate::store::{RunKey, StoredRun};
use crate::telemetry::Calling;
use crate::telemetry::traces::RunTrace;
use crate::workspace::{self, Workspace};

/// The most of a diff that a reviewing agent is shown; it can read the files for the rest.
const REVIEW_DIFF_BYTES: usize = 200 << 10;

pub(super) struct Effects {
    pub engine: Arc<Engine>,
    pub key: RunKey,
    pub origin: Arc<Origin>,
    spec: Arc<Spec>,
    files: Option<Files>,
    /// Made on the first call, and again after `setup`, which may change what the workspace needs.
    site: Option<Arc<Site>>,
    trace: Option<RunTrace>,
    pub bench: Bench,
}

/// What an effect needs to know of the run's state.
pub(super) struct Facts {
    /// Set when the workspace is prepared and this driver has yet to open it, or a merge has moved its start.
    new_place: Option<Place>,
}

#[derive(Clone)]
pub(super) struct Files {
    pub workspace: Arc<Workspace>,
    pub place: Arc<Place>,
}

impl Files {
    pub async fn with<T: Send + 'static>(
        &self,
        task: impl FnOnce(&Workspace, &Place) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let Files { workspace, place } = self.clone();
        tokio::task::spawn_blocking(move || task(&workspace, &place)).await?
    }
}

impl Effects {
    pub fn new(engine: Arc<Engine>, run: &StoredRun) -> Effects {
        Effects {
            engine,
            key: run.key,
            origin: run.origin.clone(),
            spec: run.spec.clone(),
            files: None,
            site: None,
            trace: RunTrace::of(run),
            bench: Bench::default(),
        }
    }

    /// The same run's effects, in other files.
    pub fn in_files(&self, files: Files) -> Effects {
        let (engine, origin, spec) = (self.engine.clone(), self.origin.clone(), self.spec.clone());
        Effects {
            engine,
            key: self.key,
            origin,
            spec,
            files: Some(files),
            site: None,
            trace: self.trace.clone(),
            bench: Bench::default(),
        }
    }

    pub fn facts(&self, run: &StoredRun) -> Facts {
        let is_new = |place: &&Place| self.files.as_ref().is_none_or(|files| *files.place != **place);
        Facts { new_place: run.state().place.as_ref().filter(is_new).cloned() }
    }

    pub async fn perform(
        &mut self,
        effect: Next,
        facts: Facts,
        interrupt: &CancellationToken,
        meter: &watch::Sender<Usage>,
    ) -> Done {
        let performing = async {
            if let Some(place) = facts.new_place {
                let files = Files { workspace: Arc::new(self.workspace()), place: Arc::new(place) };
                files.with(|workspace, place| workspace.recover(place)).await?;
                self.files = Some(files);
            }
            if !matches!(effect, Next::Layer(_)) {
                self.bench.turn = None;
            }
            match effect {
                Next::Layer(task) => Box::pin(self.perform_for_layer(*task, interrupt, meter)).await,
                Next::Call(plan) if plan.original_checks => Box::pin(self.recheck(&plan, interrupt, meter)).await,
                Next::Call(plan) => self.call(&plan, interrupt, meter).await.map(Done::Called),
                Next::Files(task) => Box::pin(self.work_on_files_given_room(task, interrupt)).await,
                Next::Sleep(delay) => {
                    interrupt.run_until_cancelled(tokio::time::sleep(delay)).await;
                    Ok(Done::Slept)
                }
                Next::Commit | Next::Rest => unreachable!("the driver handles these itself"),
            }
        };
        performing.await.unwrap_or_else(|error| Done::FilesFailed(format!("{error:#}")))
    }

    fn workspace(&self) -> Workspace {
        Workspace::new(&self.engine.config.data, self.origin.workspace_key(self.key), self.spec.clone())
    }

    fn queue_result(&self) -> anyhow::Result<Workspace> {
        let task = self.origin.task.as_ref().ok_or_else(|| anyhow::anyhow!("the run belongs to no queue"))?;
        Ok(Workspace::of_queue(&self.engine.config.data, task.queue_key, self.spec.clone()))
    }

    pub fn files(&self) -> anyhow::Result<&Files> {
        self.files.as_ref().ok_or_else(|| anyhow::anyhow!("the run has no workspace"))
    }

    /// A full disk only delays the task, which is as safe to repeat as it is after a crash.
    async fn work_on_files_given_room(&self, task: FilesTask, interrupt: &CancellationToken) -> anyhow::Result<Done> {
        let folders = || [&self.engine.config.data].into_iter().chain(&self.spec.workdir);
        loop {
            let result = self.work_on_files(task.clone()).await;
            let Some(full) = result.is_err().then(|| folders().find(|folder| is_full(folder))).flatten() else {
                return match (task, result) {
                    (FilesTask::Note(_), Err(error)) => Ok(Done::Noted(Some(format!("{error:#}")))),
                    (_, result) => result,
                };
            };
            tracing::error!(
                run = &*self.origin.id,
                "the disk of {} is full; the run will go on once there is room",
                full.display()
            );
            while is_full(full) {
                if interrupt.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await.is_none() {
                    return Ok(Done::Abandoned);
                }
            }
        }
    }

    async fn work_on_files(&self, task: FilesTask) -> anyhow::Result<Done> {
        let (id, spec) = (self.origin.id.clone(), self.spec.clone());
        match task {
            FilesTask::Prepare if let Some(task) = &self.origin.task => {
                let preparing = self.engine.prepare_task(self.workspace(), self.queue_result()?, &self.origin, task);
                preparing.await.map(|(place, warnings)| Done::Prepared(place, warnings))
            }
            FilesTask::Land { verified } => {
                let result = self.queue_result()?;
                self.files()?
                    .with(move |workspace, place| workspace.land(&result, place, &verified))
                    .await
                    .map(Done::Landed)
            }
            FilesTask::Prepare => {
                let workspace = self.workspace();
                let (place, warnings) = tokio::task::spawn_blocking(move || workspace.prepare(&id)).await??;
                Ok(Done::Prepared(place, warnings))
            }
            FilesTask::Note(step) => {
                let page = spec.workdir.clone().unwrap_or_default().join(spec.lessons_page.clone().unwrap_or_default());
                tokio::task::spawn_blocking(move || workspace::append_lesson(&page, &id, &spec, &step))
                    .await?
                    .map(|()| Done::Noted(None))
            }
            FilesTask::Checkpoint => {
                self.files()?.with(|workspace, _| workspace.checkpoint()).await.map(Done::Checkpoint)
            }
            FilesTask::AfterAct { before, previous } => {
                let change = self
                    .files()?
                    .with(move |workspace, place| workspace.after_act(place, &before, previous.as_deref()));
                Ok(Done::Acted(Arc::new(change.await?)))
            }
            FilesTask::Audit => {
                Ok(Done::Audited(Arc::new(self.files()?.with(|workspace, place| workspace.audit(place)).await?)))
            }
            FilesTask::PutBack => {
                self.files()?.with(|workspace, place| workspace.put_back_checks(place)).await.map(|_| Done::PutBack)
            }
            FilesTask::Seal { message } => {
                Ok(Done::Sealed(Arc::new(self.files()?.with(move |workspace, _| workspace.seal(&message)).await?)))
            }
        }
    }

    async fn recheck(
        &mut self,
        plan: &CallPlan,
        interrupt: &CancellationToken,
        meter: &watch::Sender<Usage>,
    ) -> anyhow::Result<Done> {
        self.files()?.with(|workspace, place| workspace.swap_in_original_checks(place)).await?;
        let outcome = self.call(plan, interrupt, meter).await;
        let tree = self.files()?.with(|workspace, _| workspace.swap_back()).await?;
        Ok(Done::Rechecked(outcome?, tree))
    }

    async fn site(&mut self) -> anyhow::Result<Arc<Site>> {
        if let Some(site) = &self.site {
            return Ok(site.clone());
        }
        let inherit_env = self.origin.lane.is_shell();
        let (env, writable) = match &self.files {
            Some(files) => files.with(move |workspace, place| workspace.hook_env(place, inherit_env)).await?,
            None => Default::default(),
        };
        let mut dir = self.files.as_ref().map(|files| files.place.dir.clone());
        if let (None, Some(parentage), true) =
            (&dir, &self.origin.episode, self.spec.hooks().any(|(_, hook)| hook.is_local()))
        {
            // Episodes share their outer run's scratch folder, as they would its workspace.
            tokio::fs::create_dir_all(dir.insert(self.engine.hooks.logs().scratch(parentage.outer_key).join("work")))
                .await?;
        }
        Ok(self
            .site
            .insert(Arc::new(Site { spec: self.spec.clone(), run: self.key, dir, inherit_env, env, writable }))
            .clone())
    }

    pub async fn call(
        &mut self,
        plan: &CallPlan,
        interrupt: &CancellationToken,
        meter: &watch::Sender<Usage>,
    ) -> anyhow::Result<Outcome> {
        let site = self.site().await?;
        let (hooks, phase) = (plan.callee.hooks(&site.spec), plan.request.phase);
        if phase == Phase::Setup {
            self.site = None;
        }
        let agent = hooks.first().and_then(Hook::agent).map(|agent| agent.name);
        let mut diff = None;
        if let Some(agent) = agent {
            if let Some(limited) = Box::pin(self.engine.held_back(agent)).await {
                return Ok(limited);
            }
            if let Some(files) = self.files.as_ref().filter(|_| phase == Phase::Review) {
                diff = Some(
                    files
                        .with(|workspace, place| {
                            workspace.diff(&place.start, &workspace.checkpoint()?, REVIEW_DIFF_BYTES)
                        })
                        .await?,
                );
            }
        }
        let prompt = plan.prompt.as_deref().map(crate::domain::text::of_value);
        let calling = hooks.first().map(|hook| Calling::begin(self.trace.as_ref(), &plan.request, hook));
        let call = Call {
            site: &site,
            hooks,
            request: &plan.request,
            log: &plan.log,
            prompt: prompt.as_deref(),
            diff: diff.as_deref(),
            dir: plan.dir.as_deref(),
            approved: plan.approved,
            allowance: plan.allowance,
            continuation: plan.continuation.as_ref(),
            cancel: interrupt,
            meter,
            traceparent: calling.as_ref().and_then(Calling::traceparent),
        };
        let reporting = self.files.as_ref().filter(|_| phase == Phase::Verify && self.spec.junit.is_some());
        if let Some(files) = reporting {
            files.with(Workspace::clear_reports).await?;
        }
        let mut outcome = self.engine.hooks.call(call).await;
        calling.into_iter().for_each(|calling| calling.end(&outcome));
        if let Some(files) = reporting {
            outcome.add_reports(files.with(Workspace::read_reports).await.map_err(|error| format!("{error:#}")));
        }
        if let Some(agent) = agent {
            Box::pin(self.engine.heed_limit(agent, &mut outcome, plan.limit_waits)).await;
        }
        Ok(outcome)
    }
}

/// A write that failed has given back what it took, so a little free space still counts as none.
fn is_full(folder: &Path) -> bool {
    const LITTLE: u64 = 4 << 20;
    rustix::fs::statvfs(folder)
        .is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < LITTLE)
}
