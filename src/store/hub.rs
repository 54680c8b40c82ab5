//! Tells this process's tasks that something in the store has changed. A notice only makes a reader
//! look sooner: subscribe first, then read the database.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::RunKey;
use crate::domain::run::Status;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Topic {
    /// A run may have become ready to be driven.
    Due,
    /// Some run has changed its status, or a decision has.
    Runs,
    /// There may be a new sign to see: a wake or a job on offer, an answer, a revoked token.
    Offers,
    /// A recipient was set or removed.
    Recipients,
    /// A queue may have something to do.
    Queues,
    /// A schedule has changed.
    Loops,
}

/// How far a run has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub seq: u64,
    pub status: Status,
}

impl Head {
    /// The head of a run that has been deleted.
    pub const GONE: Head = Head { seq: u64::MAX, status: Status::Cancelled };
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Notice {
    Run(RunKey, Head),
    Topic(Topic),
}

impl From<Topic> for Notice {
    fn from(topic: Topic) -> Self {
        Notice::Topic(topic)
    }
}

type Channels<K, V> = Arc<Mutex<HashMap<K, watch::Sender<V>>>>;

#[derive(Default)]
pub struct Hub {
    runs: Channels<RunKey, Head>,
    halts: Channels<RunKey, Head>,
    topics: Channels<Topic, ()>,
    /// Set if other processes must be told of this one's commits.
    unsent: Option<Mutex<Unsent>>,
    has_unsent: Notify,
}

#[derive(Default)]
struct Unsent {
    runs: HashMap<RunKey, Head>,
    topics: HashSet<Topic>,
}

impl Hub {
    pub(super) fn relayed() -> Hub {
        Hub { unsent: Some(Mutex::default()), ..Hub::default() }
    }

    pub fn watch_run(&self, run: RunKey) -> Watch<RunKey, Head> {
        Watch::new(&self.runs, run)
    }

    /// Hears only the heads at which the run is not running, so a busy run's steps wake nobody.
    pub fn watch_halts(&self, run: RunKey) -> Watch<RunKey, Head> {
        Watch::new(&self.halts, run)
    }

    pub fn watch(&self, topic: Topic) -> Watch<Topic, ()> {
        Watch::new(&self.topics, topic)
    }

    pub fn publish(&self, notices: impl IntoIterator<Item = Notice>) {
        for notice in notices {
            match notice {
                Notice::Run(run, head) => {
                    move_on(&self.runs, run, head);
                    if head.status != Status::Running {
                        move_on(&self.halts, run, head);
                    }
                }
                Notice::Topic(topic) => {
                    self.topics.lock().get(&topic).into_iter().for_each(|channel| channel.send_replace(()))
                }
            }
        }
    }

    /// Publishes what a commit has changed, to other processes too.
    pub(super) fn announce(&self, notices: impl IntoIterator<Item = Notice>) {
        let Some(unsent) = &self.unsent else { return self.publish(notices) };
        let mut unsent = unsent.lock();
        self.publish(notices.into_iter().inspect(|notice| match notice {
            Notice::Run(run, head) => {
                let known = unsent.runs.entry(*run).or_default();
                *known = std::cmp::max_by_key(*known, *head, |head| head.seq);
            }
            Notice::Topic(topic) => drop(unsent.topics.insert(topic.clone())),
        }));
        if !unsent.runs.is_empty() || !unsent.topics.is_empty() {
            self.has_unsent.notify_one();
        }
    }

    pub(super) async fn until_unsent(&self) {
        self.has_unsent.notified().await;
    }

    pub(super) fn take_unsent(&self) -> Vec<Notice> {
        let Unsent { runs, topics } =
            self.unsent.as_ref().map(|unsent| std::mem::take(&mut *unsent.lock())).unwrap_or_default();
        runs.into_iter()
            .map(|(run, head)| Notice::Run(run, head))
            .chain(topics.into_iter().map(Notice::Topic))
            .collect()
    }

    /// For when another process has written, and anything may have changed.
    pub(super) fn publish_all_topics(&self) {
        self.topics.lock().values().for_each(|channel| channel.send_replace(()));
    }

    pub(super) fn watched_runs(&self) -> Vec<RunKey> {
        let mut runs: HashSet<RunKey> = self.runs.lock().keys().copied().collect();
        runs.extend(self.halts.lock().keys());
        runs.into_iter().collect()
    }
}

fn move_on(channels: &Channels<RunKey, Head>, run: RunKey, head: Head) {
    if let Some(channel) = channels.lock().get(&run) {
        channel.send_if_modified(|known| (head.seq > known.seq).then(|| *known = head).is_some());
    }
}

pub struct Watch<K: Eq + Hash, V> {
    key: K,
    receiver: Option<watch::Receiver<V>>,
    channels: Channels<K, V>,
}

impl<K: Eq + Hash + Clone, V: Default + Copy> Watch<K, V> {
    fn new(channels: &Channels<K, V>, key: K) -> Self {
        let receiver = channels.lock().entry(key.clone()).or_default().subscribe();
        Watch { key, receiver: Some(receiver), channels: channels.clone() }
    }

    /// The latest value that has been published since anyone began to watch.
    pub fn latest(&self) -> V {
        self.receiver.as_ref().map(|receiver| *receiver.borrow()).unwrap_or_default()
    }

    /// Waits for a notice that this watch has not seen.
    pub async fn changed(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            _ = receiver.changed().await;
        }
    }

    pub async fn until(&mut self, holds: impl FnMut(&V) -> bool) {
        if let Some(receiver) = &mut self.receiver {
            _ = receiver.wait_for(holds).await;
        }
    }
}

impl<K: Eq + Hash, V> Drop for Watch<K, V> {
    fn drop(&mut self) {
        let mut channels = self.channels.lock();
        self.receiver = None;
        if channels.get(&self.key).is_some_and(watch::Sender::is_closed) {
            channels.remove(&self.key);
        }
    }
}
