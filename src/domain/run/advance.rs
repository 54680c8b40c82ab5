//! What is to be done next.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{CallPlan, Callee, Ending, Intent, LayerTask, Purpose, Run, Stage, Status};
use crate::domain::call::Phase;
use crate::domain::decision::{DecisionKind, DecisionStatus};
use crate::domain::event::{Empty, Event, Wait};
use crate::domain::files::ActChange;
use crate::domain::spec::Hook;
use crate::domain::step::Step;
use crate::domain::time::Time;
use crate::domain::usage::Usage;
use crate::domain::{gate, text};

/// Work that took longer than this is saved before more is started, so a crash does not pay for it twice.
pub const WORTH_SAVING: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub enum Next {
    /// Commit, then ask again.
    Commit,
    Call(Box<CallPlan>),
    Files(FilesTask),
    Layer(Box<LayerTask>),
    /// Pass the time between two polls of verify.
    Sleep(Duration),
    /// The run is no longer running, and needs no driver.
    Rest,
}

/// Something to do in the workspace.
#[derive(Debug, Clone)]
pub enum FilesTask {
    Prepare,
    Checkpoint,
    AfterAct {
        before: String,
        previous: Option<Arc<ActChange>>,
    },
    Audit,
    PutBack,
    /// Commit the result on the worktree's branch.
    Seal {
        message: String,
    },
    /// Offer the committed result to its task's queue.
    Land {
        verified: String,
    },
    /// Add a line to the lessons page.
    Note(Box<Step>),
}

impl Run {
    /// For the run's owner, when nothing is in flight. Commit the changes before acting on the answer.
    pub fn advance(&mut self, now: Time) -> Next {
        let next = loop {
            if self.state.status != Status::Running {
                break Next::Rest;
            }
            if let Some(next) = self.turn(now) {
                break next;
            }
        };
        // Beside starting a process a commit costs little, so tokens that were reported are kept at once.
        let has_paid =
            || self.state.work.spent != Usage::default() && self.spec.hooks().any(|(_, hook)| hook.is_local());
        // A job outlives this process, so the next owner must come back to the same call.
        let posts_job =
            || matches!(&next, Next::Call(plan) if plan.callee.hooks(&self.spec).iter().any(Hook::is_worker));
        if self.unsaved.is_some_and(|unsaved| unsaved > WORTH_SAVING || has_paid() || posts_job()) {
            self.save_work(now);
        }
        next
    }

    /// Makes one move. `None` means that it needed nothing from outside.
    fn turn(&mut self, now: Time) -> Option<Next> {
        if let Some(ending) = self.state.work.ending.clone() {
            return self.conclude(ending, now);
        }
        if self.attend_to_people(now) || self.stop_at_deadline(now) {
            return None;
        }
        if let ControlFlow::Break(next) = self.layer_turn(now) {
            return next;
        }
        let has_workspace = self.state.place.is_some();
        match self.state.work.stage {
            Stage::Prepare if self.spec.workdir.is_some() && !has_workspace => {
                return Some(Next::Files(FilesTask::Prepare));
            }
            Stage::Prepare => self.go_to(Stage::Setup),
            Stage::Setup if self.spec.setup.is_some() => return self.call(Phase::Setup, Callee::Setup, now),
            Stage::Setup => self.leave_setup(now),
            Stage::Boundary => return self.at_boundary(now),
            Stage::Gather => return self.call(Phase::Gather, Callee::Gather, now),
            Stage::Gate => self.at_gate(now),
            Stage::Act => return self.at_act(now),
            Stage::ToolCall => return self.call(Phase::ToolCall, self.approved_callee(), now),
            Stage::AfterAct => match self.state.work.before.clone() {
                Some(before) => {
                    return Some(Next::Files(FilesTask::AfterAct { before, previous: self.state.files.clone() }));
                }
                None => self.go_to(Stage::Verify),
            },
            Stage::Verify | Stage::Recheck => return self.call(Phase::Verify, Callee::Verify, now),
            Stage::Poll => return Some(Next::Sleep(self.poll_delay(now).unwrap_or_default())),
            Stage::Audit => return Some(Next::Files(FilesTask::Audit)),
            Stage::ConfirmTamper | Stage::ConfirmReview | Stage::ConfirmFinish => {
                return Some(Next::Files(FilesTask::Checkpoint));
            }
            Stage::PutBack => return Some(Next::Files(FilesTask::PutBack)),
            Stage::Review => match self.reviewer() {
                Some(callee) if !self.state.work.reviewed => return self.call(Phase::Review, callee, now),
                _ => self.go_to(Stage::Record),
            },
            Stage::Measure | Stage::Episode | Stage::Reflect => {
                unreachable!("only a layer leads here, and it has moved")
            }
            Stage::Record => return self.at_record(now),
            Stage::Passed => return self.after_pass(now),
            Stage::Finish => return self.call(Phase::Finish, self.approved_callee(), now),
        }
        None
    }

