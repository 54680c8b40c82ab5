//! A decision with all that is needed to judge it, and answering it.

use axum::extract::State;
use axum::response::Redirect;
use axum::routing::get;
use serde::Deserialize;
use serde_json::json;

use super::diff::Diff;
use super::frame::{Form, Frame, Section, View, filled};
use super::wording::{self, Relative, capitalized, excerpt, value_excerpt};
use super::{Routes, Shared};
use crate::api::auth::Caller;
use crate::api::extract::Path;
use crate::api::problem::Result;
use crate::api::runs::require_sight;
use crate::domain::checks::headline;
use crate::domain::decision::{Answer, Choice, Decision, DecisionKind as Kind, DecisionStatus};
use crate::domain::input::require;
use crate::domain::refusal::Refusal;
use crate::domain::time::Time;
use crate::domain::token::Scope;
use crate::domain::{question, text};
use crate::engine::{Engine, Error, RunView};

/// In a list, a longer action is not shown whole, and so cannot be answered there.
const LISTED_BYTES: usize = 8 << 10;

pub fn routes() -> Routes {
    let of = |asker: &'static str| {
        get(move |engine, caller, path| show(asker, engine, caller, path))
            .post(move |engine, caller, path, form| answer(asker, engine, caller, path, form))
    };
    Routes::new()
        .route("/ui/runs/{id}/decisions/{key}", of("runs"))
        .route("/ui/queues/{name}/decisions/{key}", of("queues"))
}

struct Offer {
    choice: Choice,
    name: String,
    effect: &'static str,
    /// What its field starts with, if it takes a payload.
    draft: Option<String>,
}

/// The run's last verify.
struct LastCheck {
    passed: bool,
    summary: String,
    detail: String,
}

view!(
    "decision.html",
    pub struct Card {
        decision: Decision,
        run: Option<RunView>,
        /// What the run or the task is for.
        goal: String,
        action: String,
        is_whole: bool,
        changed_checks: Option<Diff>,
        facts: Vec<(String, String)>,
        check: Option<LastCheck>,
        may_answer: bool,
    }
);

impl Card {
    /// `alone` says that the view is this decision's own.
    pub async fn load(engine: &Engine, caller: &Caller, decision: Decision, alone: bool) -> Result<Card> {
        let started = decision.outcome["run_id"].as_str().filter(|_| decision.queue.is_some());
        let stored = match decision.run_id.as_deref().or(started) {
            Some(id) => engine.store.read().await?.run(id).await?,
            None => None,
        };
        // A doubted pass is not recorded yet, so the last check would be the one before it.
        let check = stored.as_ref().filter(|_| decision.kind != Kind::Tamper).and_then(|run| {
            let (detail, passed) = run.state().last_check.as_ref()?;
            let tests = run.state().last_step.as_ref().and_then(|step| step.tests).map(wording::tests);
            let summary = tests.filter(|_| *passed).unwrap_or_else(|| text::one_line(headline(detail), 120));
            Some(LastCheck { passed: *passed, summary, detail: excerpt(detail) })
        });
        let run = stored.map(|run| engine.view(&run));
        let goal = run.as_ref().and_then(|run| run.spec.goal.as_deref()).or(decision.context["summary"].as_str());
        let shown = question::shown(&decision);
        let is_whole = alone || shown.len() <= LISTED_BYTES;
        let shown = if is_whole { shown.as_str().into() } else { text::clip(&shown, 1000) };
        let facts = question::facts(&decision).filter(|(name, _)| !["summary", "triage"].contains(&name.as_str()));
        Ok(Card {
            goal: text::one_line(goal.unwrap_or_default(), 400),
            changed_checks: (decision.kind == Kind::Tamper).then(|| Diff::of(&shown, None)),
            action: text::visible(&shown),
            facts: facts.map(|(name, value)| (capitalized(&name), text::visible(&value))).collect(),
            may_answer: caller.may(Scope::Decide),
            is_whole,
            check,
            run,
            decision,
        })
    }

