//! The latest episodes of a run under Reflexion, with its epochs and lessons.

use super::charts::{Chart, Point};
use super::wording::cost;
use crate::api::auth::Caller;
use crate::api::problem::Result;
use crate::domain::event::Event;
use crate::domain::optimize::figure;
use crate::domain::reflexion::{Episode, EpochBoundary, Lesson};
use crate::domain::token::Scope;
use crate::engine::Engine;
use crate::store::StoredRun;

/// How much of the journal's end is read. An episode takes a handful of events.
const EVENTS: u64 = 500;

struct Line {
    episode: Episode,
    score: String,
    cost: String,
    /// The boundary that was crossed after it.
    boundary: Option<EpochBoundary>,
}

view!(
    "episodes.html",
    pub struct Episodes {
        lines: Vec<Line>,
        current: Option<String>,
        chart: Option<Chart>,
        lessons: Vec<Lesson>,
    }
);

impl Episodes {
    pub async fn load(engine: &Engine, caller: &Caller, run: &StoredRun) -> Result<Episodes> {
        let after = run.seq().saturating_sub(EVENTS);
        let events = engine.store.read().await?.events(run.key, after, EVENTS as usize).await?;
        let mut lines: Vec<Line> = Vec::new();
        for row in &events {
            match (row.decode()?.event, lines.last_mut()) {
                (Event::EpisodeEnd(end), _) => lines.push(Line {
                    score: end.episode.score.map_or_else(|| "unbacked".into(), |score| figure(score.get())),
                    cost: cost(end.episode.tokens, end.episode.cost_usd),
                    episode: end.episode,
                    boundary: None,
                }),
                (Event::EpochBoundary(boundary), Some(last)) => last.boundary = Some(*boundary),
                _ => {}
            }
        }
        let points = lines.iter().enumerate().map(|(index, line)| Point {
            at: line.episode.episode,
            value: line.episode.score.map(|score| score.get()),
            mark: "",
            divides: index > 0 && lines[index - 1].boundary.is_some(),
        });
        let chart = Chart::new("Score", "episode", points.collect(), figure);
        let mut lessons = engine.lessons(run.id()).await?;
        // A shared memory also holds what other runs found, which the starter of this one may not read.
        lessons.retain(|lesson| lesson.run_id == run.id() || caller.may(Scope::Read));
        lines.reverse();
        Ok(Episodes { lines, current: run.open_episode(), chart, lessons })
    }
}
