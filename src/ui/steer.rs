//! Pausing, resuming, cancelling, guiding and restoring a run.

use axum::extract::State;
use axum::response::Redirect;
use axum::routing::post;
use serde::Deserialize;
use serde_json::json;

use super::frame::Form;
use super::{Routes, Shared};
use crate::api::auth::Caller;
use crate::api::extract::Path;
use crate::api::problem::Result;
use crate::domain::input::{self, loose};
use crate::domain::run::{Intent, Status};
use crate::domain::token::Scope;
use crate::engine::{Error, RunView};

pub fn routes() -> Routes {
    Routes::new().route("/ui/runs/{id}/steer", post(steer))
}

/// A limit, and a value for it that lets the run go further.
struct Raise {
    limit: String,
    value: String,
    /// Set if it takes one click, with no value to look over.
    label: Option<&'static str>,
}

view!(
    "controls.html",
    pub struct Controls {
        id: String,
        raise: Option<Raise>,
        resume: Option<&'static str>,
        may_pause: bool,
        may_cancel: bool,
        /// A cancel waits for an approved action.
        is_cancelling: bool,
    }
);

impl Controls {
    pub fn of(run: &RunView) -> Controls {
        let limits = run.spec.limits();
        let (limit, most, label) = match run.episodes {
            Some(_) => ("max_episodes", limits.max_episodes(), "Five more episodes"),
            None => ("max_iterations", limits.max_iterations(), "Five more iterations"),
        };
        let five_more = most.map(|most| {
            let value = most.get().max(run.episodes.unwrap_or(run.iterations)).saturating_add(5).to_string();
            Raise { limit: limit.into(), value, label: Some(label) }
        });
        let raise = match (run.status, run.stop.as_deref()) {
            (Status::Running, _) if run.requested.is_none() => five_more,
            (Status::Stopped, Some(stop)) if stop == limit => five_more,
            (Status::Stopped, Some(stop)) => {
                run.higher_limit(stop).map(|value| Raise { limit: stop.into(), value, label: None })
            }
            _ => None,
        };
        let resume = match run.status {
            Status::Paused if run.pending.is_none() => Some("Resume"),
            Status::Waiting => Some("Go on now"),
            Status::Stopped if raise.is_none() => Some("Go on"),
            Status::Failed => Some("Try again"),
            _ => None,
        };
        // An episode is steered through its outer run.
        let is_own = run.episode_of.is_none();
        Controls {
            id: run.id.clone(),
            raise: raise.filter(|_| is_own),
            resume: resume.filter(|_| is_own),
            may_pause: is_own && !run.status.is_at_rest() && run.requested.is_none(),
            may_cancel: is_own && !run.status.has_ended(),
            is_cancelling: run.requested >= Some(Intent::Cancel),
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "order", rename_all = "snake_case")]
enum Order {
    Pause,
    Cancel,
    ForceCancel,
    Resume,
    Raise { limit: String, value: String },
    Guide { text: String },
    Restore { to: String },
}

async fn steer(
    State(engine): Shared,
    caller: Caller,
    Path(id): Path<String>,
    Form(order): Form<Order>,
) -> Result<Redirect> {
    caller.require(Scope::Decide)?;
    let by = &caller.name;
    match order {
        Order::Pause => drop(engine.halt_run(&id, Intent::Pause, by).await?),
        Order::Cancel => drop(engine.halt_run(&id, Intent::Cancel, by).await?),
        Order::ForceCancel => drop(engine.halt_run(&id, Intent::ForceCancel, by).await?),
        Order::Resume => drop(engine.resume_run(&id, Default::default(), by).await?),
        Order::Raise { limit, value } => {
            let resume = input::from_value(json!({"stop": {limit: loose(&value)}})).map_err(Error::from)?;
            engine.resume_run(&id, resume, by).await?;
        }
        Order::Guide { text } => drop(engine.guide_run(&id, text, by).await?),
        Order::Restore { to } => drop(engine.restore_run(&id, &to, by).await?),
    }
    Ok(Redirect::to(&format!("/ui/runs/{id}")))
}
