//! Outer loops on the command line: their flags, their progress lines, and the table of scores.

use std::process::ExitCode;

use clap::Args;
use serde_json::{Value, json};

use super::client::{self, Client, name};
use super::flags::{Overrides, loose};
use super::term::{self, ACCENT, DIM, GOOD, Text, WARN, paint};
use super::{Global, table};
use crate::domain::event::Event;
use crate::domain::optimize::{Score, Trial, figure};
use crate::domain::reflexion::{Episode, Succession};
use crate::domain::run::episode_id;
use crate::domain::step::Step;
use crate::domain::text::one_line;
use crate::engine::{NamedMemory, RunView};

#[derive(Args, Default)]
#[command(next_help_heading = "Outer loops")]
pub struct LayerFlags {
    /// Make up to this many attempts, each told the lessons of those before
    #[arg(long, value_name = "N", value_parser = loose, allow_negative_numbers = true)]
    episodes: Option<Value>,
    /// Share lessons with the other runs that name this memory
    #[arg(long, value_name = "NAME")]
    memory: Option<String>,
    /// Optimize the score that this command prints: keep real gains, and revert the rest
    #[arg(long, value_name = "COMMAND")]
    measure: Option<String>,
    /// Which way the score is better
    #[arg(long, value_parser = ["min", "max"])]
    direction: Option<String>,
    /// A regular expression whose first group is the score [default: the last line]
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pattern: Option<String>,
    /// Succeed on reaching this score [default: on beating the baseline]
    #[arg(long, value_name = "SCORE", value_parser = loose, allow_negative_numbers = true)]
    target: Option<Value>,
}

impl LayerFlags {
    pub fn apply(&self, spec: &mut Value, overrides: &mut Overrides) -> anyhow::Result<()> {
        let fields: [(_, &[_], _); _] = [
            ("--episodes", &["reflexion", "stop", "max_episodes"], json!(self.episodes)),
            ("--memory", &["reflexion", "memory", "name"], json!(self.memory)),
            ("--measure", &["optimize", "measure"], json!(self.measure)),
            ("--direction", &["optimize", "direction"], json!(self.direction)),
            ("--pattern", &["optimize", "pattern"], json!(self.pattern)),
            ("--target", &["optimize", "target"], json!(self.target)),
        ];
        let mut given = fields.into_iter().filter(|(.., value)| !value.is_null());
        given.try_for_each(|(flag, path, value)| overrides.set(spec, flag, path, value))
    }
}

/// The progress line for an outer loop's event.
pub fn line_for(event: &Event) -> Option<Text> {
    Some(match event {
        Event::EpisodeBegin(begin) => {
            paint(ACCENT.bold(), format!("episode {}", begin.episode)) + paint(DIM, format!("  run {}", begin.run_id))
        }
        Event::LessonDecision(decision) => match &decision.lesson {
            Some(text) if decision.stored => lesson(text),
            _ => paint(DIM, format!("· no new lesson: {}", one_line(&decision.reason, 300))),
        },
        Event::EpisodeEnd(end) => outcome(&end.episode),
        Event::EpochBoundary(boundary) if boundary.outcome != Succession::Unchanged => paint(
            DIM,
            format!(
                "· epoch {}: the proposed rubric was {}: {}",
                boundary.epoch,
                boundary.outcome,
                one_line(&boundary.reason, 300)
            ),
        ),
        Event::Measured(baseline) => paint(DIM, format!("· the score to beat is {}", figure(baseline.score))),
        _ => return None,
    })
}

fn outcome(episode: &Episode) -> Text {
    let score = episode.score.map_or("is unbacked".into(), |score| format!("scored {}", figure(score.get())));
    Text::from(format!("episode {} {score}", episode.episode))
        + paint(DIM, format!("  {}", one_line(&episode.reason, 200)))
}

fn lesson(text: &str) -> Text {
    paint(GOOD, "· lesson: ") + one_line(text, 600)
}

