//! `loopgate queue run`: a night's work in one command.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use serde_json::{Value, json};

use super::file::{self, TaskFile};
use super::outlook::{Baseline, worst_case};
use super::report::{self, Report};
use crate::cli::client::{self, Client};
use crate::cli::exit::{self, usage};
use crate::cli::flags::{Overrides, SpecFlags, loose, stop_flag};
use crate::cli::signals::Signals;
use crate::cli::spec::{self, Loaded};
use crate::cli::term::{self, BAD, BOLD, DIM, GOOD, WARN, paint};
use crate::cli::wording::{count, field};
use crate::cli::{Global, open, plan};
use crate::domain::input;
use crate::domain::queue::{Attempt, Batch, QueueStatus, Settings, TaskStatus};
use crate::domain::run::Status;
use crate::domain::text::one_line;
use crate::engine::{QueueView, Role, TaskView, now};

#[derive(Args)]
#[command(
    mut_arg("token_budget", |flag| flag.help("Tokens for the whole queue; the other limits are each attempt's")),
    mut_arg("cost_budget", |flag| flag.help("US dollars for the whole queue")),
    mut_arg("goal", |flag| flag.help("Guidance for every task")),
    mut_arg("worktree", |flag| flag.hide(true))
)]
pub struct Run {
    /// A Markdown checklist, or a .toml or .json file with `tasks`
    tasks: PathBuf,
    /// The spec that each task runs as [default: loopgate.toml, unless --verify is given]
    #[arg(long, visible_alias = "spec", value_name = "SPEC")]
    config: Option<PathBuf>,
    /// The queue's name, which its branch takes too [default: made from the file's path]
    #[arg(long, value_parser = client::name)]
    name: Option<String>,
    /// How many tasks run at once
    #[arg(long, short = 'j', value_name = "N", default_value = "1", value_parser = loose)]
    concurrency: Value,
    /// How often a task may fail before it is parked, or `false`
    #[arg(long, value_name = "N", default_value = "3", value_parser = loose)]
    max_attempts: Value,
    /// How long a task that failed waits
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = loose)]
    retry_after: Value,
    /// Start at most this many runs, retries included
    #[arg(long, value_name = "N", value_parser = loose)]
    max_tasks: Option<Value>,
    /// Stop at this time, such as 07:00, or after this long, such as 8h
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// A command that prints more tasks as JSON, whenever the queue runs dry
    #[arg(long, value_name = "COMMAND")]
    discover: Option<String>,
    /// Print the tasks as they were read, as JSON, and start nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the queue and its tasks as JSON, in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: SpecFlags,
}

impl Run {
    pub async fn run(mut self, global: &Global) -> anyhow::Result<ExitCode> {
        let mut file = TaskFile::open(&self.tasks)?;
        let (settings, sources) = self.settings()?;
        file.check(&settings.spec)?;
        if self.dry_run {
            return term::json(&Batch { source: None, ..file.batch }).map(|()| ExitCode::SUCCESS);
        }
        let name = self.name.clone().or_else(|| file::name_for(&self.tasks));
        let name =
            name.ok_or_else(|| usage("tasks that come from no file need --name, so that a later run can go on"))?;
        let (client, path) = (global.connect(Role::Foreground).await?, format!("/queues/{name}"));
        let mut signals = Signals::catch()?;
        open::provide_page(&client).await;

        let queue: QueueView = client.put(&path, &settings).await.map_err(|error| sources.explain(error))?;
        let held: Vec<TaskView> = client.list(&format!("{path}/tasks"), usize::MAX).await?;
        let (to_do, dropped) = compare(&file.batch, &held);
        term::err(
            paint(BOLD, format!("queue {name}"))
                + format!("  {} to do, {} at a time", count(to_do as u64, "task"), settings.concurrency),
        );
        if let Some(link) = open::link_for_person(&client, std::io::stderr(), format!("/ui{path}")).await {
            term::err(field("page", link));
        }
        // The worst case is the whole queue's, which follows the baseline.
        let spec = &queue.settings.spec;
        plan::describe_work(spec).into_iter().chain(plan::exposure(spec, global.url().is_none())).for_each(term::err);
        tell!("");
        if to_do > 0 && queue.settings.spec.verify_first == Some(true) {
            let baseline = Baseline::start(&client, &settings.spec).await?;
            let shown = tokio::select! {
                shown = baseline.show(&client) => Some(shown),
                _ = signals.next() => None,
            };
            baseline.clear(&client).await?;
            let Some(()) = shown.transpose()? else { return Ok(exit::INTERRUPTED.into()) };
        }
        if to_do > 0 {
            tell!("{}", worst_case(&queue, to_do as u64));
        }

        let mut progress = Progress::default();
        progress.look(&client, &path).await?;
        for id in dropped {
            tell!("{id} is no longer in {}, so it is cancelled.", self.tasks.display());
            super::steer_task(&client, &name, id, "cancel").await?;
        }
        file.batch.replace = true;
        client.post::<QueueView>(&format!("{path}/tasks"), &file.batch).await?;
        client.post::<QueueView>(&format!("{path}/resume"), &json!({})).await?;
        if let Some(engine) = client.engine() {
            engine.adopt_queue(&name).await?;
        }
        let ended = tokio::select! {
            followed = progress.follow(&client, &path) => followed.map(|()| true)?,
            _ = signals.next() => false,
        };
        signals.exit_on_next();
        let mut report = Report::fetch(&client, &name).await?;
        if !ended && client.engine().is_some() {
            report.suspend();
        }
        report.print(global, self.json)?;
        if !ended {
            tell!("Interrupted.{}", if client.engine().is_some() { "" } else { " The server goes on." });
        }
        Ok(if ended { report.exit_code() } else { exit::INTERRUPTED }.into())
    }

