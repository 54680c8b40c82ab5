//! One run, live.

use axum::extract::State;
use axum::routing::get;
use serde::Deserialize;
use serde_json::json;

use super::decisions::{Card, Settled};
use super::episodes::Episodes;
use super::frame::{Frame, Section, View};
use super::runs::Row;
use super::steer::Controls;
use super::timeline::Timeline;
use super::wording::{Relative, capitalized, excerpt};
use super::{Routes, Shared};
use crate::api::auth::Caller;
use crate::api::extract::{Path, Query};
use crate::api::runs::require_sight;
use crate::domain::decision::Decision;
use crate::domain::event::Event;
use crate::domain::files::Restored;
use crate::domain::run::Status;
use crate::domain::spec::Spec;
use crate::domain::text;
use crate::domain::token::Scope;
use crate::engine::now;

pub fn routes() -> Routes {
    Routes::new().route("/ui/runs/{id}", get(show))
}

view!(
    "run.html",
    struct RunPage {
        row: Row,
        controls: Option<Controls>,
        card: Option<Card>,
        timeline: Timeline,
        episodes: Option<Episodes>,
        answered: Vec<Decision>,
        guidance: Vec<String>,
        /// Set if a restore was the last thing that happened.
        restored: Option<Restored>,
        may_steer: bool,
        may_restore: bool,
    }
);

impl RunPage {
    fn reason(&self) -> String {
        excerpt(self.row.run.reason.as_deref().unwrap_or(&self.row.reason))
    }

    fn plan(&self) -> Vec<(String, String)> {
        plan(&self.row.run.spec)
    }

    fn spec(&self) -> String {
        text::clip(&format!("{:#}", json!(self.row.run.spec)), 64 << 10).into()
    }
}

/// A spec's hooks, each under its phase.
pub fn plan(spec: &Spec) -> Vec<(String, String)> {
    let order = ["setup", "gather", "act", "verify", "review", "finish"];
    let mut hooks: Vec<_> = spec.hooks().collect();
    hooks.sort_by_key(|(phase, _)| order.iter().take_while(|earlier| *earlier != phase).count());
    hooks
        .into_iter()
        .map(|(phase, hook)| {
            (
                capitalized(phase.rsplit('.').next().unwrap_or(phase)),
                text::visible(&text::one_line(&hook.to_string(), 300)),
            )
        })
        .collect()
}

#[derive(Deserialize)]
struct Reach {
    before: Option<u64>,
}

async fn show(State(engine): Shared, caller: Caller, Path(id): Path<String>, Query(reach): Query<Reach>) -> View {
    require_sight(&engine, &caller, &id).await?;
    let run = engine.load_run(&id).await?;
    let (mut view, may_steer) = (engine.view(&run), caller.may(Scope::Decide));
    let may_restore = may_steer && view.workspace.is_some() && view.status.is_at_rest();
    let last = engine.store.read().await?.events(run.key, run.seq().saturating_sub(1), 1).await?.pop();
    if let Some(last) = last.as_ref().filter(|_| view.status == Status::Running) {
        // Time is saved only with events, and a call in flight makes none.
        view.elapsed.0 += now().since(last.at);
    }
    let answered = engine.store.read().await?.settled_decisions(Some(&format!("runs/{id}")), 10).await?;
    let page = RunPage {
        controls: may_steer.then(|| Controls::of(&view)),
        card: match view.pending.clone() {
            Some(decision) => Some(Card::load(&engine, &caller, decision, false).await?),
            None => None,
        },
        timeline: Timeline::load(&engine, &run, reach.before, may_restore).await?,
        episodes: match view.episodes {
            Some(_) => Some(Episodes::load(&engine, &caller, &run).await?),
            None => None,
        },
        answered,
        guidance: run.state().guidance.iter().map(|said| excerpt(said)).collect(),
        restored: match last.map(|row| row.decode()).transpose()?.map(|entry| entry.event) {
            Some(Event::Restore(restored)) => Some(restored),
            _ => None,
        },
        may_steer,
        may_restore,
        row: Row::of(view),
    };
    Frame::new(&engine, &caller, Section::Runs).await?.following(&id).show(&page.row.title, &page)
}