/// How an episode went, which run has its steps, and what it left behind.
pub fn history(episode: &Episode) -> impl Iterator<Item = Text> {
    let line = outcome(episode) + paint(DIM, format!("  [run {}]", episode.run_id));
    std::iter::once(line).chain(episode.lesson.as_ref().map(|stored| lesson(&stored.text)))
}

/// The steps of a run's finished episodes, in order.
pub async fn steps_of_episodes(client: &Client, run: &RunView) -> anyhow::Result<Vec<Step>> {
    let mut steps = Vec::new();
    for episode in 0..run.episodes.unwrap_or(0) {
        steps.extend(client.list::<Step>(&format!("/runs/{}/steps", episode_id(&run.id, episode)), usize::MAX).await?);
    }
    Ok(steps)
}

/// What a step's line gains under `optimize`.
pub fn trial(trial: &Trial) -> Text {
    paint(if trial.kept { GOOD } else { WARN }, trial.outcome()) + format!(": {}", one_line(&trial.reason, 300))
}

pub async fn score_table(client: &Client, id: &str) -> anyhow::Result<Vec<Text>> {
    let scores: Vec<Score> = client.list(&format!("/runs/{id}/scores"), usize::MAX).await?;
    let header = ["STEP", "SCORE", "OUTCOME", "WHY"].map(|title| paint(DIM, title)).into();
    let rows = scores.iter().map(|row| {
        let (step, score) = (row.iteration.map(|step| step.to_string()), row.trial.score.map(figure));
        let why = row.iteration.map(|_| one_line(&row.trial.reason, 100));
        row![step.unwrap_or("-".into()), score.unwrap_or("-".into()), row.outcome(), why.unwrap_or_default()]
    });
    Ok(table::align(std::iter::once(header).chain(rows).collect(), None))
}

#[derive(Args)]
pub struct Scores {
    #[arg(value_parser = name)]
    id: String,
    /// Print CSV, with every sample
    #[arg(long)]
    csv: bool,
}

impl Scores {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let client = global.client().await?;
        let run: RunView = client.get(&format!("/runs/{}", self.id)).await?;
        let instead = global.command(&format!("show {}", run.id));
        anyhow::ensure!(run.spec.optimize.is_some(), "run {} optimizes nothing; `{instead}` has its steps", run.id);
        if self.csv {
            term::raw(
                &client::whole(client.stream(&format!("/runs/{}/scores.csv", self.id), "text/csv").await?).await?,
            );
        } else {
            score_table(&client, &self.id).await?.into_iter().for_each(term::out);
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub struct Memory {
    /// Without it, the memories are listed
    #[arg(value_parser = name)]
    name: Option<String>,
    /// Delete the lesson with this id
    #[arg(long, value_name = "ID", requires = "name", value_parser = name)]
    forget: Option<String>,
}

impl Memory {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let client = global.client().await?;
        let Some(name) = self.name else {
            let memories: Vec<NamedMemory> = client.list("/memories", usize::MAX).await?;
            let rows = memories
                .into_iter()
                .map(|one| row![one.name, one.memory.lessons.len().to_string(), one.memory.episodes.to_string()]);
            table::print(&["NAME", "LESSONS", "EPISODES"], rows);
            return Ok(ExitCode::SUCCESS);
        };
        if let Some(id) = self.forget {
            client.delete(&format!("/memories/{name}/lessons/{id}")).await?;
        }
        let lessons = client.get::<NamedMemory>(&format!("/memories/{name}")).await?.memory.lessons;
        let rows = lessons.into_iter().map(|lesson| {
            let from = format!("run {}, episode {}, step {}", lesson.run_id, lesson.episode, lesson.iteration);
            row![lesson.id, from, one_line(&lesson.text, lesson.text.len())]
        });
        table::print(&["ID", "FROM", "LESSON"], rows);
        Ok(ExitCode::SUCCESS)
    }
}
