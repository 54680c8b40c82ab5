//! Tells a run's story from its journal and its logs, in the order in which it happened.

use std::collections::HashMap;

use futures_util::TryStreamExt;

use super::client::Client;
use super::screen::Screen;
use super::term::{self, ACCENT, DIM, Text, WARN, paint};
use super::{question, wording};
use crate::api::events::EventView;
use crate::domain::decision::DecisionStatus;
use crate::domain::event::{Answered, Event};
use crate::domain::run::{Intent, Stage};
use crate::domain::text::one_line;
use crate::engine::RunView;
use crate::store::Page;

/// It keeps its place, so it can go on after any failed request.
pub struct Narrator {
    client: Client,
    id: String,
    pub screen: Screen,
    with_output: bool,
    /// The last event that was told.
    seq: u64,
    /// How much of each log was shown.
    offsets: HashMap<String, usize>,
    before_baseline: bool,
    /// The last step passed, so verify may run again in its log.
    passed: bool,
    finishing: bool,
}

impl Narrator {
    pub fn from_start(client: Client, screen: Screen, run: &RunView, with_output: bool) -> Narrator {
        Narrator {
            client,
            id: run.id.clone(),
            screen,
            with_output: with_output && run.spec.hooks().any(|(_, hook)| hook.is_local()),
            seq: 0,
            offsets: HashMap::new(),
            before_baseline: run.spec.verify_first == Some(true),
            passed: false,
            finishing: false,
        }
    }

    /// Leaves out all that has happened so far.
    pub async fn skip_to(&mut self, run: &RunView) -> anyhow::Result<()> {
        self.seq = run.seq;
        self.before_baseline &= run.baseline_passed.is_none();
        self.passed = run.last_step.as_ref().is_some_and(|step| step.goal_met);
        self.finishing = run.spec.finish.is_some();
        self.read_logs(run.iterations, false).await?;
        self.finishing = run.stage == Some(Stage::Finish);
        Ok(())
    }

    /// Tells all that led to `run`, and what its hooks have printed since.
    pub async fn catch_up(&mut self, run: &RunView) -> anyhow::Result<()> {
        while self.seq < run.seq && !term::stdout_is_gone() {
            let limit = (run.seq - self.seq).min(500);
            let path = format!("/runs/{}/events?after={}&limit={limit}", run.id, self.seq);
            let page: Page<EventView> = self.client.get(&path).await?;
            anyhow::ensure!(!page.items.is_empty(), "the journal of run {} ends before event {}", run.id, run.seq);
            for entry in page.items {
                // A newer server may know more kinds.
                if let Ok(event) = Event::decode(&entry.kind, entry.payload.get()) {
                    self.tell(&event, entry.iteration, entry.seq == run.seq).await?;
                }
                self.seq = entry.seq;
            }
        }
        self.read_logs(run.iterations, true).await
    }

    async fn tell(&mut self, event: &Event, iteration: u64, is_latest: bool) -> anyhow::Result<()> {
        // Once a run has gone on from a halt, the log also holds what came after it, which must not be shown before.
        let halts_here = is_latest && matches!(event, Event::Gate(_) | Event::Wait(_));
        if halts_here || matches!(event, Event::Check(_) | Event::Step(_)) {
            self.read_logs(iteration, true).await?;
        }
        match event {
            Event::Check(check) => self.before_baseline &= !check.baseline,
            Event::Step(step) => (self.passed, self.finishing) = (step.goal_met, false),
            Event::Answer(answered) => self.finishing |= answered.key.starts_with("finish-"),
            _ => {}
        }
        line_for(event).into_iter().for_each(|line| self.screen.line(line));
        Ok(())
    }

    /// Reads what is new in the logs that can grow after `iterations` steps.
    async fn read_logs(&mut self, iterations: u64, shown: bool) -> anyhow::Result<()> {
        let logs = [
            (iterations == 0).then(|| "setup".into()),
            (iterations == 0).then(|| "baseline".into()),
            iterations.checked_sub(1).filter(|_| self.passed).map(|last| last.to_string()),
            (!self.before_baseline).then(|| iterations.to_string()),
            self.finishing.then(|| "finish".into()),
        ];
        for log in logs.into_iter().flatten().filter(|_| self.with_output) {
            let path = format!("/runs/{}/steps/{log}/output", self.id);
            let offset = self.offsets.entry(log).or_default();
            let screen = &mut self.screen;
            read_log(&self.client, &format!("{path}?offset={offset}"), |text, bytes| {
                *offset += bytes;
                if shown {
                    screen.output(text);
                }
            })
            .await?;
        }
        self.offsets.remove(&iterations.wrapping_sub(2).to_string());
        Ok(())
    }
}

/// Hands over a body as text, each piece with the number of bytes that it stands for.
pub async fn read_log(client: &Client, path: &str, mut take: impl FnMut(&str, usize)) -> anyhow::Result<()> {
    let (mut chunks, mut held) = (client.stream(path, "text/plain").await?, Vec::new());
    while let Some(chunk) = chunks.try_next().await?.filter(|_| !term::stdout_is_gone()) {
        held.extend_from_slice(&chunk);
        let whole = crate::hooks::mask::whole_characters(&held);
        take(&String::from_utf8_lossy(&held[..whole]), whole);
        held.drain(..whole);
    }
    take(&String::from_utf8_lossy(&held), held.len());
    Ok(())
}

fn line_for(event: &Event) -> Option<Text> {
    let aside = |text: String| paint(DIM, format!("· {text}"));
    Some(match event {
        Event::Check(check) => {
            let name = if check.baseline { "baseline" } else { "check again" };
            let tests = check.tests.as_ref().map(|tests| tests.counts);
            wording::verdict(name, check.goal_met, tests, check.detail.as_deref())
        }
        Event::Step(step) => wording::step(step),
        Event::Workspace(place) => aside(format!("working on {} in {}", place.branch.as_ref()?, place.dir.display())),
        Event::Gate(decision) => question::heading(decision),
        Event::Answer(Answered { key, answer, by }) => {
            paint(ACCENT.bold(), format!("→ {key}  ")) + format!("{} by {by}", answer.decision)
        }
        Event::GateStatus(change) => match change.status {
            DecisionStatus::Void => aside(format!("{} no longer applies", change.key)),
            DecisionStatus::Expired => aside(format!("{} has expired, which counts as a rejection", change.key)),
            _ => return None,
        },
        Event::Guidance(guidance) => aside(format!("guidance from {}: {}", guidance.by, one_line(&guidance.text, 200))),
        Event::Request(request) => {
            let what = if request.intent == Intent::Pause { "pause" } else { "cancel" };
            aside(format!("{} asked to {what}", request.by))
        }
        Event::Resume(resume) => aside(format!("resumed by {}", resume.by)),
        Event::Release(release) if release.crashed => aside("the process that drove the run died".into()),
        Event::Wait(wait) => {
            aside(format!("{}, until {}", one_line(&wait.reason, 300), wording::local_time(wait.until)))
        }
        Event::Spike(spike) => aside(format!("iteration {} took far more than those before it", spike.iteration)),
        Event::Warning(warning) => paint(WARN, "warning: ") + &warning.text,
        // The rest is bookkeeping, or is in the closing summary.
        _ => return None,
    })
}
