//! The task that drives one run: ask the state machine, commit, do it, and again.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join, poll_immediate};
use tokio::sync::watch;
use tokio::time::{Sleep, sleep};
use tokio_util::sync::CancellationToken;

use super::effects::Effects;
use super::faults::crash_point;
use super::ownership::Seat;
use super::{Engine, now};
use crate::domain::run::{Done, Next, Run, Status, WORTH_SAVING};
use crate::domain::time::Time;
use crate::domain::usage::Usage;
use crate::store::{self, Append, Head, RunKey, StoredRun, Tenure, Watch};

/// A call that is over within this time does not pay for watching anything else.
const QUICK: Duration = Duration::from_millis(10);

/// The run is another node's now, or the process is exiting and cannot reach the store.
struct Lost;

/// Keeps one run's state in step with its journal.
struct Driver {
    engine: Arc<Engine>,
    /// The one under which the run was claimed.
    tenure: Arc<Tenure>,
    run: StoredRun,
    head: Watch<RunKey, Head>,
    /// Active time is counted up to here. This clock stands still while the machine sleeps.
    counted_to: Instant,
    /// How much of the time since then went into a commit.
    committing: Duration,
    has_looked: bool,
    /// Ends the time in which a call counts as quick. Moving a timer on is much cheaper than setting a new one.
    quick: Pin<Box<Sleep>>,
}

/// `first` is what the commit that claimed the run has already decided on, if anything.
pub(super) async fn drive(seat: Seat, run: StoredRun, first: Option<Next>) {
    let engine = seat.engine.clone();
    let mut effects = Effects::new(engine.clone(), &run);
    let (head, tenure) = (engine.store.hub().watch_run(run.key), engine.store.tenure());
    let mut driver = Driver {
        engine,
        tenure,
        run,
        head,
        counted_to: Instant::now(),
        committing: Duration::ZERO,
        has_looked: false,
        quick: Box::pin(sleep(QUICK)),
    };
    if driver.run_until_rest(&mut effects, first).await.is_err() {
        tracing::debug!(run = driver.run.id(), "no longer this process's to drive");
    }
    Box::pin(driver.engine.retire_if_done(&driver.run)).await;
    // Moved here so that it is given up last.
    drop(seat);
}

impl Driver {
    async fn run_until_rest(&mut self, effects: &mut Effects, mut first: Option<Next>) -> Result<(), Lost> {
        self.check_owner()?;
        let mut done: Option<Done> = None;
        let (stopping, tenure) = (self.engine.stopping.clone(), self.tenure.clone());
        let mut interrupt = tenure.lost.child_token();
        let (meter, mut metered) = watch::channel(Usage::default());
        loop {
            let advance = |run: &mut Run, now| {
                done.iter().for_each(|done| run.absorb(done.clone(), now));
                // Without its lease it still hands in what it knows. The fence refuses that if the run has moved.
                if (stopping.is_cancelled() || !tenure.holds()) && run.status() == Status::Running {
                    run.release(false, "", now);
                }
                run.advance(now)
            };
            let next = match first.take() {
                Some(next) => next,
                None => self.commit(advance).await?,
            };
            done = match next {
                Next::Rest => return Ok(()),
                Next::Commit => None,
                _ if !tenure.holds() => None,
                effect => {
                    let facts = effects.facts(&self.run);
                    let mut performing = pin!(effects.perform(effect, facts, &interrupt, &meter));
                    // A hook that was waiting to start or retry must learn of a freeze before it goes on.
                    let performing = poll_fn(|context| {
                        tenure.holds();
                        performing.as_mut().poll(context)
                    });
                    Some(self.attend(performing, &interrupt, &mut metered).await?)
                }
            };
            metered.mark_unchanged();
            if interrupt.is_cancelled() {
                interrupt = tenure.lost.child_token();
            }
        }
    }

    /// Waits for an effect, while keeping up with what happens to the run meanwhile.
    async fn attend(
        &mut self,
        effect: impl Future<Output = Done>,
        interrupt: &CancellationToken,
        metered: &mut watch::Receiver<Usage>,
    ) -> Result<Done, Lost> {
        let mut effect = pin!(effect);
        if let Some(done) = poll_immediate(&mut effect).await {
            return Ok(done);
        }
        self.quick.as_mut().reset(tokio::time::Instant::now() + QUICK);
        tokio::select! {
            biased;
            done = &mut effect => return Ok(done),
            () = &mut self.quick => {}
        }
        // Side by side, so that a slow commit never holds up a hook's timeout, and neither is dropped halfway.
        let over = tokio::sync::Notify::new();
        let effect = async {
            let done = effect.await;
            over.notify_one();
            done
        };
        let watching =
            async { self.watch_over(over.notified(), interrupt, metered).await.inspect_err(|Lost| interrupt.cancel()) };
        let (done, kept) = join(effect, Box::pin(watching)).await;
        kept.map(|()| done)
    }

