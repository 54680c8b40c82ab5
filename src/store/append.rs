//! An append: one run's new events and their projections, all or nothing.

use std::collections::HashMap;
use std::sync::Arc;

use super::conn::ROWS_PER_STATEMENT;
use super::journal::{EventRow, position};
use super::sql::json;
use super::{Conn, Error, Head, Notice, Result, RunKey, Topic, Tx};
use crate::domain::decision::Decision;
use crate::domain::reflexion::Deposit;
use crate::domain::run::{Changes, Run};
use crate::domain::text;
use crate::domain::time::Time;
use crate::domain::wake::NewWake;
use crate::telemetry::Happenings;

/// It is accepted only if its first event follows the last one stored.
#[derive(Debug)]
pub struct Append {
    target: Target,
    pub(super) events: Vec<EventRow>,
    head: Head,
    pub(super) happenings: Arc<Happenings>,
    /// Set when the run's row is to be refreshed.
    pub(super) snapshot: Option<Snapshot>,
    decisions: Vec<Decision>,
    wakes: Vec<NewWake>,
    settled: Vec<String>,
    /// For a task's run: its queue's key, and what that queue must hear.
    report: Option<(i64, String)>,
    deposit: Option<Deposit>,
}

#[derive(Debug)]
pub(super) enum Target {
    New(Box<NewRun>),
    Existing(RunKey),
}

#[derive(Debug)]
pub(super) struct NewRun {
    id: String,
    request_key: Option<String>,
    title: String,
    lane: String,
    turns: [Option<String>; 2],
    labels: Vec<String>,
    origin: String,
    spec: String,
}

impl NewRun {
    pub(super) fn of(run: &Run, request_key: Option<String>) -> NewRun {
        NewRun {
            id: run.id().into(),
            request_key,
            title: text::one_line(&format!("{} {}", run.id(), run.spec.goal.as_deref().unwrap_or_default()), 300)
                .to_lowercase(),
            lane: run.origin.lane.0.clone(),
            turns: run.turns(),
            labels: run.spec.labels.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            origin: json(&run.origin),
            spec: json(&run.spec),
        }
    }
}

#[derive(Debug)]
pub(super) struct Snapshot {
    owner: Option<String>,
    due_at: Option<Time>,
    ended_at: Option<Time>,
    state: String,
    /// Another run may be able to start once this is committed.
    frees_turn: bool,
    /// It waits for no worker, and has no approved call whose job must be found again.
    drops_jobs: bool,
    /// More than the counters has changed.
    is_news: bool,
}

impl Snapshot {
    pub(super) fn of(run: &Run, is_news: bool) -> Snapshot {
        let state = run.state();
        let frees_turn = state.owner.is_none() && run.takes_turns();
        Snapshot {
            owner: state.owner.clone(),
            due_at: state.due,
            ended_at: state.ended_at,
            state: json(state),
            frees_turn,
            drops_jobs: run.status().is_at_rest() && !run.is_executing(),
            is_news,
        }
    }
}

impl Append {
    pub(super) fn new(
        target: Target,
        run: &Run,
        Changes { entries, decisions, wakes, settled, deposit }: Changes,
    ) -> Append {
        let (events, head) =
            (entries.iter().map(EventRow::of).collect(), Head { seq: run.seq(), status: run.status() });
        let report = run.origin.task.as_ref().and_then(|task| Some((task.queue_key, json(&run.report(&entries)?))));
        let happenings = Arc::new(Happenings::of(run, entries));
        Append { target, events, head, happenings, snapshot: None, decisions, wakes, settled, deposit, report }
    }

    /// Whether these are so few plain events that one `INSERT` writes them all.
    pub(super) fn fit_one_statement(appends: &[&Append]) -> bool {
        appends.iter().all(|append| append.snapshot.is_none() && append.report.is_none())
            && appends.iter().map(|append| append.events.len()).sum::<usize>() <= ROWS_PER_STATEMENT
    }

    pub(super) fn notice(&self, run: RunKey) -> Notice {
        Notice::Run(run, self.head)
    }

    /// The kind of its last event.
    pub fn kind(&self) -> &str {
        self.events.last().map_or("", |event| &event.kind)
    }

    fn key(&self) -> Option<RunKey> {
        if let Target::Existing(key) = self.target { Some(key) } else { None }
    }

    fn run_without_jobs(&self) -> Option<RunKey> {
        self.key().filter(|_| self.snapshot.as_ref().is_some_and(|snapshot| snapshot.drops_jobs))
    }

    fn new_run(&self) -> Option<&NewRun> {
        if let Target::New(new) = &self.target { Some(new) } else { None }
    }
}

impl Conn {
    pub(super) async fn append_events(&mut self, appends: &[&Append]) -> Result<Vec<RunKey>> {
        let keys: Vec<RunKey> = appends.iter().filter_map(|append| append.key()).collect();
        self.insert_events(appends, &keys).await.map(|()| keys)
    }

