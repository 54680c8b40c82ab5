//! Taking a run, and changing one from outside its driver.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::faults::crash_point;
use super::{Engine, Error, Result, RunView, driver, episodes, now};
use crate::domain::run::{Lane, Run};
use crate::domain::time::Time;
use crate::store::{self, RunKey, Scope, StoredRun, Topic, Tx};

/// The runs that this process drives, or is about to.
#[derive(Default)]
pub(super) struct Roster {
    /// The flag says that someone else wanted the seat meanwhile.
    seats: Mutex<HashMap<RunKey, bool>>,
    was_full: AtomicBool,
    /// The store may name this node as the owner of a run that has no driver.
    pub has_strays: AtomicBool,
}

/// The right to drive one run in this process.
pub(super) struct Seat {
    pub engine: Arc<Engine>,
    key: RunKey,
}

impl Drop for Seat {
    fn drop(&mut self) {
        let roster = &self.engine.roster;
        let wanted = roster.seats.lock().remove(&self.key) == Some(true);
        roster.has_strays.fetch_or(std::thread::panicking(), Ordering::Relaxed);
        if wanted | roster.was_full.swap(false, Ordering::Relaxed) {
            self.engine.store.hub().publish([Topic::Due.into()]);
        }
    }
}

/// Names a run.
#[derive(Debug, Clone)]
pub enum Which {
    Id(String),
    Key(RunKey),
}

impl Engine {
    pub(super) fn seat(self: &Arc<Self>, key: RunKey) -> Option<Seat> {
        match self.roster.seats.lock().entry(key) {
            Entry::Vacant(seat) => {
                seat.insert(false);
                Some(Seat { engine: self.clone(), key })
            }
            Entry::Occupied(mut seat) => {
                seat.insert(true);
                None
            }
        }
    }

    /// How many more runs it may drive.
    pub(super) fn room(&self) -> usize {
        let seats = self.roster.seats.lock();
        let is_out = self.stopping.is_cancelled() || !self.store.tenure().holds();
        let room = if is_out { 0 } else { self.config.max_runs.saturating_sub(seats.len()) };
        self.roster.was_full.fetch_or(room == 0, Ordering::Relaxed);
        room
    }

    /// How many runs it is driving.
    pub fn active_runs(&self) -> usize {
        self.roster.seats.lock().len()
    }

    /// Whether to claim a run in the commit that makes it due. Runs that take turns go through the
    /// scheduler instead, which serves them in order, and so do those that servers share out.
    pub(super) fn takes_at_once(&self, run: &Run, key: Option<RunKey>, now: Time) -> bool {
        let scopes = self.scopes.read();
        let in_scope = scopes.contains(&Scope::Lane(run.origin.lane.clone()))
            || key.is_some_and(|key| scopes.contains(&Scope::Run(key)));
        let is_shared = run.origin.lane == Lane::ANY && self.store.has_peers();
        in_scope && run.is_due(now) && !run.takes_turns() && !is_shared && self.room() > 0
    }

    /// Notes that a commit that claimed a run gave no answer, so it may have been made.
    pub(super) fn suspect_strays(&self, error: &store::Error) {
        self.roster.has_strays.fetch_or(!matches!(error, store::Error::Conflict), Ordering::Relaxed);
    }

    /// Applies `change` to a run as it stands, whoever drives it, and commits the result. If the
    /// change is refused, nothing is written. It may be tried more than once.
    pub async fn amend<T, F>(self: &Arc<Self>, which: Which, change: F) -> Result<(RunView, T)>
    where
        T: Send + 'static,
        F: Fn(&mut Run, Time) -> Result<T> + Send + Sync + 'static,
    {
        /// After this many lost races with the run's owner, the owner is made to wait.
        const POLITE_TRIES: usize = 4;

        let engine = self.clone();
        self.see_through(async move {
            let mut tries = 0;
            loop {
                let amending = store::retrying(|| async {
                    let mut tx = engine.store.begin().await?;
                    if tries >= POLITE_TRIES {
                        tx.lock_journal().await?;
                    }
                    engine.amend_in(tx, &which, &change).await
                });
                match amending.await {
                    Err(Error::Store(store::Error::Conflict)) if tries < 2 * POLITE_TRIES => tries += 1,
                    result => return result,
                }
            }
        })
        .await
    }

    async fn amend_in<T>(
        self: &Arc<Self>,
        mut tx: Tx,
        which: &Which,
        change: &impl Fn(&mut Run, Time) -> Result<T>,
    ) -> Result<(RunView, T)> {
        let mut run = match which {
            Which::Id(id) => tx.run(id).await?.ok_or_else(|| Error::no_run(id))?,
            Which::Key(key) => tx.run_by_key(*key).await?.ok_or_else(|| Error::NotFound("such run".into()))?,
        };
        let (now, unchanged, had_ended) = (now(), run.seq(), run.status().has_ended());
        if matches!(which, Which::Id(_)) {
            episodes::refuse_episode(&run)?;
        }
        let (result, passed_on) = episodes::pass_on(&mut tx, &mut run, now, |run| change(run, now)).await?;
        let seat = (run.seq() > unchanged && self.takes_at_once(&run, Some(run.key), now))
            .then(|| self.seat(run.key))
            .flatten();
        let mut first = None;
        if seat.is_some() {
            run.claim(&self.store.node(), now);
            // This puts `executing` in the answer's commit, so an approved action waits for one sync and not two.
            first = run.state().work.approved.then(|| run.advance(now));
        }
        if let Some(append) = run.take_append(now) {
            tx.append(&[&append]).await?;
            if let Some(append) = passed_on {
                tx.append(&[&append]).await?;
            }
            crash_point("before", "input");
            tx.commit().await.inspect_err(|error| self.suspect_strays(error))?;
            crash_point("after", "input");
        }
        if !had_ended {
            self.settle_if_cancelled(&run).await;
        }
        let view = self.view(&run);
        if let Some(seat) = seat {
            self.tasks.spawn(driver::drive(seat, run, first));
        }
        Ok((view, result))
    }

    /// The lanes whose runs it drives.
    pub(super) fn lanes(&self) -> Vec<Lane> {
        let lane = |scope: &Scope| if let Scope::Lane(lane) = scope { Some(lane.clone()) } else { None };
        self.scopes.read().iter().filter_map(lane).collect()
    }

    pub(super) fn serves(&self, lane: &Lane) -> bool {
        !self.stopping.is_cancelled() && self.lanes().contains(lane)
    }

    /// For a run that has just been stored.
    pub(super) fn drive_if_claimed(self: &Arc<Self>, key: RunKey, run: Run) {
        if let Some(seat) = run.state().owner.as_ref().and_then(|_| self.seat(key)) {
            self.drive(seat, StoredRun::new(key, run));
        }
    }

    /// Drives a run that this node has claimed.
    pub(super) fn drive(&self, seat: Seat, run: StoredRun) {
        self.tasks.spawn(driver::drive(seat, run, None));
    }
}

impl Error {
    pub fn no_run(id: &str) -> Error {
        Error::NotFound(format!("run `{}`", crate::domain::text::one_line(id, 200)))
    }
}
