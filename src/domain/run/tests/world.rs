//! Drives a run as the engine does, on a journal in memory and a clock that jumps.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::domain::call::{CallEnd, Reply};
use crate::domain::decision::{Answer, Choice};
use crate::domain::event::{Entry, Event};
use crate::domain::input::{from_stored, from_value};
use crate::domain::run::{CallPlan, Done, Next, Origin, Run, State, Status};
use crate::domain::spec::Spec;
use crate::domain::step::Step;
use crate::domain::time::Time;

pub struct World {
    pub run: Run,
    pub journal: Vec<Entry>,
    pub now: Time,
    pub commits: usize,
    /// The process dies just after this commit.
    pub crash_after: Option<usize>,
    /// The keys of the decisions under which a call was started.
    pub executions: Vec<String>,
}

/// How a call ends, and how long it takes.
pub type Script<'a> = &'a dyn Fn(&CallPlan) -> (CallEnd, Duration);

pub fn reply(value: Value) -> CallEnd {
    CallEnd::Replied(Arc::new(Reply::from_value(&value).unwrap()))
}

impl World {
    pub fn new(spec: Value) -> World {
        let spec = from_value::<Spec>(spec).unwrap().freeze().unwrap();
        World::of(Run::begin(Origin { id: "r".into(), ..Origin::default() }, Arc::new(spec)))
    }

    pub fn of(run: Run) -> World {
        World { run, journal: Vec::new(), now: Time(0), commits: 0, crash_after: None, executions: Vec::new() }
    }

    /// The run that the journal alone gives.
    pub fn folded(&self) -> Run {
        let mut run = Run::restore(self.run.origin.clone(), self.run.spec.clone(), State::default(), 0);
        self.journal.iter().for_each(|entry| run.replay(entry));
        run
    }

    /// Says whether the process lived on.
    pub fn commit(&mut self) -> bool {
        let Some(changes) = self.run.take_changes(self.now) else { return true };
        for entry in changes.entries {
            let event = Event::decode(entry.event.kind(), &serde_json::to_string(&entry.event).unwrap()).unwrap();
            assert_eq!(entry.seq, self.journal.len() as u64 + 1);
            self.journal.push(Entry { event, ..entry });
        }
        let mut folded = self.folded();
        assert_eq!(folded.state(), self.run.state(), "after a commit the state is the fold of the journal");
        assert_eq!(&from_stored::<State>(&serde_json::to_string(self.run.state()).unwrap()).unwrap(), self.run.state());
        self.commits += 1;
        if self.crash_after != Some(self.commits) {
            return true;
        }
        if folded.state().owner.is_some() {
            folded.release(true, "", self.now);
        }
        self.run = folded;
        self.commit();
        false
    }

    /// Drives the run until it is paused or has ended.
    pub fn drive(&mut self, script: Script) -> Status {
        for _ in 0..10_000 {
            if let Some(due) = self.run.state().due {
                self.now = self.now.max(due);
                self.run.claim("node", self.now);
            }
            let next = self.run.advance(self.now);
            if !self.commit() {
                continue;
            }
            let (done, took) = match next {
                Next::Rest if self.run.status().is_at_rest() => return self.run.status(),
                Next::Rest | Next::Commit => continue,
                Next::Sleep(delay) => (Done::Slept, delay),
                Next::Call(plan) => {
                    if plan.approved {
                        assert!(self.folded().is_executing(), "`executing` is on disk before an approved call starts");
                        self.executions.extend(self.run.state().decision.iter().map(|decision| decision.key.clone()));
                    }
                    let (end, took) = script(&plan);
                    (Done::Called(end.into()), took)
                }
                other => panic!("this world cannot do {other:?}"),
            };
            self.now = self.now + took;
            self.run.spend(took);
            self.run.absorb(done, self.now);
        }
        panic!("the run does not stop");
    }

    pub fn answer(&mut self, decision: Choice, payload: Value) {
        self.run.answer(&Answer { decision, payload: Arc::new(payload), note: None }, "someone", self.now).unwrap();
        self.commit();
    }

    pub fn pending_key(&self) -> &str {
        self.run.pending().map_or("", |decision| &decision.key)
    }

    pub fn steps(&self) -> Vec<Arc<Step>> {
        self.journal
            .iter()
            .filter_map(|entry| if let Event::Step(step) = &entry.event { Some(step.clone()) } else { None })
            .collect()
    }
}