    fn title(&self) -> &'static str {
        question::title(self.decision.kind).trim_end_matches('.')
    }

    fn reason(&self) -> String {
        excerpt(&self.decision.reason)
    }

    fn offers(&self) -> Vec<Offer> {
        let offer = |question::Offer { choice, effect, payload }| {
            let draft = payload.map(|_| match (choice, &self.run) {
                (Choice::Edit, Some(run)) if self.decision.kind == Kind::Escalation => {
                    format!("{:#}", json!(run.spec.limits()))
                }
                (Choice::Edit, _) => question::shown(&self.decision),
                _ => String::new(),
            });
            Offer { choice, name: capitalized(choice.as_str()), effect, draft }
        };
        question::offers(&self.decision).into_iter().map(offer).collect()
    }

    /// The tasks that an edit of a proposal may start.
    fn ready_tasks(&self) -> Vec<&str> {
        let ready = self.decision.context["triage"]["ready"].as_array();
        ready.into_iter().flatten().filter_map(|id| id.as_str()).collect()
    }

    fn spent(&self) -> Option<String> {
        self.run.as_ref().map(RunView::totals)
    }

    fn payload(&self) -> String {
        value_excerpt(&self.decision.payload)
    }

    fn outcome(&self) -> String {
        value_excerpt(&self.decision.outcome)
    }
}

/// How a decision that is no longer pending stands.
pub trait Settled {
    fn verdict(&self) -> String;
    fn subject(&self) -> String;
}

impl Settled for Decision {
    fn verdict(&self) -> String {
        let by = self.decided_by.as_deref().unwrap_or_default();
        let answered = match self.decision {
            Some(Choice::Approve) => format!("Approved by {by}"),
            Some(Choice::Edit) => format!("Edited by {by}"),
            Some(Choice::Reject) => format!("Rejected by {by}"),
            Some(Choice::Respond) => format!("Answered by {by}"),
            None if self.status == DecisionStatus::Expired => "Expired with no answer, so it did not run".into(),
            None => return "No longer applies".into(),
        };
        match self.status {
            DecisionStatus::Executing => format!("{answered}, and running now"),
            DecisionStatus::Executed => format!("{answered}, and carried out"),
            DecisionStatus::Unknown => format!("{answered}; nobody knows how it ended"),
            DecisionStatus::Void => format!("{answered}, but overtaken before it ran"),
            DecisionStatus::Pending | DecisionStatus::Resolved | DecisionStatus::Expired => answered,
        }
    }

    /// What was asked about, or what was put in its place.
    fn subject(&self) -> String {
        let subject = match self.kind {
            Kind::Escalation | Kind::Tamper => self.reason.as_str().into(),
            _ if self.decision == Some(Choice::Edit) => text::of_value(&self.payload),
            _ => text::of_value(&self.action),
        };
        text::visible(&text::one_line(&subject, 100))
    }
}

view!(
    "decision_alone.html",
    struct Alone {
        card: Card,
        waiting: String,
    }
);

async fn show(asker: &str, State(engine): Shared, caller: Caller, Path((name, key)): Path<(String, String)>) -> View {
    match asker {
        "runs" => require_sight(&engine, &caller, &name).await?,
        _ => caller.require(Scope::Read)?,
    }
    let decision = engine.decision(&format!("{asker}/{name}"), &key).await?;
    let card = Card::load(&engine, &caller, decision, true).await?;
    let frame = Frame::new(&engine, &caller, Section::Inbox).await?;
    let waiting = frame.waiting().into();
    frame.show(&format!("{key} of {name}"), &Alone { card, waiting })
}

#[derive(Deserialize)]
struct Given {
    decision: Choice,
    /// When the decision on the screen opened.
    asked: Option<Time>,
    #[serde(default)]
    edit: String,
    #[serde(default)]
    respond: String,
    #[serde(default)]
    note: String,
}

async fn answer(
    asker: &str,
    State(engine): Shared,
    caller: Caller,
    Path((name, key)): Path<(String, String)>,
    Form(given): Form<Given>,
) -> Result<Redirect> {
    caller.require(Scope::Decide)?;
    let decision = engine.decision(&format!("{asker}/{name}"), &key).await?;
    if given.asked.is_some_and(|asked| asked != decision.created_at) {
        // Its run was deleted, and another has taken the id.
        return Err(
            Error::from(Refusal::conflict("decision_void", "this is a new question; read it, then answer")).into()
        );
    }
    let typed = match given.decision {
        Choice::Edit => Some(given.edit.as_str()),
        Choice::Respond => Some(given.respond.as_str()),
        Choice::Approve | Choice::Reject => None,
    };
    require(typed.is_none_or(|typed| filled(typed).is_some()), "", "write something first").map_err(Error::from)?;
    let answer = question::answer(&decision, given.decision, typed).map_err(Error::from)?;
    let answer = Answer { note: filled(&given.note).map(String::from), ..answer };
    match decision.queue {
        Some(_) => drop(engine.decide_queue(&name, &key, answer, &caller.name).await?),
        None => drop(engine.decide(&name, &key, answer, &caller.name).await?),
    }
    Ok(Redirect::to(&format!("/ui/{}", decision.path())))
}
