//! Does what Reflexion and optimize ask for.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::effects::{Effects, Files};
use crate::domain::optimize::Side;
use crate::domain::run::{Done, LayerDone, LayerTask, Readiness};
use crate::domain::usage::Usage;

/// One path for every user and data folder of a host, whatever their `TMPDIR`.
const MEASURING_LOCK: &str = "/tmp/loopgate-measure.lock";

/// What an optimization's driver holds between effects.
#[derive(Default)]
pub(super) struct Bench {
    /// This run's turn to measure. Any other effect gives it up.
    pub turn: Option<File>,
    /// Calls hooks in the second worktree.
    mirror: Option<Box<Effects>>,
}

impl Effects {
    pub(super) async fn perform_for_layer(
        &mut self,
        task: LayerTask,
        interrupt: &CancellationToken,
        meter: &watch::Sender<Usage>,
    ) -> anyhow::Result<Done> {
        let turn = self.bench.turn.take();
        Ok(Done::Layer(match task {
            LayerTask::Episode => {
                let Some((episode, steps)) = self.engine.drive_episode(self.key, interrupt).await else {
                    return Ok(Done::Abandoned);
                };
                let mut checkpoint = None;
                if let (Ok(files), true) =
                    (self.files(), episode.status().has_ended() && episode.state().verified.is_none())
                {
                    checkpoint = Some(files.with(|workspace, _| workspace.checkpoint()).await?);
                }
                LayerDone::Episode(Arc::new(episode.episode_report(&steps, checkpoint)))
            }
            LayerTask::Recall(name) => {
                LayerDone::Recalled(Arc::new(self.engine.store.read().await?.memory(&name).await?.unwrap_or_default()))
            }
            LayerTask::Mirror(checkpoint) => {
                let id = self.origin.id.clone();
                let updating =
                    self.files()?.with(move |workspace, place| workspace.update_mirror(place, &id, &checkpoint));
                LayerDone::Mirrored(updating.await?)
            }
            LayerTask::Build(plan) => {
                return self.mirror().await?.call(&plan, interrupt, meter).await.map(Done::Called);
            }
            LayerTask::MarkBuilt(checkpoint) => {
                self.mirror().await?.files()?.with(move |mirror, _| mirror.mark_built(&checkpoint)).await?;
                LayerDone::Mirrored(Readiness::Built)
            }
            LayerTask::Measure(..) if turn.is_none() => {
                let asked = Instant::now();
                self.bench.turn = interrupt.run_until_cancelled(take_turn()).await.transpose()?;
                LayerDone::Waited(asked.elapsed())
            }
            LayerTask::Measure(side, plan) => {
                self.bench.turn = turn;
                let there = if side == Side::Best { self.mirror().await? } else { self };
                return there.call(&plan, interrupt, meter).await.map(Done::Called);
            }
            LayerTask::Settle { checkpoint, message } => {
                let settling =
                    self.files()?.with(move |workspace, place| workspace.settle(place, &checkpoint, &message));
                LayerDone::Settled(Arc::new(settling.await?))
            }
            LayerTask::DropMirror => {
                self.bench.mirror = None;
                // The result does not depend on it, and deleting the run tries again.
                let removed = self.files()?.with(|workspace, place| workspace.mirror(place).remove(None)).await;
                removed.unwrap_or_else(|error| tracing::warn!("cannot remove the second worktree: {error:#}"));
                LayerDone::MirrorDropped
            }
        }))
    }

    async fn mirror(&mut self) -> anyhow::Result<&mut Effects> {
        let mirror = match self.bench.mirror.take() {
            Some(mirror) => mirror,
            None => {
                let id = self.origin.id.clone();
                let files = self.files()?.with(move |workspace, place| {
                    let (mirror, place) = workspace.open_mirror(place, &id)?;
                    Ok(Files { workspace: Arc::new(mirror), place: Arc::new(place) })
                });
                Box::new(self.in_files(files.await?))
            }
        };
        Ok(self.bench.mirror.insert(mirror))
    }
}

/// Waits until no other run on this host is measuring.
async fn take_turn() -> anyhow::Result<File> {
    const POLL: Duration = Duration::from_millis(50);

    let lock = open_lock().with_context(|| format!("cannot open {MEASURING_LOCK}"))?;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL).await,
            Err(TryLockError::Error(error)) => return Err(error).context(format!("cannot lock {MEASURING_LOCK}")),
        }
    }
}

/// Another user may have made it, and reading is enough to lock it.
fn open_lock() -> std::io::Result<File> {
    match File::create_new(MEASURING_LOCK) {
        Ok(lock) => lock.set_permissions(PermissionsExt::from_mode(0o644)).map(|()| lock),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(MEASURING_LOCK)
        }
        Err(error) => Err(error),
    }
}
