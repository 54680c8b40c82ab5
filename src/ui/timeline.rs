//! A window on a run's iterations, newest first, with charts of a wider one.

use super::charts::Chart;
use super::wording::{self, excerpt, value_excerpt};
use crate::api::problem::Result;
use crate::domain::checks::headline;
use crate::domain::decision::{Choice, DecisionKind};
use crate::domain::optimize::figure;
use crate::domain::run::{Pace, Spike, Stage, Status};
use crate::domain::spec::Hook;
use crate::domain::step::Step;
use crate::domain::text;
use crate::domain::time::Time;
use crate::domain::wording::{count, spending};
use crate::engine::Engine;
use crate::store::{StoredRun, Window};

const LISTED: u64 = 25;
const CHARTED: u64 = 60;

/// One line of the timeline, and what unfolds under it.
#[derive(Default)]
struct Entry {
    /// Its log's name: an iteration, `setup`, `baseline` or `finish`.
    log: String,
    name: String,
    /// The status whose colour it has.
    tone: &'static str,
    verdict: &'static str,
    cause: String,
    facts: String,
    is_spike: bool,
    is_open: bool,
    texts: Vec<(&'static str, String)>,
    has_prompt: bool,
    changed_files: bool,
    has_checkpoint: bool,
}

impl Entry {
    fn of(step: &Step, spike: Option<&Spike>, has_prompt: bool) -> Entry {
        let (tone, verdict) = match &step.trial {
            Some(trial) if trial.kept => ("succeeded", "kept"),
            Some(_) => ("cancelled", "reverted"),
            None if step.act_skipped && step.unbacked => ("cancelled", "nothing ran"),
            None if step.vetoed => ("stopped", "pass vetoed"),
            None if step.goal_met => ("succeeded", "passed"),
            None => ("failed", "not passed"),
        };
        let detail = step.detail.as_deref().unwrap_or_default();
        let cause =
            step.trial.as_ref().map_or(if step.goal_met { "" } else { headline(detail) }, |trial| &trial.reason);
        let facts = [
            step.failed.then(|| "act failed".into()),
            step.tests.map(wording::tests),
            step.trial.as_ref().map_or(step.score, |trial| trial.score).map(|score| format!("score {}", figure(score))),
            step.files.as_ref().map(|files| count(files.changed as u64, "file")),
            Some(step.duration.to_string()),
            spending(step.tokens, step.cost_usd),
        ];
        // A process's observation only repeats its output.
        let observed =
            if step.observation["exit_code"] == 0 { String::new() } else { value_excerpt(&step.observation) };
        let texts = [
            ("Action", value_excerpt(&step.action)),
            ("What the check found", excerpt(detail)),
            ("Observation", observed),
            ("Question", excerpt(step.escalate.as_deref().unwrap_or_default())),
        ];
        Entry {
            log: step.iteration.to_string(),
            name: format!("Iteration {}", step.iteration),
            tone,
            verdict,
            cause: text::one_line(cause, 160),
            facts: facts.into_iter().flatten().collect::<Vec<_>>().join(" · "),
            is_spike: spike.is_some(),
            is_open: false,
            texts: texts.into_iter().filter(|(_, text)| !text.is_empty()).collect(),
            has_prompt: has_prompt && !step.act_skipped,
            changed_files: step.files.as_ref().is_some_and(|files| files.changed > 0),
            has_checkpoint: step.files.is_some(),
        }
    }

