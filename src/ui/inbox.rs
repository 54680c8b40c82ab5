//! The home screen: what needs a person, and how the last day went.

use axum::extract::State;
use axum::routing::get;

use super::decisions::{Card, Settled};
use super::frame::{Frame, Section, View};
use super::runs::Row;
use super::wording::{Relative, cost};
use super::{Routes, Shared};
use crate::api::auth::Caller;
use crate::api::problem::Result;
use crate::domain::decision::{Decision, DecisionStatus};
use crate::domain::run::{Status, outer_id};
use crate::domain::time::Time;
use crate::domain::token::Scope;
use crate::domain::usage::Usage;
use crate::domain::wording::{count, dollars};
use crate::engine::{Engine, QueueView, now};
use crate::store::{RunFilter, Window};

const CARDS: usize = 20;
/// How many of the newest runs the day's figures can cover.
const TALLIED: usize = 500;
const DAY_MS: i64 = 24 * 3600 * 1000;

pub fn routes() -> Routes {
    Routes::new().route("/", get(show)).route("/ui/decisions", get(show))
}

#[derive(Default)]
struct Day {
    passed: u64,
    fell_short: u64,
    under_way: u64,
    usage: Usage,
    /// There were more runs than are tallied.
    is_partial: bool,
}

impl Day {
    async fn load(engine: &Engine) -> Result<Day> {
        let standings = engine.store.read().await?.standings(Time(now().0 - DAY_MS), TALLIED).await?;
        let mut day = Day { is_partial: standings.len() == TALLIED, ..Day::default() };
        // An episode is counted in its outer run.
        for run in standings.iter().filter(|run| outer_id(&run.id) == run.id) {
            day.usage += run.usage;
            match run.status {
                Status::Succeeded => day.passed += 1,
                Status::Stopped | Status::Failed => day.fell_short += 1,
                Status::Queued | Status::Running | Status::Waiting => day.under_way += 1,
                Status::Paused | Status::Cancelled => {}
            }
        }
        Ok(day)
    }

    fn cost(&self) -> String {
        match self.usage.priced_usd {
            Some(usd) if self.usage.unpriced => format!("{}+", dollars(usd)),
            usd => cost(self.usage.tokens, usd),
        }
    }

    fn tokens(&self) -> String {
        count(self.usage.tokens, "token")
    }
}

view!(
    "inbox.html",
    struct Inbox {
        cards: Vec<Card>,
        next: Option<String>,
        day: Day,
        /// Queues with parked tasks.
        stuck: Vec<QueueView>,
        lists: [(&'static str, &'static str, Vec<Row>); 2],
        answered: Vec<Decision>,
        is_new: bool,
    }
);

async fn show(State(engine): Shared, caller: Caller, window: Window) -> View {
    use Status::{Cancelled, Failed, Paused, Queued, Running, Stopped, Succeeded, Waiting};

    caller.require(Scope::Read)?;
    let window = Window { limit: CARDS, ..window };
    let pending = engine.store.read().await?.decisions(None, Some(DecisionStatus::Pending), window).await?;
    let mut cards = Vec::new();
    for decision in pending.items {
        cards.push(Card::load(&engine, &caller, decision, false).await?);
    }
    let mut answered = engine.store.read().await?.settled_decisions(None, 50).await?;
    answered.retain(|decision| decision.status != DecisionStatus::Void);
    answered.sort_by_key(|decision| std::cmp::Reverse(decision.decided_at.or(decision.expires_at)));
    answered.truncate(4);
    let mut stuck = engine.list_queues(Window::first(20)).await?.items;
    stuck.retain(|queue| queue.counts.parked > 0);
    let lists = [
        ("open", "Under way", newest(&engine, &[Queued, Running, Waiting, Paused]).await?),
        ("ended", "Ended", newest(&engine, &[Succeeded, Stopped, Failed, Cancelled]).await?),
    ];
    let is_new = cards.is_empty() && lists.iter().all(|(.., rows)| rows.is_empty());
    let inbox = Inbox { cards, next: pending.next, day: Day::load(&engine).await?, stuck, lists, answered, is_new };
    Frame::new(&engine, &caller, Section::Inbox).await?.show("Inbox", &inbox)
}

/// A few runs with these statuses, leaving out episodes and those that have a card.
async fn newest(engine: &Engine, statuses: &[Status]) -> Result<Vec<Row>> {
    let filter = RunFilter { statuses: statuses.into(), ..RunFilter::default() };
    let runs = engine.list_runs(&filter, Window::first(20)).await?.items.into_iter();
    Ok(runs.filter(|run| run.pending.is_none() && run.episode_of.is_none()).take(6).map(Row::of).collect())
}
