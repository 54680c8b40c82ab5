//! A person has put the files back as they were at a checkpoint.

use std::sync::Arc;

use super::{Purpose, Run, Stage, State, Status};
use crate::domain::event::Event;
use crate::domain::files::{ActChange, Restored};
use crate::domain::time::Time;

impl Run {
    pub fn restored(&mut self, restored: Restored, now: Time) {
        self.record(Event::Restore(restored), now);
        if self.state.owner.is_some() || matches!(self.state.status, Status::Succeeded | Status::Cancelled) {
            return;
        }
        // A pass that is not yet final was of other files. The stages that confirm a decision see to that themselves.
        match self.state.work.stage {
            Stage::Passed => self.work_mut().check_for(Purpose::Again),
            Stage::Audit | Stage::Recheck | Stage::Review | Stage::Record
                if self.state.work.passed() && self.pending().is_none() =>
            {
                let work = self.work_mut();
                (work.stage, work.audit, work.round) = (Stage::Verify, None, work.round + 1);
            }
            _ => {}
        }
    }

    /// The checkpoint that an ended run left, unless it ended in the middle of an act, or else the best so far.
    pub fn result(&self) -> Option<&str> {
        let state = &self.state;
        if !state.status.has_ended() || state.work.before.is_some() {
            // An optimization's result is its best state, whatever it is trying now.
            return state.search.as_ref().map(|search| search.best.checkpoint.as_str());
        }
        let acted = state.files.as_ref().map(|files| &files.after);
        state.verified.as_ref().or(acted).or(state.place.as_ref().map(|place| &place.start)).map(String::as_str)
    }
}

impl State {
    /// The next act's changes are counted from the restored files.
    pub(super) fn apply_restore(&mut self, Restored { to, undo, .. }: &Restored) {
        let edits = self.place.as_ref().is_some_and(|place| place.start != *to).then(|| to.clone());
        let (before, after, state) = (undo.clone(), to.clone(), edits.clone());
        self.files = Some(Arc::new(ActChange { before, after, changed: 0, edits, state, unwatched: false }));
    }
}
