//! One transaction on a queue: take in its runs' reports, carry out an order, and start or propose what is ready.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::orders::Order;
use super::views::triage_of;
use crate::domain::decision::{Decision, DecisionStatus};
use crate::domain::queue::{Attempt, Demand, LISTED_IN_PROPOSAL, Mode, Queue, QueuedTask};
use crate::domain::run::{Intent, Run};
use crate::domain::time::Time;
use crate::domain::wake;
use crate::engine::faults::crash_point;
use crate::engine::runs::generate_id;
use crate::engine::{Engine, Error, Result, episodes, now};
use crate::store::{self, Append, Tx};

pub(super) struct Turn<'e> {
    pub engine: &'e Arc<Engine>,
    pub tx: Tx,
    pub queue: Queue,
    pub now: Time,
    /// Ledger lines that have changed.
    pub lines: BTreeMap<u64, Attempt>,
    new_runs: Vec<Run>,
}

impl Engine {
    /// Gives the queue as the turn left it. If the order is refused, nothing is written.
    pub(super) async fn take_turn(self: &Arc<Self>, name: &str, order: Order) -> Result<Queue> {
        /// A conflict means that one of its runs moved on while the turn was changing it.
        const TRIES: usize = 8;

        let (engine, name) = (self.clone(), name.to_owned());
        self.see_through(async move {
            let mut tries = 1;
            loop {
                match store::retrying(|| Turn::take(&engine, &name, &order)).await {
                    Err(Error::Store(store::Error::Conflict)) if tries < TRIES => tries += 1,
                    result => return result,
                }
            }
        })
        .await
    }
}