    fn settings(&mut self) -> anyhow::Result<(Settings, spec::Sources)> {
        let (token_budget, cost_budget) = self.flags.take_budgets();
        let Loaded { mut spec, sources } =
            spec::load(self.config.as_deref().or(spec::default_file(&self.flags)), &self.flags)?;
        spec.id = None;
        let flags = [
            ("concurrency", self.concurrency.clone()),
            ("max_attempts", self.max_attempts.clone()),
            ("retry_after", self.retry_after.clone()),
            ("max_tasks", json!(self.max_tasks)),
            ("token_budget", json!(token_budget.filter(|budget| *budget != false))),
            ("cost_budget", json!(cost_budget.filter(|budget| *budget != false))),
            ("until", json!(self.until)),
            ("discover", json!(self.discover)),
        ];
        let (mut settings, mut overrides) = (json!({"spec": spec, "mode": "auto"}), Overrides::default());
        for (field, value) in flags {
            overrides.set(&mut settings, &stop_flag(field), &[field], value)?;
        }
        let settings = input::from_value(settings).and_then(|settings: Settings| {
            settings.validate()?;
            settings.ends_at(now(), &jiff::tz::TimeZone::system()).map(|_| settings)
        });
        Ok((settings.map_err(|fault| overrides.blame(&fault).unwrap_or_else(|| fault.into()))?, sources))
    }
}

/// How many tasks are to run, and which of those that the queue holds have been taken out of the file.
fn compare<'a>(batch: &Batch, held: &'a [TaskView]) -> (usize, Vec<&'a str>) {
    let mut to_do: HashSet<&String> = batch.tasks.iter().map(|task| &task.id).collect();
    let mut dropped = Vec::new();
    for task in held {
        let is_open = !matches!(task.status, TaskStatus::Done | TaskStatus::Cancelled);
        if !to_do.remove(&task.id) && is_open && task.source.is_some() && task.source == batch.source {
            dropped.push(task.id.as_str());
        } else if is_open && task.status != TaskStatus::Parked {
            to_do.insert(&task.id);
        }
    }
    batch.done.iter().for_each(|id| _ = to_do.remove(id));
    (to_do.len(), dropped)
}

/// Tells of each attempt as it begins and as it comes to rest.
#[derive(Default)]
struct Progress {
    /// No ledger line up to this one was running when it was last seen.
    settled: u64,
    verdicts: BTreeMap<u64, Status>,
}

impl Progress {
    async fn follow(&mut self, client: &Client, path: &str) -> anyhow::Result<()> {
        loop {
            let queue: QueueView = client.get(&format!("{path}?wait=500ms")).await?;
            self.look(client, path).await?.iter().for_each(announce);
            if queue.counts.running == 0 && !matches!(queue.status, QueueStatus::Running | QueueStatus::Waiting) {
                return Ok(());
            }
        }
    }

    /// The lines whose verdict is new.
    async fn look(&mut self, client: &Client, path: &str) -> anyhow::Result<Vec<Attempt>> {
        let (mut news, mut after) = (Vec::new(), self.settled);
        loop {
            let page: Vec<Attempt> = client.list(&format!("{path}/ledger?after={after}"), 1000).await?;
            let Some(last) = page.last() else { break };
            after = last.serial;
            news.extend(
                page.into_iter().filter(|line| self.verdicts.insert(line.serial, line.verdict) != Some(line.verdict)),
            );
        }
        while let Some(first) = self.verdicts.first_entry().filter(|first| *first.get() != Status::Running) {
            self.settled = first.remove_entry().0;
        }
        Ok(news)
    }
}

fn announce(line: &Attempt) {
    let Some(task) = &line.task else { return };
    let (style, verdict) = match line.verdict {
        Status::Succeeded => (GOOD, "done"),
        Status::Paused => (WARN, "parked"),
        verdict if verdict.has_ended() => (BAD, verdict.as_str()),
        _ => (DIM, "started"),
    };
    let detail = match &line.reason {
        Some(reason) => {
            let cost = line.priced_usd.map(|_| format!(", {}", report::cost(line.cost_usd, line.priced_usd)));
            format!("{}{}: {}", line.elapsed, cost.unwrap_or_default(), one_line(reason, 300))
        }
        None => format!("run {}", line.run_id.as_deref().unwrap_or_default()),
    };
    term::err(
        paint(style, format!("{verdict:>9} ")) + task + paint(DIM, format!("  attempt {}, {detail}", line.attempt)),
    );
}