    fn phase(log: &str, (tone, verdict): (&'static str, &'static str)) -> Entry {
        let name = if log.parse::<u64>().is_ok() { format!("Iteration {log}") } else { wording::capitalized(log) };
        Entry { log: log.into(), name, tone, verdict, is_open: tone == "running", ..Entry::default() }
    }
}

view!(
    "timeline.html",
    pub struct Timeline {
        id: String,
        entries: Vec<Entry>,
        charts: Vec<Chart>,
        /// The `before` of the earlier window.
        earlier: Option<u64>,
        is_latest: bool,
        may_restore: bool,
    }
);

impl Timeline {
    /// The iterations that precede `before`, or else the latest.
    pub async fn load(engine: &Engine, run: &StoredRun, before: Option<u64>, may_restore: bool) -> Result<Timeline> {
        let iterations = run.state().iterations;
        let end = before.unwrap_or(iterations).min(iterations);
        let steps = steps_before(engine, run, end).await?;
        let has_prompt = run.spec.acts().iter().any(Hook::is_local);
        let listed = steps.iter().rev().take(LISTED as usize);
        let mut entries: Vec<_> = listed.map(|(step, spike)| Entry::of(step, spike.as_ref(), has_prompt)).collect();
        if end == iterations {
            entries.splice(..0, after_the_steps(run, has_prompt));
        }
        if end <= LISTED {
            entries.extend(before_the_steps(run));
        }
        Ok(Timeline {
            id: run.id().into(),
            entries,
            charts: Chart::of_steps(&steps),
            earlier: end.checked_sub(LISTED).filter(|earlier| *earlier > 0),
            is_latest: end == iterations,
            may_restore,
        })
    }
}

/// The charted steps, each with its spike. The few before them are read only to know the usual pace.
async fn steps_before(engine: &Engine, run: &StoredRun, end: u64) -> Result<Vec<(Step, Option<Spike>)>> {
    if end == 0 || run.spec.reflexion.is_some() {
        return Ok(Vec::new());
    }
    let first = end.saturating_sub(CHARTED + Pace::WINDOW as u64);
    let window = Window { after: Some(first.cast_signed() - 1), limit: (end - first) as usize };
    let (steps, mut pace) = (engine.store.read().await?.steps(run.key, window).await?.items, Pace::default());
    let judged = steps.into_iter().map(|step| {
        let spike = pace.spike(&step);
        pace.count(&step, None, Time::default());
        (step, spike)
    });
    Ok(judged.filter(|(step, _)| step.iteration + CHARTED >= end).collect())
}

fn awaits_baseline(run: &StoredRun) -> bool {
    let state = run.state();
    state.iterations == 0
        && state.baseline.is_none()
        && run.spec.verify_first == Some(true)
        && run.origin.episode.is_none()
}

/// The unfinished iteration, or `finish`.
fn after_the_steps(run: &StoredRun, has_prompt: bool) -> Option<Entry> {
    let (state, stage) = (run.state(), run.state().work.stage);
    let standing = match state.status {
        Status::Running => ("running", "running"),
        Status::Succeeded => ("succeeded", "done"),
        _ => ("cancelled", "unfinished"),
    };
    if stage >= Stage::Passed
        && state.last_check.as_ref().is_some_and(|(_, passed)| *passed)
        && run.spec.optimize.is_none()
    {
        let has_run = state.decision.as_ref().is_some_and(|decision| match decision.kind {
            DecisionKind::Finish => matches!(decision.decision, Some(Choice::Approve | Choice::Edit)),
            kind => kind == DecisionKind::InDoubt,
        });
        return has_run.then(|| Entry::phase("finish", standing));
    }
    // Stages are saved only now and then, so a running run may be further on than it says.
    let has_begun = stage > Stage::Boundary || state.status == Status::Running;
    let is_iteration = !awaits_baseline(run) && run.spec.reflexion.is_none() && state.status != Status::Succeeded;
    (has_begun && is_iteration).then(|| Entry { has_prompt, ..Entry::phase(&state.iterations.to_string(), standing) })
}

fn before_the_steps(run: &StoredRun) -> impl Iterator<Item = Entry> {
    let state = run.state();
    let baseline = match &state.baseline {
        _ if run.origin.episode.is_some() => None,
        Some(baseline) if baseline.passed => Some(("succeeded", "passed")),
        Some(_) => Some(("failed", "not passed")),
        None if !awaits_baseline(run) => None,
        None if state.status == Status::Running => Some(("running", "running")),
        None => (state.status == Status::Failed).then_some(("cancelled", "unfinished")),
    };
    let setup = run.spec.setup.as_ref().map(|_| Entry::phase("setup", ("cancelled", "")));
    baseline.map(|standing| Entry::phase("baseline", standing)).into_iter().chain(setup)
}