    /// Carries out a cancel, asks about a doubt, or pauses. Says whether it did any.
    pub(super) fn attend_to_people(&mut self, now: Time) -> bool {
        match (self.state.requested.clone(), self.state.work.doubt.clone()) {
            (Some(requested), _) if requested.intent >= Intent::Cancel => self.cancel_for(&requested.by, now),
            (_, Some(why)) => self.ask_about_doubt(&why, now),
            (Some(_), None) => {
                self.save_work(now);
                self.record(Event::Pause(Empty {}), now);
            }
            (None, None) => return false,
        }
        true
    }

    pub(super) fn cancel_for(&mut self, by: &str, now: Time) {
        let mut reason = format!("cancelled by {by}");
        if self.is_executing() {
            self.doubt("the run was cancelled".into(), now);
        } else if self.pending().is_some() || (self.state.work.approved && self.state.work.doubt.is_none()) {
            self.mark(DecisionStatus::Void, Arc::default(), now);
        }
        if self.state.work.doubt.is_some() || self.episode_is_in_doubt {
            reason.push_str("; the outcome of the approved action is unknown");
        }
        self.end_as(Ending { status: Status::Cancelled, stop: None, reason }, now);
    }

    fn ask_about_doubt(&mut self, why: &str, now: Time) {
        let (action, context) = self.approved_action();
        let reason = format!("this was approved and started, but its outcome is unknown: {why}");
        self.ask(DecisionKind::InDoubt, action, reason, context, now);
    }

    /// Ends the run: at once, or after its owner has committed the result on its branch.
    pub(super) fn end_as(&mut self, ending: Ending, now: Time) {
        let has_branch =
            self.origin.episode.is_none() && self.state.place.as_ref().is_some_and(|place| place.branch.is_some());
        if self.state.owner.is_some() && has_branch {
            self.work_mut().ending = Some(ending);
        } else {
            self.end(ending, now);
        }
    }

    fn conclude(&mut self, ending: Ending, now: Time) -> Option<Next> {
        if self.state.work.sealed.is_none() {
            return if self.spec.optimize.is_some() {
                self.conclude_search(ending.status)
            } else {
                Some(self.seal(ending.status))
            };
        }
        self.end(ending, now);
        None
    }

    pub(super) fn seal(&self, status: Status) -> Next {
        let title = self.spec.goal.as_deref().and_then(|goal| goal.trim().split("\n\n").next());
        let subject = text::one_line(title.unwrap_or("Make the check pass"), 68);
        let verdict = if status == Status::Succeeded { self.good_news() } else { "check did not pass" };
        Next::Files(FilesTask::Seal { message: format!("{subject}\n\nThe {verdict} in loopgate run {}.", self.id()) })
    }

