//! `loopgate queue`.

mod file;
mod outlook;
mod report;
mod run;

use std::path::Path;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use serde_json::{Value, json};

pub use self::file::name_for;
use super::client::Client;
use super::exit::usage;
use super::global::refuse_in_hook;
use super::{Global, term};
use crate::domain::csv;
use crate::domain::queue::{Batch, Task, checklist};
use crate::domain::spec::HookKind;
use crate::domain::spec::forms::OneOrMany;
use crate::engine::{QueueView, TaskView};

#[derive(Subcommand)]
pub enum Queue {
    /// Work through a list of tasks in the foreground, onto one branch. Run it again to go on
    Run(Box<run::Run>),
    /// Add a task, or a file of them
    Add(Add),
    /// List the queues, or one queue's tasks
    Ls {
        /// A queue's name, or the file that `queue run` was given
        #[arg(value_parser = file::queue_name)]
        queue: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print every attempt, with its verdict and cost, as CSV
    Ledger(Which),
    /// Put tasks back to work, with all their attempts
    Retry {
        #[command(flatten)]
        which: Which,
        /// [default: all that are parked]
        tasks: Vec<String>,
    },
    /// Cancel tasks and their runs
    Cancel {
        #[command(flatten)]
        which: Which,
        #[arg(required = true)]
        tasks: Vec<String>,
    },
    /// Start no more tasks; running ones go on to their end
    Pause(Which),
    /// Start tasks again
    Resume(Which),
    /// Forget a queue, its tasks and its ledger. A branch with unmerged work stays
    Rm(Which),
}

#[derive(Args)]
pub struct Which {
    /// A queue's name, or the file that `queue run` was given
    #[arg(value_parser = file::queue_name)]
    queue: String,
}

impl Which {
    fn path(&self, rest: &str) -> String {
        format!("/queues/{}{rest}", self.queue)
    }
}

#[derive(Args)]
pub struct Add {
    #[command(flatten)]
    which: Which,
    /// What is to be done, in words; or a checklist, TOML or JSON file
    task: String,
    /// [default: made from the words]
    #[arg(long)]
    id: Option<String>,
    /// A task that must be done first
    #[arg(long, value_name = "ID")]
    depends_on: Vec<String>,
    /// A check of its own, which runs after the queue's
    #[arg(long, value_name = "COMMAND")]
    verify: Vec<String>,
    /// Higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
}

impl Add {
    fn batch(&self) -> anyhow::Result<Batch> {
        if file::is_meant(&self.task) {
            if self.id.is_some() || self.priority.is_some() || !self.depends_on.is_empty() || !self.verify.is_empty() {
                return Err(usage("--id, --depends-on, --verify and --priority describe one task, not a file"));
            }
            return Ok(file::TaskFile::open(Path::new(&self.task))?.batch);
        } else if self.task.trim().is_empty() {
            return Err(usage("the task is blank; say what is to be done"));
        }
        let checks: Vec<_> = self.verify.iter().map(|command| HookKind::Shell(command.clone()).into()).collect();
        let task = Task {
            summary: Some(self.task.clone()),
            depends_on: self.depends_on.clone(),
            verify: (!checks.is_empty()).then_some(OneOrMany::Many(checks)),
            priority: self.priority.unwrap_or(0).into(),
            ..Task::named(self.id.clone().unwrap_or_else(|| checklist::id_for(&self.task)))
        };
        Ok(Batch { tasks: vec![task], ..Batch::default() })
    }
}

impl Queue {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        if !matches!(self, Queue::Ls { .. } | Queue::Ledger(_) | Queue::Pause(_) | Queue::Add(_)) {
            refuse_in_hook("queue")?;
        }
        match self {
            Queue::Run(command) => return command.run(global).await,
            Queue::Add(add) => {
                let batch = add.batch()?;
                let queue = global.client().await?.post(&add.which.path("/tasks"), &batch).await?;
                batch.tasks.iter().for_each(|task| say!("{}", task.id));
                remind(&queue);
            }
            Queue::Ls { queue, json } => list(global, queue, json).await?,
            Queue::Ledger(which) => {
                let file = global.client().await?.stream(&which.path("/ledger"), csv::CONTENT_TYPE).await?;
                let file = super::client::whole(file).await?;
                String::from_utf8_lossy(&file).lines().for_each(term::out);
            }
            Queue::Retry { which, mut tasks } => {
                let client = global.client().await?;
                if tasks.is_empty() {
                    let parked: Vec<TaskView> = client.list(&which.path("/tasks?status=parked"), usize::MAX).await?;
                    anyhow::ensure!(!parked.is_empty(), "no task of queue `{}` is parked", which.queue);
                    tasks = parked.into_iter().map(|task| task.id).collect();
                }
                steer_tasks(&client, &which.queue, &tasks, "retry").await?;
                remind(&client.get(&which.path("")).await?);
            }
            Queue::Cancel { which, tasks } => {
                steer_tasks(&global.client().await?, &which.queue, &tasks, "cancel").await?
            }
            Queue::Pause(which) => {
                let queue: QueueView = global.client().await?.post(&which.path("/pause"), &json!({})).await?;
                say!("{} is paused, with {} still running", queue.name, queue.counts.running);
            }
            Queue::Resume(which) => {
                let queue: QueueView = global.client().await?.post(&which.path("/resume"), &json!({})).await?;
                say!("{} is {}", queue.name, report::status(&queue));
                remind(&queue);
            }
            Queue::Rm(which) => {
                global.client().await?.delete(&which.path("")).await?;
                say!(
                    "deleted queue {}; its runs stay, and so does any branch with work that you have not merged",
                    which.queue
                );
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn list(global: &Global, name: Option<String>, json: bool) -> anyhow::Result<()> {
    let client = global.client().await?;
    match (name, json) {
        (None, true) => term::json(&client.list::<Value>("/queues", usize::MAX).await?)?,
        (None, false) => report::print_queues(&client.list("/queues", usize::MAX).await?),
        (Some(name), _) => report::Report::fetch(&client, &name).await?.print(global, json)?,
    }
    Ok(())
}

/// `verb` is `retry` or `cancel`.
async fn steer_task(client: &Client, queue: &str, id: &str, verb: &str) -> anyhow::Result<TaskView> {
    let mut url = url::Url::parse("http://loopgate/queues")?;
    url.path_segments_mut().map_err(|()| usage("not a path"))?.extend([queue, "tasks", id, verb]);
    client.post(url.path(), &json!({})).await
}

async fn steer_tasks(client: &Client, queue: &str, ids: &[String], verb: &str) -> anyhow::Result<()> {
    for id in ids {
        say!("{id} is {}", steer_task(client, queue, id, verb).await?.status);
    }
    Ok(())
}

fn remind(queue: &QueueView) {
    if queue.needs_shell && queue.counts.pending > 0 {
        tell!("Only `loopgate queue run` starts this queue's tasks: run it again, unless it is still running.");
    }
}
