//! Tables of queues and tasks, and what to do next.

use std::collections::HashSet;

use serde::Serialize;

use crate::cli::client::Client;
use crate::cli::table::{self, cell};
use crate::cli::term::{self, BAD, DIM, GOOD, PLAIN, WARN, paint, quoted};
use crate::cli::wording::{dollars, number};
use crate::cli::{Global, exit};
use crate::domain::queue::{Spend, TaskStatus};
use crate::domain::run::Status;
use crate::engine::{QueueView, RunView, TaskView};

/// A queue with all its tasks.
#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    queue: QueueView,
    tasks: Vec<TaskView>,
    /// The running tasks that nothing drives, since their `queue run` has left.
    #[serde(skip)]
    suspended: HashSet<String>,
}

pub fn status(queue: &QueueView) -> String {
    queue.reason.as_ref().map_or(queue.status.to_string(), |reason| format!("{}: {reason}", queue.status))
}

/// An unknown cost is never shown as 0.
pub fn cost(cost_usd: Option<f64>, priced_usd: Option<f64>) -> String {
    match (cost_usd, priced_usd) {
        (Some(usd), _) => dollars(usd),
        (None, Some(usd)) => format!("over {}", dollars(usd)),
        (None, None) => "-".into(),
    }
}

fn cost_of(spent: &Spend) -> String {
    cost(spent.cost_usd, spent.priced_usd)
}

pub fn print_queues(queues: &[QueueView]) {
    let rows = queues.iter().map(|queue| {
        let counts = queue.counts;
        let [pending, running, done, parked] =
            [counts.pending, counts.running, counts.done, counts.parked].map(|count| count.to_string());
        row![&queue.name, pending, running, done, parked, cost_of(&queue.spent), cell(&status(queue))]
    });
    table::print(&["QUEUE", "PENDING", "RUNNING", "DONE", "PARKED", "COST", "STATUS"], rows);
}

impl Report {
    pub async fn fetch(client: &Client, name: &str) -> anyhow::Result<Report> {
        let tasks: Vec<TaskView> = client.list(&format!("/queues/{name}/tasks"), usize::MAX).await?;
        let mut suspended = HashSet::new();
        for task in tasks.iter().filter(|task| task.status == TaskStatus::Running) {
            let Some(id) = &task.run_id else { continue };
            let run: RunView = client.get(&format!("/runs/{id}")).await?;
            // With a key it may only be waiting for its turn.
            if run.status == Status::Queued && run.resume_command.is_some() && run.spec.concurrency_key.is_none() {
                suspended.insert(task.id.clone());
            }
        }
        Ok(Report { queue: client.get(&format!("/queues/{name}")).await?, tasks, suspended })
    }

    /// This process drives the running tasks, and is about to leave.
    pub fn suspend(&mut self) {
        let running = self.tasks.iter().filter(|task| task.status == TaskStatus::Running);
        self.suspended.extend(running.map(|task| task.id.clone()));
    }

    fn state(&self, task: &TaskView) -> &'static str {
        match task.status {
            _ if task.blocked => "blocked",
            _ if self.suspended.contains(&task.id) => "suspended",
            status => status.as_str(),
        }
    }

    fn count(&self, wanted: &str) -> usize {
        self.tasks.iter().filter(|task| self.state(task) == wanted).count()
    }

    fn has_work_left(&self) -> bool {
        self.count("done") + self.count("cancelled") < self.tasks.len()
    }

    pub fn exit_code(&self) -> u8 {
        let could_go_on = self.count("pending") + self.count("running") + self.suspended.len() > 0;
        match self.queue.stop.as_deref() {
            _ if !self.has_work_left() => 0,
            Some("max_tasks") if could_go_on => 2,
            Some("until") if could_go_on => 3,
            Some(_) if could_go_on => 6,
            _ if could_go_on || self.count("parked") > 0 => exit::PAUSED,
            _ => exit::FAILED,
        }
    }

    pub fn print(&self, global: &Global, json: bool) -> anyhow::Result<()> {
        if json {
            return term::json(self);
        }
        let rows = self.tasks.iter().map(|task| {
            let style = match task.status {
                TaskStatus::Done => GOOD,
                TaskStatus::Parked => BAD,
                TaskStatus::Cancelled => DIM,
                TaskStatus::Pending if task.blocked => WARN,
                TaskStatus::Pending | TaskStatus::Running => PLAIN,
            };
            row![
                &task.id,
                paint(style, self.state(task)),
                task.attempts.to_string(),
                number(task.spent.tokens_used),
                cost_of(&task.spent),
                task.spent.elapsed.to_string(),
                cell(task.reason.as_deref().unwrap_or_default()),
            ]
        });
        table::print(&["TASK", "STATUS", "ATTEMPTS", "TOKENS", "COST", "TIME", "WHY"], rows);
        say!("\n{}", self.summary());
        self.advise(global);
        Ok(())
    }

    fn summary(&self) -> String {
        let others = ["parked", "blocked", "pending", "running", "suspended", "cancelled"]
            .map(|state| (self.count(state), state));
        let others: String =
            others.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!(", {count} {state}")).collect();
        let spent = &self.queue.spent;
        let cost = spent.priced_usd.map_or("no cost reported".into(), |_| cost_of(spent));
        let (done, all) = (self.count("done"), self.tasks.len());
        format!(
            "{done} of {all} tasks done{others}. Spent: {} tokens, {cost}, {}.",
            number(spent.tokens_used),
            spent.elapsed
        )
    }

    fn advise(&self, global: &Global) {
        const PARKED_SHOWN: usize = 10;

        let queue = &self.queue;
        if !self.suspended.is_empty() {
            say!("The same `queue run` command goes on from here.");
        } else if queue.reason.is_some() && self.has_work_left() {
            say!("The queue is {}.", status(queue));
        }
        queue.warnings.iter().for_each(|warning| say!("Warning: {warning}"));
        if let Some(proposal) = &queue.pending {
            say!(
                "To start {}: {}",
                proposal.action,
                global.command(&format!("decide queues/{} {} approve", queue.name, proposal.key))
            );
        }
        if let Some((branch, folder)) =
            queue.branch.as_ref().zip(queue.workspace.as_ref()).filter(|_| self.count("done") > 0)
        {
            say!("The result is on the branch {branch}, checked out in {}", folder.display());
            if queue.settings.spec.workdir.iter().flat_map(|dir| dir.ancestors()).any(|dir| dir.join(".git").exists()) {
                say!("Review it with `git log -p HEAD..{branch}`.");
            }
            say!("Take it, keeping your own edits, with `{}`", global.command(&format!("merge queues/{}", queue.name)));
        }
        for task in self.tasks.iter().filter(|task| task.status == TaskStatus::Parked).take(PARKED_SHOWN) {
            let show = global.command(&format!("show {}", task.run_id.as_deref().unwrap_or_default()));
            let retry = global.command(&format!("queue retry {} {}", queue.name, quoted(&task.id)));
            say!("{}: see `{show}`, or `{retry}`", task.id);
        }
    }
}