impl Turn<'_> {
    async fn take(engine: &Arc<Engine>, name: &str, order: &Order) -> Result<Queue> {
        let mut tx = engine.store.begin().await?;
        if let Order::Configure { settings, lane, .. } = order {
            tx.ensure_queue(name, lane, settings, now()).await?;
        }
        let queue = tx.lock_queue(name).await?.ok_or_else(|| Error::no_queue(name))?;
        let mut turn = Turn { engine, tx, queue, now: now(), lines: BTreeMap::new(), new_runs: Vec::new() };
        turn.absorb_reports().await?;
        turn.carry_out(order).await?;
        if let Order::Delete = order {
            turn.tx.delete_queue(&turn.queue).await?;
            turn.tx.commit().await?;
            return Ok(turn.queue);
        }
        let serves = engine.serves(&turn.queue.lane);
        turn.advance(serves).await?;
        turn.tx.add_wakes(&turn.queue.tell_of_stop(turn.now)).await?;
        let discovers = serves && turn.queue.begin_discovery(turn.now);
        let queue = turn.commit().await?;
        if discovers {
            engine.discover(&queue);
        }
        Ok(queue)
    }

    async fn absorb_reports(&mut self) -> Result<()> {
        let key = self.queue.key;
        let reports = self.tx.take_reports(key).await?;
        let ids: Vec<&str> = reports.iter().map(|report| report.task.as_str()).collect();
        let tasks = self.tx.tasks_named(key, &ids).await?;
        let mut tasks: BTreeMap<_, _> = tasks.into_iter().map(|queued| (queued.task.id.clone(), queued)).collect();
        let lines = self.tx.ledger_lines(key, reports.iter().map(|report| report.serial)).await?;
        self.lines.extend(lines.into_iter().map(|line| (line.serial, line)));

        let mut demands = Vec::new();
        for report in &reports {
            if let Some((line, queued)) = self.lines.get_mut(&report.serial).zip(tasks.get_mut(&report.task)) {
                demands.extend(self.queue.absorb(report, line, queued).map(|demand| (demand, line.clone())));
            }
        }
        for (demand, line) in demands {
            let id = line.run_id.as_deref().unwrap_or_default();
            match demand {
                Demand::Cancel => self.cancel_run(id, &self.own_name()).await?,
                Demand::Share => {
                    self.amend_run(id, |queue, run, now| run.limit(queue.readmit(&line, run.stop()), now)).await?
                }
            }
        }
        Ok(self.tx.save_progress(key, &tasks.values().collect::<Vec<_>>(), self.now).await?)
    }

    /// Changes one of its runs in this transaction, unless the run has ended or is gone.
    async fn amend_run(&mut self, id: &str, change: impl FnOnce(&mut Queue, &mut Run, Time)) -> Result<()> {
        if let Some(mut run) = self.tx.run(id).await?.filter(|run| !run.status().has_ended()) {
            let input = |run: &mut Run| {
                change(&mut self.queue, run, self.now);
                Ok(())
            };
            let ((), passed_on) = episodes::pass_on(&mut self.tx, &mut run, self.now, input).await?;
            for append in run.take_append(self.now).into_iter().chain(passed_on) {
                self.tx.append(&[&append]).await?;
            }
        }
        Ok(())
    }

    pub async fn cancel_run(&mut self, id: &str, by: &str) -> Result<()> {
        // Only a run that has ended refuses.
        self.amend_run(id, |_, run, now| run.request_halt(Intent::Cancel, by, now).unwrap_or(())).await
    }

    fn own_name(&self) -> String {
        format!("queue:{}", self.queue.name)
    }

    /// Begins a task's next attempt, and gives the run's id. The caller saves the task.
    pub fn start(&mut self, queued: &mut QueuedTask, by: &str) -> String {
        let (mut run, line) = self.queue.start(queued, by, &generate_id()[..8], self.now);
        if self.new_runs.len() < self.engine.room() && self.engine.takes_at_once(&run, None, self.now) {
            run.claim(&self.engine.store.node(), self.now);
        }
        let id = run.id().into();
        self.lines.insert(line.serial, line);
        self.new_runs.push(run);
        id
    }

    /// `serves` says whether this process starts the queue's tasks. Any process may propose one.
    async fn advance(&mut self, serves: bool) -> Result<()> {
        let (key, now, mode) = (self.queue.key, self.now, self.queue.settings.mode);
        if self.queue.state.next_retry.is_some() {
            let is_over = self.queue.state.next_retry <= Some(now);
            self.queue.state.next_retry = self.tx.end_retry_waits(key, now).await?;
            self.queue.state.wants_proposal |= is_over;
        }
        if self.queue.proposal_is_stale(now) {
            self.void_proposal().await?;
        }
        let wanted = if serves && mode == Mode::Auto { self.queue.free_slots() } else { 0 };
        let mut ready = self.tx.ready_tasks(key, wanted + 1).await?;
        let (by, mut started) = (self.own_name(), 0);
        while started < wanted.min(ready.len()) && self.queue.obstacle(now).is_none() {
            self.start(&mut ready[started], &by);
            started += 1;
        }
        self.tx.save_progress(key, &ready[..started].iter().collect::<Vec<_>>(), now).await?;
        self.queue.state.has_ready = ready.len() > started;

        let may_propose =
            mode == Mode::Propose && self.queue.state.wants_proposal && self.queue.obstacle(now).is_none();
        if let Some(best) = ready.first().filter(|_| may_propose) {
            let triage = triage_of(&mut self.tx, key, LISTED_IN_PROPOSAL).await?;
            let decision = self.queue.propose(&best.task, triage, now);
            let spec = &self.queue.settings.spec;
            self.tx.add_wakes(&wake::decision_request(&decision, spec)).await?;
            self.tx.put_decisions([&decision]).await?;
        }
        Ok(())
    }

    pub async fn void_proposal(&mut self) -> Result<()> {
        let Some(key) = self.queue.state.proposal.clone() else { return Ok(()) };
        self.queue.state.wants_proposal = true;
        match self.tx.decision(&self.queue.path(), &key).await? {
            Some(decision) => self.settle_proposal(&Decision { status: DecisionStatus::Void, ..decision }).await,
            None => Ok(()),
        }
    }

    pub async fn settle_proposal(&mut self, decision: &Decision) -> Result<()> {
        self.queue.state.proposal = None;
        self.tx.put_decisions([decision]).await?;
        Ok(self.tx.withdraw_wakes([&decision.path()]).await?)
    }

    /// A task's start and its run's creation commit together.
    async fn commit(self) -> Result<Queue> {
        let Turn { engine, mut tx, queue, now, lines, mut new_runs } = self;
        let appends: Vec<Append> = new_runs.iter_mut().map(|run| Append::creating(run, None)).collect();
        let keys = tx.append(&appends.iter().collect::<Vec<_>>()).await?;
        tx.put_ledger_lines(queue.key, lines.values()).await?;
        tx.save_queue(&queue, queue.due(now)).await?;
        let kind = if lines.is_empty() { "queue_order" } else { "queue_turn" };
        crash_point("before", kind);
        tx.commit().await.inspect_err(|error| engine.suspect_strays(error))?;
        crash_point("after", kind);
        keys.into_iter().zip(new_runs).for_each(|(key, run)| engine.drive_if_claimed(key, run));
        Ok(queue)
    }
}