    async fn watch_over(
        &mut self,
        over: impl Future<Output = ()>,
        interrupt: &CancellationToken,
        metered: &mut watch::Receiver<Usage>,
    ) -> Result<(), Lost> {
        let engine = self.engine.clone();
        let exit = if self.run.is_executing() { &engine.out_of_grace } else { &engine.stopping };
        let (mut over, mut slow) = (pin!(over), pin!(sleep(WORTH_SAVING - QUICK)));
        let mut unsaved = self.run.has_unsaved_work();
        // A request that came before the hub was watched has left no notice.
        if !std::mem::replace(&mut self.has_looked, true) {
            self.catch_up().await?;
        }
        loop {
            if self.run.wants_interrupt() {
                interrupt.cancel();
            }
            let seq = self.run.seq();
            tokio::select! {
                biased;
                () = &mut over => return Ok(()),
                () = self.head.until(|head| head.seq > seq) => self.catch_up().await?,
                () = exit.cancelled(), if !interrupt.is_cancelled() => interrupt.cancel(),
                Ok(()) = metered.changed() => {
                    let usage = *metered.borrow_and_update();
                    self.commit(|run, now| {
                        run.meter(usage);
                        run.save_work(now);
                    })
                    .await?;
                }
                () = &mut slow, if unsaved => {
                    unsaved = false;
                    self.commit(Run::save_work).await?;
                }
            }
        }
    }

    /// Applies `change` and commits its events. If someone else appended first, it is applied again on top of theirs.
    async fn commit<T>(&mut self, mut change: impl FnMut(&mut Run, Time) -> T) -> Result<T, Lost> {
        if self.head.latest().seq > self.run.seq() {
            self.catch_up().await?;
        }
        let counted_from = std::mem::replace(&mut self.counted_to, Instant::now());
        let (lap, committing) = (self.counted_to - counted_from, std::mem::take(&mut self.committing));
        self.run.spend_committing(committing.min(lap));
        self.run.spend(lap.saturating_sub(committing));
        loop {
            let (work, now) = (self.run.hold_work(), now());
            let result = change(&mut self.run, now);
            let Some(append) = self.run.take_append(now) else { return Ok(result) };
            if self.append(Arc::new(append)).await? {
                self.committing = self.counted_to.elapsed();
                return Ok(result);
            }
            let (store, key) = (&self.engine.store, self.run.key);
            self.run = persist(&self.engine, self.run.id(), || async { store.read().await?.run_by_key(key).await })
                .await?
                .ok_or(Lost)?;
            self.check_owner()?;
            self.run.restore_work(work);
        }
    }

    /// Says whether it was accepted. It waits out a full disk or a lost connection.
    async fn append(&mut self, append: Arc<Append>) -> Result<bool, Lost> {
        crash_point("before", append.kind());
        let store = &self.engine.store;
        let accepted = match store.append(append.clone()).await {
            Ok(_) => true,
            Err(store::Error::Conflict) => false,
            Err(_) => {
                let again = || async {
                    match store.append(append.clone()).await {
                        // The earlier try may have been committed, and only its answer lost.
                        Err(store::Error::Conflict) => store.read().await?.holds(&append).await,
                        result => result.map(|_| true),
                    }
                };
                let accepted = persist(&self.engine, self.run.id(), again).await?;
                self.counted_to = Instant::now();
                accepted
            }
        };
        if accepted {
            crash_point("after", append.kind());
        }
        Ok(accepted)
    }

    async fn catch_up(&mut self) -> Result<(), Lost> {
        let (store, key, seq) = (&self.engine.store, self.run.key, self.run.seq());
        let events =
            persist(&self.engine, self.run.id(), || async { store.read().await?.events(key, seq, usize::MAX).await })
                .await?;
        self.run.fold(&events).map_err(|_| Lost)?;
        self.check_owner()
    }

    fn check_owner(&self) -> Result<(), Lost> {
        let mine = self.run.state().owner.as_deref() == Some(&self.tenure.node) && self.head.latest() != Head::GONE;
        if mine { Ok(()) } else { Err(Lost) }
    }
}

/// Tries until the store answers.
async fn persist<T, F: Future<Output = store::Result<T>>>(
    engine: &Engine,
    run: &str,
    attempt: impl Fn() -> F,
) -> Result<T, Lost> {
    const FIRST_DELAY: Duration = Duration::from_millis(50);

    let mut delay = FIRST_DELAY;
    loop {
        // Boxed, because every running run would otherwise hold room for it.
        match Box::pin(attempt()).await {
            Ok(value) => return Ok(value),
            Err(error) if delay == FIRST_DELAY => {
                tracing::error!(run, "{error}; the run will go on once that is mended")
            }
            Err(_) => {}
        }
        engine.out_of_grace.run_until_cancelled(sleep(delay)).await.ok_or(Lost)?;
        delay = (delay * 2).min(Duration::from_secs(1));
    }
}
