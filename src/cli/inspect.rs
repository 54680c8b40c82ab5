//! The commands that only read: `ls`, `show`, `logs` and `diff`.

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Args;
use futures_util::TryStreamExt;

use super::attend::{self, IDLE};
use super::client::name;
use super::flags::pair;
use super::log_file::Record;
use super::narrate::{Narrator, read_log};
use super::screen::Screen;
use super::term::{self, WARN, paint};
use super::wording::{self, field};
use super::{Global, learning, plan, question, summary, table};
use crate::domain::decision::Decision;
use crate::domain::reflexion::Episode;
use crate::domain::run::Status;
use crate::domain::step::Step;
use crate::engine::RunView;

#[derive(Args)]
pub struct Ls {
    /// Only runs in this status; give several with commas
    #[arg(long, value_delimiter = ',')]
    status: Vec<Status>,
    /// Only runs with this label
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Only runs whose id or goal holds this
    #[arg(value_name = "TEXT")]
    search: Option<String>,
    /// How many to show
    #[arg(long, short = 'n', default_value_t = 50, value_name = "N")]
    limit: usize,
    /// Print them as JSON
    #[arg(long)]
    json: bool,
}

impl Ls {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let statuses = self.status.iter().map(|status| ("status", status.to_string()));
        let labels = self.label.iter().map(|(name, value)| ("label", format!("{name}={value}")));
        let query: Vec<_> = statuses.chain(labels).chain(self.search.map(|text| ("q", text))).collect();
        let path = format!("/runs?{}", serde_urlencoded::to_string(&query)?);
        let mut runs: Vec<RunView> = global.client().await?.list(&path, self.limit.saturating_add(1)).await?;
        let has_more = runs.drain(self.limit.min(runs.len())..).next().is_some();
        if self.json {
            term::json(&runs)?;
        } else if runs.is_empty() {
            tell!("{}", if query.is_empty() { "No runs yet. `loopgate demo` shows one." } else { "No run matches." });
        } else {
            table::print(
                &["ID", "STATUS", "STEPS", "COST", "STARTED", "ABOUT"],
                runs.iter().map(|run| {
                    let unpriced = if run.tokens_used > 0 { "unknown" } else { "-" };
                    let cost = run.cost_usd.map_or(unpriced.into(), wording::dollars);
                    let why = run
                        .pending
                        .as_ref()
                        .map(|decision| &decision.key)
                        .or(run.stop.as_ref().filter(|_| run.status == Status::Stopped));
                    let status = wording::status(run.status) + why.map(|why| format!(" ({why})")).unwrap_or_default();
                    let check = || run.spec.verify.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
                    let about = table::cell(&run.spec.goal.clone().unwrap_or_else(check));
                    row![&run.id, status, run.iterations.to_string(), cost, wording::ago(run.created_at), about]
                }),
            );
        }
        if has_more {
            tell!("There are older runs; --limit shows more.");
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub struct Show {
    #[arg(value_parser = name)]
    id: String,
    /// Print the run and all its steps as JSON
    #[arg(long)]
    json: bool,
}

impl Show {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        const LAST_STEPS: u64 = 20;

        let (client, path) = (global.client().await?, format!("/runs/{}", self.id));
        let run: RunView = client.get(&path).await?;
        let skipped = if self.json || run.episodes.is_some() { 0 } else { run.iterations.saturating_sub(LAST_STEPS) };
        let (after, wanted) =
            (skipped.checked_sub(1).map(|last| last.to_string()), (run.iterations - skipped) as usize);
        let steps: Vec<Step> = client.list_after(&format!("{path}/steps"), after, wanted).await?;
        if self.json {
            let steps = if run.episodes.is_some() { learning::steps_of_episodes(&client, &run).await? } else { steps };
            return term::json(&Record { run: &run, steps: &steps }).map(|()| ExitCode::SUCCESS);
        }
        let decisions: Vec<Decision> = client.list(&format!("{path}/decisions"), usize::MAX).await?;

        let mut facts = vec![summary::headline(&run)];
        facts.push(field("started", format!("{} by {}", wording::local_time(run.created_at), run.started_by)));
        facts.extend(run.labels.iter().map(|(name, value)| field("label", format!("{name}={value}"))));
        facts.extend(plan::describe_work(&run.spec));
        facts.extend(
            run.branch.as_ref().and(run.workspace.as_ref()).map(|dir| field("worktree", dir.to_string_lossy())),
        );
        facts.extend(run.warnings.iter().map(|warning| paint(WARN, "warning: ") + warning));
        let earlier = (skipped > 0).then(|| format!("… {}", wording::count(skipped, "earlier iteration")).into());
        let episodes: Vec<Episode> =
            client.list(&format!("{path}/episodes"), run.episodes.unwrap_or(0) as usize).await?;
        let history = earlier
            .into_iter()
            .chain(steps.iter().map(wording::step))
            .chain(episodes.iter().flat_map(learning::history))
            .collect();
        let settled = decisions.iter().filter(|decision| !decision.is_pending()).map(question::outcome).collect();
        let pending = run
            .pending
            .iter()
            .flat_map(|decision| [question::heading(decision)].into_iter().chain(question::describe(decision)));
        let sections = [facts, history, settled, pending.collect(), summary::next_steps(global, &run)];
        for (index, section) in sections.into_iter().filter(|section| !section.is_empty()).enumerate() {
            (index > 0).then(term::Text::default).into_iter().chain(section).for_each(term::out);
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub struct Logs {
    #[arg(value_parser = name)]
    id: String,
    /// Only this part: an iteration (from 0), setup, baseline or finish
    #[arg(value_parser = name)]
    step: Option<String>,
    /// Keep printing until it has ended
    #[arg(long, short)]
    follow: bool,
    /// Print the exact prompt that the iteration's act was given
    #[arg(long, requires = "step", conflicts_with = "follow")]
    prompt: bool,
}

impl Logs {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let (client, path) = (global.client().await?, format!("/runs/{}", self.id));
        if let Some(step) = &self.step {
            let part = if self.prompt { "prompt".into() } else { format!("output?follow={}", self.follow) };
            let mut screen = Screen::result(false);
            read_log(&client, &format!("{path}/steps/{step}/{part}"), |text, _| screen.output(text)).await?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut run: RunView = client.get(&path).await?;
        let mut narrator = Narrator::from_start(client.clone(), Screen::result(true), &run, true);
        narrator.catch_up(&run).await?;
        while self.follow && !run.status.has_ended() && !term::stdout_is_gone() {
            if run.status == Status::Paused {
                tokio::time::sleep(IDLE).await;
            }
            run = attend::look(&client, &mut narrator, &run).await?;
        }
        narrator.screen.line(summary::headline(&run));
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub struct Diff {
    #[arg(value_parser = name)]
    id: String,
    /// Only what this iteration's act changed
    iteration: Option<u64>,
}

impl Diff {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let step = self.iteration.map(|iteration| format!("/steps/{iteration}")).unwrap_or_default();
        let mut chunks = global.client().await?.stream(&format!("/runs/{}{step}/diff", self.id), "text/plain").await?;
        if std::io::stdout().is_terminal() {
            let diff = super::client::whole(chunks).await?;
            String::from_utf8_lossy(&diff).lines().map(wording::diff_line).for_each(term::out);
        } else {
            // `git apply` needs every byte.
            while let Some(chunk) = chunks.try_next().await? {
                term::raw(&chunk);
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
