//! Group commit: one task takes every append that is waiting and commits them together.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::{Append, Error, Result, RunKey, Shared, retrying};

/// A run has one append in flight, so this bounds a batch's size, not the number of runs.
const MAX_BATCH: usize = 512;

type Reply = oneshot::Sender<Result<RunKey>>;

pub struct Writer {
    queue: mpsc::UnboundedSender<(Arc<Append>, Reply)>,
}

impl Writer {
    pub fn start(shared: Arc<Shared>) -> Writer {
        let (queue, mut waiting) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, MAX_BATCH).await > 0 {
                let (appends, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                commit_each(&shared, &appends, replies).await;
                if appends.len() > 1 {
                    // The runs that were just answered get to join the next commit, instead of needing one more.
                    tokio::task::yield_now().await;
                }
            }
        });
        Writer { queue }
    }

    pub async fn append(&self, append: Arc<Append>) -> Result<RunKey> {
        let (reply, answer) = oneshot::channel();
        _ = self.queue.send((append, reply));
        answer.await.unwrap_or_else(|_| Err(sqlx::Error::WorkerCrashed.into()))
    }
}

/// One refused append must not fail the rest, so a refused batch is halved until it stands alone.
async fn commit_each(shared: &Shared, appends: &[Arc<Append>], replies: Vec<Reply>) {
    let mut parts = vec![(appends, replies)];
    while let Some((appends, mut replies)) = parts.pop() {
        match retrying(|| commit(shared, appends)).await {
            Ok(keys) => replies.into_iter().zip(keys).for_each(|(reply, key)| drop(reply.send(Ok(key)))),
            Err(Error::Conflict) if appends.len() > 1 => {
                let (first, second) = appends.split_at(appends.len() / 2);
                parts.push((second, replies.split_off(first.len())));
                parts.push((first, replies));
            }
            Err(error) => replies.into_iter().for_each(|reply| drop(reply.send(Err(error.clone())))),
        }
    }
}

async fn commit(shared: &Shared, appends: &[Arc<Append>]) -> Result<Vec<RunKey>> {
    let appends: Vec<&Append> = appends.iter().map(Arc::as_ref).collect();
    if Append::fit_one_statement(&appends) {
        // A statement is atomic by itself, and each one saved is a round trip to the database.
        let keys = shared.write().await?.append_events(&appends).await?;
        appends.iter().for_each(|append| append.happenings.report());
        shared.hub.announce(appends.iter().zip(&keys).map(|(append, key)| append.notice(*key)));
        return Ok(keys);
    }
    let mut tx = shared.begin().await?;
    let keys = tx.append(&appends).await?;
    tx.commit().await.map(|()| keys)
}