    /// A run of episodes can succeed on a score alone.
    fn good_news(&self) -> &'static str {
        let passed = self.spec.reflexion.is_none() || self.state.last_step.as_ref().is_some_and(|step| step.goal_met);
        if passed { "check passed" } else { "score reached its target without a pass" }
    }

    pub(super) fn leave_setup(&mut self, now: Time) {
        if self.inherit_baseline(now) {
            return;
        }
        if self.spec.verify_first == Some(true) && self.state.baseline.is_none() {
            self.work_mut().check_for(Purpose::Baseline);
        } else {
            self.go_to(Stage::Boundary);
        }
    }

    fn at_boundary(&mut self, now: Time) -> Option<Next> {
        if let Some(question) = self.state.question.clone() {
            self.escalate(question, now);
        } else if let Some(ending) = self.limit_reached() {
            self.end_as(ending, now);
        } else if self.escalation_is_due() {
            self.escalate(format!("the goal is not met yet (iterations: {}); go on?", self.state.iterations), now);
        } else if let Some(until) = self.state.pace.not_before.filter(|until| *until > now) {
            let throttled = self.state.pace.throttle() > self.spec.interval.unwrap_or_default().0;
            let reason = if throttled { "slowing down after spikes in a row" } else { "waiting for the interval" };
            self.wait(until, reason.into(), now);
        } else if self.unsaved.is_none() && !self.changes.entries.is_empty() {
            // Starting the iteration first would add its work to this commit.
            return Some(Next::Commit);
        } else {
            self.go_to(if self.spec.gather.is_some() { Stage::Gather } else { Stage::Gate });
        }
        None
    }

    pub(super) fn wait(&mut self, until: Time, reason: String, now: Time) {
        let until = self.deadline().filter(|end| *end > now).map_or(until, |end| until.min(end));
        self.save_work(now);
        self.record(Event::Wait(Wait { until, reason }), now);
    }

    fn at_gate(&mut self, now: Time) {
        let (rules, work) = (&self.spec.gate.on, &self.state.work);
        let own_command = self.act_hook().and_then(Hook::command);
        let matches =
            |text: &str| gate::first_match(rules, text).map(|rule| format!("it matches the gate rule `{rule}`"));
        let in_action = || work.action.as_deref().and_then(|action| find_in_strings(action, &matches));
        let (reason, shows_command) = if work.irreversible {
            ("gather marked it irreversible".into(), false)
        } else if let Some(reason) = (!rules.is_empty()).then(in_action).flatten() {
            (reason, false)
        } else if self.spec.gate.always {
            ("every action of this run waits for approval".into(), work.action.is_none() && own_command.is_some())
        } else if let Some(reason) = own_command.filter(|_| !rules.is_empty()).and_then(matches) {
            (reason, true)
        } else {
            return self.go_to(Stage::Act);
        };
        if shows_command {
            self.work_mut().command = self.act_hook().and_then(Hook::command).map(String::from);
        } else if self.state.work.action.is_none() {
            match self.prompt() {
                Ok(prompt) => self.work_mut().action = Some(prompt),
                Err(ending) => return self.end_as(ending, now),
            }
        }
        self.go_to(Stage::Act);
        let (action, context) = self.approved_action();
        self.ask(DecisionKind::Action, action, reason, context, now);
    }

    fn at_act(&mut self, now: Time) -> Option<Next> {
        if self.state.place.is_some() && self.state.work.before.is_none() {
            return Some(Next::Files(FilesTask::Checkpoint));
        }
        if self.act_hook().is_some() {
            return self.call(Phase::Act, self.approved_callee(), now);
        }
        self.settle_approval(Arc::default(), now);
        self.go_to(Stage::AfterAct);
        None
    }

    fn after_pass(&mut self, now: Time) -> Option<Next> {
        if let Some(question) = self.state.question.clone() {
            self.escalate(question, now);
            return None;
        }
        if let Some(next) = self.toward_landing() {
            return Some(next);
        }
        let Some(finish) = &self.spec.finish else {
            self.end_as(self.success(), now);
            return None;
        };
        let branch = self.state.place.as_ref().and_then(|place| place.branch.as_ref());
        if branch.is_some() && self.state.work.sealed.is_none() {
            return Some(self.seal(Status::Succeeded));
        }
        let (command, last_action) =
            (finish.command().map(String::from), self.state.last_step.as_ref().map(|step| &step.action));
        let action = last_action
            .filter(|action| !action.is_null())
            .cloned()
            .unwrap_or_else(|| Arc::new(finish.to_string().into()));
        let work = self.work_mut();
        (work.stage, work.command, work.action) = (Stage::Finish, command, Some(action));
        let (action, mut context) = self.approved_action();
        if let (Some(sealed), Some(place)) = (&self.state.work.sealed, &self.state.place) {
            context["branch"] = json!(place.branch);
            context["commit"] = json!(sealed.commit);
            context["left_out"] = json!(sealed.left_out);
        }
        self.ask(
            DecisionKind::Finish,
            action,
            format!("the {}; finish needs approval", self.good_news()),
            context,
            now,
        );
        None
    }

    pub(super) fn success(&self) -> Ending {
        if let Some(ending) = self.layer_ending() {
            return ending;
        }
        let passed_before = self.state.baseline.as_ref().is_some_and(|baseline| baseline.passed);
        Ending::succeeded(if passed_before { "goal met; the check passed before too" } else { "goal met" })
    }
}

fn find_in_strings(value: &Value, test: &impl Fn(&str) -> Option<String>) -> Option<String> {
    match value {
        Value::String(text) => test(text),
        // A list of words is how many programs write a command.
        Value::Array(items) => items.iter().find_map(|item| find_in_strings(item, test)).or_else(|| {
            let words: Option<Vec<&str>> = items.iter().map(Value::as_str).collect();
            test(&words?.join(" "))
        }),
        Value::Object(fields) => fields.values().find_map(|field| find_in_strings(field, test)),
        Value::Null | Value::Bool(_) | Value::Number(_) => None,
    }
}
