//! Small bar charts, drawn as SVG.

use std::time::Duration;

use crate::domain::optimize::figure;
use crate::domain::run::Spike;
use crate::domain::step::Step;
use crate::domain::time::Period;
use crate::domain::wording::{dollars, number};

/// Few bars keep the width that this many would have.
const LEAST_SLOTS: usize = 10;
/// In percent of the height. The rest is for the marks above spikes.
const TALLEST: f64 = 88.0;

pub struct Point {
    /// The iteration or the episode.
    pub at: u64,
    pub value: Option<f64>,
    /// What sets it apart: `spike`, `reverted`, or nothing.
    pub mark: &'static str,
    /// A new epoch begins with it.
    pub divides: bool,
}

struct Bar {
    point: Point,
    label: String,
    /// In percent: where its slot starts, its own left edge, width, middle, top and height.
    edges: [String; 6],
}

view!(
    "chart.html",
    pub struct Chart {
        name: &'static str,
        range: String,
        span: String,
        bars: Vec<Bar>,
    }
);

impl Chart {
    /// Nothing if there is nothing to see.
    pub fn new(name: &'static str, noun: &str, points: Vec<Point>, words: fn(f64) -> String) -> Option<Chart> {
        let values = || points.iter().filter_map(|point| point.value);
        let (least, most) = (values().reduce(f64::min)?, values().reduce(f64::max)?);
        let (floor, ceiling) = (least.min(0.0), most.max(0.0));
        if floor == ceiling {
            return None;
        }
        let span = format!("{noun}s {} to {}", number(points.first()?.at), number(points.last()?.at));
        let slot = 100.0 / points.len().max(LEAST_SLOTS) as f64;
        let level = |value: f64| 100.0 - (value / 2.0 - floor / 2.0) / (ceiling / 2.0 - floor / 2.0) * TALLEST;
        let bar = |(index, point): (usize, Point)| {
            let (start, value) = (index as f64 * slot, point.value.unwrap_or(0.0));
            let height = (level(value) - level(0.0)).abs().max(if point.value.is_some() { 1.5 } else { 0.0 });
            let top = level(value.max(0.0)).min(100.0 - height);
            let edges = [start, start + slot * 0.14, slot * 0.72, start + slot / 2.0, top, height];
            let shown = point.value.map_or_else(|| "none".into(), words);
            let label = format!("{noun} {}: {shown} {}", point.at, point.mark);
            Bar { label, edges: edges.map(|percent| format!("{percent:.2}%")), point }
        };
        let range = if least == most { words(most) } else { format!("{} to {}", words(least), words(most)) };
        Some(Chart { name, range, span, bars: points.into_iter().enumerate().map(bar).collect() })
    }

    /// A chart for each measure that these steps have.
    pub fn of_steps(steps: &[(Step, Option<Spike>)]) -> Vec<Chart> {
        type Reading = fn(&Step, Option<&Spike>) -> (Option<f64>, &'static str);
        type Words = fn(f64) -> String;
        fn spiked<T>(excess: Option<T>) -> &'static str {
            excess.map_or("", |_| "spike")
        }

        let whole: Words = |count| number(count as u64);
        let measures: [(&str, Reading, Words); 5] = [
            ("Failing tests", |step, _| (step.tests.map(|tests| tests.failed as f64), ""), whole),
            (
                "Score",
                |step, _| match &step.trial {
                    Some(trial) => (trial.score, if trial.kept { "" } else { "reverted" }),
                    None => (step.score, ""),
                },
                figure,
            ),
            (
                "Tokens",
                |step, spike| (Some(step.tokens as f64), spiked(spike.and_then(|it| it.tokens.as_ref()))),
                whole,
            ),
            ("Cost", |step, _| (step.cost_usd, ""), dollars),
            (
                "Duration",
                |step, spike| (Some(step.duration.0.as_secs_f64()), spiked(spike.and_then(|it| it.duration.as_ref()))),
                |seconds| Period(Duration::from_secs_f64(seconds)).to_string(),
            ),
        ];
        let chart = |(name, read, words): (&'static str, Reading, Words)| {
            let points = steps.iter().map(|(step, spike)| {
                let (value, mark) = read(step, spike.as_ref());
                Point { at: step.iteration, value, mark, divides: false }
            });
            Chart::new(name, "iteration", points.collect(), words)
        };
        measures.into_iter().filter(|_| steps.len() > 1).filter_map(chart).collect()
    }

    fn legend(&self) -> &'static str {
        let has = |mark: &str| self.bars.iter().any(|bar| bar.point.mark == mark);
        match () {
            () if has("spike") => "a dot marks a spike",
            () if has("reverted") => "grey was reverted",
            () if self.bars.iter().any(|bar| bar.point.divides) => "a line starts an epoch",
            () => "",
        }
    }
}