    async fn insert_events(&mut self, appends: &[&Append], keys: &[RunKey]) -> Result<()> {
        let mut events: Vec<_> = appends
            .iter()
            .zip(keys)
            .flat_map(|(append, key)| append.events.iter().map(|event| (position(*key, event.seq), event)))
            .collect();
        // Writers that take their locks in one order cannot deadlock.
        events.sort_unstable_by_key(|(position, _)| *position);
        let rows = events
            .into_iter()
            .map(|(position, event)| params![position, event.at, event.iteration, &*event.kind, &event.payload]);
        self.execute_each(self.batches("INSERT INTO events (position, at, iteration, kind, payload)", rows, ""))
            .await
            .map(drop)
    }

    /// Whether an append whose commit gave no answer is in the journal after all.
    pub async fn holds(&mut self, append: &Append) -> Result<bool> {
        let (Some(key), Some(first)) = (append.key(), append.events.first()) else { return Ok(false) };
        Ok(self.events(key, first.seq - 1, append.events.len()).await? == append.events)
    }
}

impl Tx {
    /// Gives each append's run key. After an error the transaction is of no more use.
    pub async fn append(&mut self, appends: &[&Append]) -> Result<Vec<RunKey>> {
        let keys = self.insert_runs(appends).await?;
        self.insert_events(appends, &keys).await?;
        self.refresh_runs(appends).await?;
        self.put_decisions(appends.iter().flat_map(|append| &append.decisions)).await?;
        self.deposit(appends.iter().filter_map(|append| append.deposit.as_ref()).collect()).await?;
        self.add_wakes(appends.iter().flat_map(|append| &append.wakes)).await?;
        self.delete_jobs(appends.iter().filter_map(|append| append.run_without_jobs()).collect()).await?;
        self.withdraw_wakes(appends.iter().flat_map(|append| &append.settled)).await?;
        self.add_reports(appends.iter().flat_map(|append| &append.report)).await?;

        let snapshots = || appends.iter().filter_map(|append| append.snapshot.as_ref());
        if snapshots().any(|snapshot| snapshot.due_at.is_some() || snapshot.frees_turn) {
            self.notify(Topic::Due);
        }
        if snapshots().any(|snapshot| snapshot.is_news) {
            self.notify(Topic::Runs);
        }
        self.happenings.extend(appends.iter().map(|append| append.happenings.clone()));
        appends.iter().zip(&keys).for_each(|(append, key)| self.notify(append.notice(*key)));
        Ok(keys)
    }

    async fn insert_runs(&mut self, appends: &[&Append]) -> Result<Vec<RunKey>> {
        let new: Vec<_> = appends
            .iter()
            .filter_map(|append| Some((append.new_run()?, append.head, append.snapshot.as_ref()?)))
            .collect();
        let rows = new.iter().map(|(run, head, snapshot)| {
            let Snapshot { owner, due_at, ended_at, state, .. } = snapshot;
            let [turn_key, turn_folder] = run.turns.each_ref().map(Option::as_ref);
            params![
                &run.id,
                run.request_key.as_ref(),
                &run.title,
                &run.lane,
                turn_key,
                turn_folder,
                head.status.as_str(),
                owner.as_ref(),
                *due_at,
                *ended_at,
                head.seq,
                state
            ]
        });
        let head = "INSERT INTO runs (id, request_key, title, lane, turn_key, turn_folder, status, owner, due_at, ended_at, seq, state)";
        let statements = self.batches(head, rows, "RETURNING id, pk");
        let inserted = self.all_of_each(statements).await?;
        let keys =
            inserted.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<HashMap<&str, RunKey>>>()?;

        let specs = new.iter().map(|(run, ..)| params![keys[run.id.as_str()], &run.origin, &run.spec]);
        let mut statements = self.batches("INSERT INTO run_specs (run, origin, spec)", specs, "");
        let labels =
            new.iter().flat_map(|(run, ..)| run.labels.iter().map(|label| params![label, keys[run.id.as_str()]]));
        statements.extend(self.batches("INSERT INTO run_labels (label, run)", labels, ""));
        self.execute_each(statements).await?;
        let key_of = |append: &&Append| match &append.target {
            Target::New(run) => keys[run.id.as_str()],
            Target::Existing(key) => *key,
        };
        Ok(appends.iter().map(key_of).collect())
    }

    async fn refresh_runs(&mut self, appends: &[&Append]) -> Result<()> {
        let changed: Vec<_> =
            appends.iter().filter_map(|append| Some((append.key()?, append.head, append.snapshot.as_ref()?))).collect();
        let rows = changed.iter().map(|(key, head, snapshot)| {
            params![
                *key,
                head.status.as_str(),
                snapshot.owner.as_ref(),
                snapshot.due_at,
                snapshot.ended_at,
                head.seq,
                &snapshot.state
            ]
        });
        let head = "UPDATE runs SET status = v.column2, owner = v.column3, due_at = v.column4, ended_at = v.column5, seq = v.column6, state = v.column7 FROM (";
        let statements = self.batches(head, rows, ") AS v WHERE runs.pk = v.column1");
        // A missing row means that the run was deleted.
        if self.execute_each(statements).await? == changed.len() as u64 { Ok(()) } else { Err(Error::Conflict) }
    }
}
