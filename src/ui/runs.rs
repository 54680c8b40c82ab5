//! The list of runs, and a run's progress against its limits.

use axum::extract::State;
use axum::routing::get;

use super::frame::{Frame, Section, View};
use super::wording::{Relative, cost};
use super::{Routes, Shared};
use crate::api::auth::Caller;
use crate::api::extract::Query;
use crate::api::runs::run_filter;
use crate::domain::run::Status;
use crate::domain::text;
use crate::domain::time::Time;
use crate::domain::token::Scope;
use crate::domain::wording::{dollars, number};
use crate::engine::RunView;
use crate::store::Window;

const ROWS: usize = 40;

pub fn routes() -> Routes {
    Routes::new().route("/ui/runs", get(list))
}

/// An amount, and the limit on it if there is one.
pub struct Gauge {
    pub name: &'static str,
    pub used: String,
    pub limit: Option<String>,
    pub percent: u8,
}

impl Gauge {
    pub fn counting(name: &'static str, used: u64, limit: Option<u64>) -> Gauge {
        Gauge::new(name, (used as f64, number(used)), limit.map(|limit| (limit as f64, number(limit))))
    }

    pub fn paying(tokens: u64, usd: Option<f64>, budget: Option<f64>) -> Gauge {
        Gauge::new("Cost", (usd.unwrap_or(0.0), cost(tokens, usd)), budget.map(|budget| (budget, dollars(budget))))
    }

    fn new(name: &'static str, (amount, used): (f64, String), limit: Option<(f64, String)>) -> Gauge {
        let percent = limit.as_ref().map_or(0, |(most, _)| (amount / most * 100.0).min(100.0) as u8);
        Gauge { name, used, limit: limit.map(|(_, words)| words), percent }
    }
}

/// A run in brief.
pub struct Row {
    pub run: RunView,
    pub title: String,
    pub reason: String,
    pub gauges: [Gauge; 4],
}

impl Row {
    pub fn of(run: RunView) -> Row {
        let limits = run.spec.limits();
        let rounds = match run.episodes {
            Some(episodes) => Gauge::counting("Episodes", episodes, limits.max_episodes().map(|most| most.get())),
            None => Gauge::counting("Iterations", run.iterations, limits.max_iterations().map(|most| most.get())),
        };
        let [elapsed, timeout] = [Some(&run.elapsed), limits.timeout()]
            .map(|period| period.map(|period| (period.0.as_secs_f64(), period.to_string())));
        let gauges = [
            rounds,
            Gauge::counting("Tokens", run.tokens_used, limits.token_budget().map(|most| most.get())),
            Gauge::paying(run.tokens_used, run.cost_usd, limits.cost_budget().copied()),
            Gauge::new("Time", elapsed.unwrap_or_default(), timeout),
        ];
        let goal = run.spec.goal.as_deref().filter(|goal| !goal.trim().is_empty());
        let reason = match (&run.resume_command, run.stage) {
            (Some(command), _) => format!("waits for `{command}`"),
            (_, Some(stage)) => format!("stage: {}", stage.as_str().replace('_', " ")),
            _ => text::one_line(run.reason.as_deref().unwrap_or_default(), 140),
        };
        let episode = if run.episode_of.is_some() { "Episode: " } else { "" };
        Row { title: format!("{episode}{}", text::one_line(goal.unwrap_or(&run.id), 160)), reason, gauges, run }
    }

    pub fn time(&self) -> Time {
        self.run.ended_at.unwrap_or(self.run.created_at)
    }
}

view!(
    "runs.html",
    struct Runs {
        rows: Vec<Row>,
        search: String,
        label: String,
        /// Each choice of status, and whether it is made.
        statuses: Vec<(String, bool)>,
        is_filtered: bool,
        older: Option<String>,
    }
);

async fn list(
    State(engine): Shared,
    caller: Caller,
    Query(mut query): Query<Vec<(String, String)>>,
    window: Window,
) -> View {
    caller.require(Scope::Read)?;
    query.retain(|(name, value)| name != "after" && !value.is_empty());
    let page = engine.list_runs(&run_filter(query.clone())?, Window { limit: ROWS, ..window }).await?;

    let given = |wanted: &str| query.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.clone());
    let status = given("status");
    let own = status.clone().filter(|status| status.parse::<Status>().is_err());
    let statuses = Status::ALL.iter().map(ToString::to_string).chain(own);
    let older = page.next.map(|after| {
        let mut address = url::form_urlencoded::Serializer::new(String::new());
        format!("/ui/runs?{}", address.extend_pairs(&query).append_pair("after", &after).finish())
    });
    let runs = Runs {
        rows: page.items.into_iter().map(Row::of).collect(),
        search: given("q").unwrap_or_default(),
        label: given("label").unwrap_or_default(),
        statuses: statuses.map(|choice| (choice.clone(), Some(choice) == status)).collect(),
        is_filtered: !query.is_empty(),
        older,
    };
    Frame::new(&engine, &caller, Section::Runs).await?.show("Runs", &runs)
}
