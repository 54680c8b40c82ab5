//! Following a run's journal and output as they grow.

use std::sync::Arc;
use std::time::Duration;

use futures_util::Stream;
use futures_util::stream::try_unfold;

use super::{Engine, Error, Result};
use crate::domain::run::{Run, Stage, Status};
use crate::store::{self, EventRow, Head, RunKey};

const EVENTS_AT_ONCE: usize = 256;
const BYTES_AT_ONCE: usize = 256 << 10;
/// Output bypasses the journal, so nothing announces it.
const OUTPUT_POLL: Duration = Duration::from_millis(50);

impl Engine {
    /// The events after `after`, in batches. With `follow` it goes on until the run has ended.
    pub async fn journal(
        self: &Arc<Self>,
        key: RunKey,
        after: u64,
        follow: bool,
    ) -> Result<impl Stream<Item = store::Result<Vec<EventRow>>> + use<>> {
        let head = self.store.watch_run(key).await?;
        let last = if follow { u64::MAX } else { head.latest().seq };
        Ok(try_unfold((self.clone(), head, after), move |(engine, mut head, after)| async move {
            if after >= last {
                return Ok(None);
            }
            let more_or_end = head.until(|head| head.seq > after || head.status.has_ended());
            if engine.stopping.run_until_cancelled(more_or_end).await.is_none() {
                return Ok(None);
            }
            let batch = engine.store.read().await?.events(key, after, EVENTS_AT_ONCE).await?;
            Ok(batch.last().map(|event| event.seq).map(|after| (batch, (engine, head, after))))
        }))
    }

    /// A log's bytes from `offset`. With `follow` it goes on for as long as more can be written.
    pub async fn output(
        self: &Arc<Self>,
        id: &str,
        log: &str,
        offset: u64,
        follow: bool,
    ) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let run = self.load_run(id).await?;
        let log = match log.parse::<u64>() {
            Ok(iteration) if iteration <= run.state().iterations => iteration.to_string(),
            Err(_) if log.strip_prefix("reflect-").is_some_and(|episode| episode.parse::<u64>().is_ok()) => log.into(),
            Err(_) if ["setup", "baseline", "finish"].contains(&log) => log.into(),
            _ => {
                return Err(Error::NotFound(format!(
                    "step `{}` in run `{id}`",
                    crate::domain::text::one_line(log, 40)
                )));
            }
        };
        let (key, head) = (run.key, self.store.watch_run(run.key).await?);
        let open_at = (follow && may_grow(&run, &log)).then(|| run.seq());
        Ok(try_unfold(
            (self.clone(), head, log, offset, open_at),
            move |(engine, head, log, offset, mut open_at)| async move {
                loop {
                    let bytes = engine
                        .hooks
                        .logs()
                        .read(key, &log, offset, BYTES_AT_ONCE)
                        .await
                        .map_err(anyhow::Error::from)?;
                    let (Some(seq), true) = (open_at, bytes.is_empty()) else {
                        let offset = offset + bytes.len() as u64;
                        return Ok((!bytes.is_empty()).then_some((bytes, (engine, head, log, offset, open_at))));
                    };
                    if head.latest() == Head::GONE || engine.stopping.is_cancelled() {
                        open_at = None;
                    } else if head.latest().seq > seq {
                        open_at = engine
                            .store
                            .read()
                            .await?
                            .run_by_key(key)
                            .await?
                            .filter(|run| may_grow(run, &log))
                            .map(|run| run.seq());
                    } else {
                        tokio::time::sleep(OUTPUT_POLL).await;
                    }
                }
            },
        ))
    }
}

fn may_grow(run: &Run, log: &str) -> bool {
    let state = run.state();
    let is_current = match log {
        "setup" => state.work.stage <= Stage::Setup,
        "baseline" => (state.baseline.is_none() || state.work.stage == Stage::Measure) && state.iterations == 0,
        "finish" => true,
        iteration => iteration == state.iterations.to_string(),
    };
    is_current && matches!(state.status, Status::Queued | Status::Running)
}
