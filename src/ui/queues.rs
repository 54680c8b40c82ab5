//! Queues: the list, and each one's board and ledger.

use std::time::Duration;

use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};
use serde::Deserialize;

use super::decisions::Card;
use super::frame::{Form, Frame, Section, View};
use super::runs::Gauge;
use super::wording::{Relative, cost};
use super::{Routes, Shared};
use crate::api::auth::Caller;
use crate::api::extract::Path;
use crate::api::problem::Result;
use crate::domain::queue::{Attempt, QueueStatus, TaskStatus};
use crate::domain::text;
use crate::domain::token::Scope;
use crate::domain::wording::number;
use crate::engine::{QueueView, TaskView};
use crate::store::Window;

const ROWS: usize = 40;
const TASKS_IN_A_COLUMN: usize = 25;

pub fn routes() -> Routes {
    Routes::new()
        .route("/ui/queues", get(list))
        .route("/ui/queues/{name}", get(show))
        .route("/ui/queues/{name}/steer", post(steer))
}

struct Row {
    queue: QueueView,
    gauges: [Gauge; 4],
}

impl Row {
    fn of(queue: QueueView) -> Row {
        let (counts, spent, settings) = (queue.counts, queue.spent, &queue.settings);
        let wanted = counts.pending + counts.running + counts.parked + counts.done;
        let gauges = [
            Gauge::counting("Done", counts.done, Some(wanted).filter(|wanted| *wanted > 0)),
            Gauge::counting("Tokens", spent.tokens_used, settings.token_budget.map(|most| most.get())),
            Gauge::paying(spent.tokens_used, spent.cost_usd, settings.cost_budget),
            Gauge::counting("Attempts", queue.attempts, settings.max_tasks.map(|most| most.get())),
        ];
        Row { queue, gauges }
    }
}

view!(
    "queues.html",
    struct Queues {
        rows: Vec<Row>,
        next: Option<String>,
    }
);

async fn list(State(engine): Shared, caller: Caller, window: Window) -> View {
    caller.require(Scope::Read)?;
    let page = engine.list_queues(Window { limit: ROWS, ..window }).await?.map(Row::of);
    Frame::new(&engine, &caller, Section::Queues).await?.show("Queues", &Queues { rows: page.items, next: page.next })
}

struct Column {
    name: &'static str,
    count: String,
    tasks: Vec<TaskView>,
    has_more: bool,
}

impl Column {
    /// Without a `total`, only the tasks at hand can be counted.
    fn new(name: &'static str, mut tasks: Vec<TaskView>, total: Option<u64>) -> Column {
        let has_more = tasks.len() > TASKS_IN_A_COLUMN;
        tasks.truncate(TASKS_IN_A_COLUMN);
        for task in &mut tasks {
            for words in [&mut task.summary, &mut task.reason].into_iter().flatten() {
                *words = text::one_line(words, 160);
            }
        }
        let count = total.map_or_else(|| format!("{}{}", tasks.len(), if has_more { "+" } else { "" }), number);
        Column { name, count, tasks, has_more }
    }
}

view!(
    "queue.html",
    struct Queue {
        row: Row,
        card: Option<Card>,
        columns: Vec<Column>,
        /// Newest first, each with its tokens and its cost in words.
        ledger: Vec<(Attempt, String, String)>,
        earlier: Option<i64>,
        later: Option<String>,
        may_steer: bool,
    }
);

async fn show(State(engine): Shared, caller: Caller, Path(name): Path<String>, window: Window) -> View {
    caller.require(Scope::Read)?;
    let queue = engine.await_queue(&name, Duration::ZERO).await?;
    let (board, counts) = (engine.board(&name, TASKS_IN_A_COLUMN + 1).await?, queue.counts);
    let mut columns = vec![
        Column::new("Ready", board.ready, None),
        Column::new("Running", board.running, Some(counts.running)),
        Column::new("Blocked", board.blocked, None),
        Column::new("Parked", board.parked, Some(counts.parked)),
        Column::new("Done", board.done, Some(counts.done)),
    ];
    columns.extend((counts.cancelled > 0).then(|| Column::new("Cancelled", board.cancelled, Some(counts.cancelled))));
    let after = window.after.unwrap_or(queue.attempts.cast_signed() - ROWS as i64).max(0);
    let ledger = engine.ledger(&name, Window { after: Some(after), limit: ROWS }).await?;
    let costed = |line: Attempt| {
        let (tokens, cost) = (number(line.tokens_used), cost(line.tokens_used, line.cost_usd));
        (line, tokens, cost)
    };
    let page = Queue {
        card: match queue.pending.clone() {
            Some(decision) => Some(Card::load(&engine, &caller, decision, false).await?),
            None => None,
        },
        columns,
        ledger: ledger.items.into_iter().rev().map(costed).collect(),
        earlier: (after > 0).then(|| (after - ROWS as i64).max(0)),
        later: ledger.next,
        may_steer: caller.may(Scope::Decide),
        row: Row::of(queue),
    };
    Frame::new(&engine, &caller, Section::Queues).await?.show(&name, &page)
}

#[derive(Deserialize)]
#[serde(tag = "order", rename_all = "snake_case")]
enum Order {
    Pause,
    Resume,
    Retry { task: String },
    Cancel { task: String },
}

async fn steer(
    State(engine): Shared,
    caller: Caller,
    Path(name): Path<String>,
    Form(order): Form<Order>,
) -> Result<Redirect> {
    caller.require(Scope::Decide)?;
    match order {
        Order::Pause => drop(engine.pause_queue(&name, &caller.name).await?),
        Order::Resume => drop(engine.resume_queue(&name).await?),
        Order::Retry { task } => drop(engine.retry_task(&name, &task, &caller.name).await?),
        Order::Cancel { task } => drop(engine.cancel_task(&name, &task, &caller.name).await?),
    }
    Ok(Redirect::to(&format!("/ui/queues/{name}")))
}
