//! Driving an episode for its outer run, and passing people's inputs on to it.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::faults::crash_point;
use super::{Engine, Error, Result, now};
use crate::domain::reflexion::SignedStep;
use crate::domain::refusal::Refusal;
use crate::domain::run::{Run, Status, episode_id, outer_id};
use crate::domain::step::Step;
use crate::domain::time::Time;
use crate::store::{self, Append, RunKey, StoredRun, Tx, Window};

/// How long to wait after the store has failed, or for the episode's last driver to leave its seat.
const RETRY: Duration = Duration::from_millis(50);

impl Engine {
    /// Gives the open episode of the run `outer` once it rests or waits, with its last steps if it has ended.
    /// `None` if this node may drive no longer.
    pub(super) async fn drive_episode(
        self: &Arc<Self>,
        outer: RunKey,
        interrupt: &CancellationToken,
    ) -> Option<(StoredRun, Vec<Step>)> {
        let (tenure, mut has_failed) = (self.store.tenure(), false);
        let driving = async {
            loop {
                match self.attend_episode(outer, interrupt).await {
                    Ok(Some(rested)) => return rested,
                    Ok(None) | Err(Error::Store(store::Error::Conflict)) => {}
                    Err(error) => {
                        if !std::mem::replace(&mut has_failed, true) {
                            tracing::error!("{error}; the episode will go on once that is mended");
                        }
                        tokio::time::sleep(RETRY).await;
                    }
                }
            }
        };
        self.stopping.run_until_cancelled(tenure.lost.run_until_cancelled(driving)).await.flatten()
    }

    /// `None` means that something has changed, and the episode is to be looked at again.
    async fn attend_episode(
        self: &Arc<Self>,
        outer: RunKey,
        interrupt: &CancellationToken,
    ) -> Result<Option<(StoredRun, Vec<Step>)>> {
        let was_interrupted = interrupt.is_cancelled();
        let (key, seq, rested) = self.see_through(self.clone().take_episode(outer)).await?;
        let Some(episode) = rested else {
            let mut head = self.store.watch_run(key).await?;
            tokio::select! {
                () = head.until(|head| head.seq > seq && head.status != Status::Running) => {}
                () = interrupt.cancelled(), if !was_interrupted => {}
            }
            return Ok(None);
        };
        if episode.is_due(now()) {
            tokio::time::sleep(RETRY).await;
            return Ok(None);
        }
        let mut steps = Vec::new();
        if episode.status().has_ended() {
            let after = episode.state().iterations.saturating_sub(SignedStep::SHOWN).cast_signed() - 1;
            steps = self
                .store
                .read()
                .await?
                .steps(key, Window { after: Some(after), limit: SignedStep::SHOWN as usize })
                .await?
                .items;
        }
        Ok(Some((episode, steps)))
    }

    /// Creates the open episode if need be, and starts it if it is due. Gives its key and `seq`, and itself unless it is running.
    async fn take_episode(self: Arc<Self>, outer: RunKey) -> Result<(RunKey, u64, Option<StoredRun>)> {
        let (mut tx, now) = (self.store.begin().await?, now());
        let gone = || Error::NotFound("open episode".into());
        let outer = tx.run_by_key(outer).await?.ok_or_else(gone)?;
        let mut episode = match tx.run(&outer.open_episode().ok_or_else(gone)?).await? {
            Some(episode) => episode,
            None => {
                let mut new = outer.begin_episode(outer.key, now).ok_or_else(gone)?;
                StoredRun::new(tx.append(&[&Append::creating(&mut new, None)]).await?[0], new)
            }
        };
        episode.keep_step_with(&outer, now)?;
        let seat = episode.is_due(now).then(|| self.seat(episode.key)).flatten();
        if seat.is_some() {
            episode.claim(&self.store.node(), now);
        }
        if let Some(append) = episode.take_append(now) {
            tx.append(&[&append]).await?;
        }
        tx.commit().await.inspect_err(|error| self.suspect_strays(error))?;
        let (key, seq) = (episode.key, episode.seq());
        let Some(seat) = seat else {
            return Ok((key, seq, Some(episode).filter(|episode| episode.status() != Status::Running)));
        };
        crash_point("after", "episode_claim");
        self.drive(seat, episode);
        Ok((key, seq, None))
    }
}

/// Applies `input` to a run. Gives its result, and what it does to the run's open episode, which may refuse it.
pub(super) async fn pass_on<T>(
    tx: &mut Tx,
    outer: &mut Run,
    now: Time,
    input: impl FnOnce(&mut Run) -> Result<T>,
) -> Result<(T, Option<Append>)> {
    let episode = if let Some(id) = outer.open_episode() { tx.run(&id).await? } else { None };
    let Some(mut episode) = episode else { return Ok((input(outer)?, None)) };
    outer.take_note_of(&episode);
    let result = input(outer)?;
    episode.follow(outer, now)?;
    Ok((result, episode.take_append(now)))
}

/// Deletes a run's episodes, and gives their keys.
pub(super) async fn delete_all(tx: &mut Tx, outer: &Run) -> store::Result<Vec<RunKey>> {
    let mut keys = Vec::new();
    for number in outer.state().learning.iter().flat_map(|learning| 0..=learning.standing.episodes) {
        if let Some(episode) = tx.run(&episode_id(outer.id(), number)).await? {
            tx.delete_run(&episode).await?;
            keys.push(episode.key);
        }
    }
    Ok(keys)
}

/// An episode is steered, resumed and deleted with its outer run.
pub(super) fn refuse_episode(run: &Run) -> Result<(), Refusal> {
    let refusal = || {
        Refusal::conflict("is_episode", format!("this run is an episode; do that to the run `{}`", outer_id(run.id())))
    };
    run.origin.episode.as_ref().map_or(Ok(()), |_| Err(refusal()))
}
