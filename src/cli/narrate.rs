//! Tells a run's story from its journal and its logs, in the order in which it happened.

use std::collections::HashMap;

use futures_util::TryStreamExt;

use super::client::{Client, has_code};
use super::screen::Screen;
use super::term::{self, ACCENT, DIM, Text, WARN, paint};
use super::{learning, question, wording};
use crate::api::events::EventView;
use crate::domain::decision::DecisionStatus;
use crate::domain::event::{Answered, Event};
use crate::domain::run::Intent;
use crate::domain::text::one_line;
use crate::engine::RunView;
use crate::store::Page;

/// It keeps its place, so it can go on after any failed request.
pub struct Narrator {
    pub screen: Screen,
    run: Telling,
    /// The episode under way, whose steps are told in between.
    episode: Option<Telling>,
}

/// How far one run has been told.
struct Telling {
    client: Client,
    id: String,
    with_output: bool,
    /// The last event that was told.
    seq: u64,
    /// How much of each log was shown.
    offsets: HashMap<String, usize>,
    before_baseline: bool,
    /// An optimization's baseline has yet to be measured.
    unmeasured: bool,
    /// The last step passed, so verify may run again in its log.
    passed: bool,
    finishing: bool,
}

impl Narrator {
    pub fn from_start(client: Client, screen: Screen, run: &RunView, with_output: bool) -> Narrator {
        let with_output = with_output && run.spec.hooks().any(|(_, hook)| hook.is_local());
        let before_baseline = run.spec.verify_first == Some(true);
        Narrator {
            screen,
            run: Telling {
                before_baseline,
                unmeasured: run.spec.optimize.is_some(),
                ..Telling::new(client, &run.id, with_output)
            },
            episode: None,
        }
    }

    /// Leaves out all that has happened so far.
    pub async fn skip_to(&mut self, run: &RunView) -> anyhow::Result<()> {
        self.episode = run.current_episode.as_ref().map(|id| self.run.of_episode(id));
        if let Some(episode) = &mut self.episode
            && let Some(run) = episode.look().await?
        {
            episode.skip_to(&run).await?;
        }
        self.run.skip_to(run).await
    }

    /// Tells all that led to `run`, and what its hooks have printed since.
    pub async fn catch_up(&mut self, run: &RunView) -> anyhow::Result<()> {
        while let Some(entries) = self.run.untold(run).await? {
            for entry in entries {
                // A newer server may know more kinds.
                if let Ok(event) = Event::decode(&entry.kind, entry.payload.get()) {
                    if matches!(event, Event::LessonDecision(_) | Event::Gate(_) | Event::Wait(_)) {
                        self.catch_up_with_episode().await?;
                    }
                    self.run.tell(&event, entry.iteration, entry.seq == run.seq, &mut self.screen).await?;
                    match event {
                        Event::EpisodeBegin(begin) => self.episode = Some(self.run.of_episode(&begin.run_id)),
                        Event::EpisodeEnd(_) => self.episode = None,
                        _ => {}
                    }
                }
                self.run.seq = entry.seq;
            }
        }
        self.catch_up_with_episode().await?;
        self.run.read_logs(run.iterations, Some(&mut self.screen)).await
    }

    /// Its questions and what people said are told as the outer run's.
    async fn catch_up_with_episode(&mut self) -> anyhow::Result<()> {
        let Some(episode) = &mut self.episode else { return Ok(()) };
        let Some(run) = episode.look().await? else { return Ok(()) };
        while let Some(entries) = episode.untold(&run).await? {
            for entry in entries {
                if let Ok(event @ Event::Step(_)) = Event::decode(&entry.kind, entry.payload.get()) {
                    episode.tell(&event, entry.iteration, false, &mut self.screen).await?;
                }
                episode.seq = entry.seq;
            }
        }
        episode.read_logs(run.iterations, Some(&mut self.screen)).await
    }
}

impl Telling {
    fn new(client: Client, id: &str, with_output: bool) -> Telling {
        let (id, offsets) = (id.into(), HashMap::new());
        Telling {
            client,
            id,
            with_output,
            seq: 0,
            offsets,
            before_baseline: false,
            unmeasured: false,
            passed: false,
            finishing: false,
        }
    }

    fn of_episode(&self, id: &str) -> Telling {
        Telling::new(self.client.clone(), id, self.with_output)
    }

    /// `None` for an episode that has yet to be created.
    async fn look(&self) -> anyhow::Result<Option<RunView>> {
        match self.client.get(&format!("/runs/{}", self.id)).await {
            Err(error) if has_code(&error, &["not_found"]) => Ok(None),
            run => run.map(Some),
        }
    }

    async fn skip_to(&mut self, run: &RunView) -> anyhow::Result<()> {
        self.seq = run.seq;
        self.before_baseline &= run.baseline_passed.is_none();
        self.unmeasured &= run.optimize.is_none();
        self.passed = run.last_step.as_ref().is_some_and(|step| step.goal_met);
        self.finishing = run.spec.finish.is_some();
        self.read_logs(run.iterations, None).await?;
        self.finishing &= run.pending.is_none();
        Ok(())
    }

    /// The next of the events that led to `run`, if any are still to be told.
    async fn untold(&self, run: &RunView) -> anyhow::Result<Option<Vec<EventView>>> {
        if self.seq >= run.seq || term::stdout_is_gone() {
            return Ok(None);
        }
        let limit = (run.seq - self.seq).min(500);
        let path = format!("/runs/{}/events?after={}&limit={limit}", run.id, self.seq);
        let page: Page<EventView> = self.client.get(&path).await?;
        anyhow::ensure!(!page.items.is_empty(), "the journal of run {} ends before event {}", run.id, run.seq);
        Ok(Some(page.items))
    }

    async fn tell(
        &mut self,
        event: &Event,
        iteration: u64,
        is_latest: bool,
        screen: &mut Screen,
    ) -> anyhow::Result<()> {
        // Once a run has gone on from a halt, the log also holds what came after it, which must not be shown before.
        let halts_here = is_latest && matches!(event, Event::Gate(_) | Event::Wait(_));
        if halts_here || matches!(event, Event::Check(_) | Event::Measured(_) | Event::Step(_)) {
            self.read_logs(iteration, Some(screen)).await?;
        }
        match event {
            Event::Check(check) => self.before_baseline &= !check.baseline,
            Event::Measured(_) => self.unmeasured = false,
            Event::Step(step) => (self.passed, self.finishing) = (step.goal_met, false),
            Event::Answer(answered) => self.finishing |= self.passed || answered.key.starts_with("finish-"),
            _ => {}
        }
        line_for(event).into_iter().for_each(|line| screen.line(line));
        Ok(())
    }

    /// Reads what is new in the logs that can grow after `iterations` steps.
    async fn read_logs(&mut self, iterations: u64, mut screen: Option<&mut Screen>) -> anyhow::Result<()> {
        let logs = [
            (iterations == 0).then(|| "setup".into()),
            (iterations == 0).then(|| "baseline".into()),
            iterations.checked_sub(1).filter(|_| self.passed).map(|last| last.to_string()),
            (!self.before_baseline && !self.unmeasured).then(|| iterations.to_string()),
            self.finishing.then(|| "finish".into()),
        ];
        for log in logs.into_iter().flatten().filter(|_| self.with_output) {
            let path = format!("/runs/{}/steps/{log}/output", self.id);
            let offset = self.offsets.entry(log).or_default();
            read_log(&self.client, &format!("{path}?offset={offset}"), |text, bytes| {
                *offset += bytes;
                if let Some(screen) = &mut screen {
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
        other => return learning::line_for(other),
    })
}
