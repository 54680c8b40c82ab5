//! Whether a gain is real. Timings drift, so the two sides are measured in alternation.

use serde::{Deserialize, Serialize};

use super::{Optimize, Trial, figure};
use crate::domain::median::median;

/// A win must be repeated once: chance alone wins one round of three samples in 20.
const ROUNDS: usize = 2;

words! {
    /// Which state of the files is measured.
    pub enum Side {
        Candidate = "candidate",
        Best = "best",
    }
}

/// The samples so far. The first of each side is a warm-up, and does not count.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    candidate: Vec<f64>,
    best: Vec<f64>,
}

impl Comparison {
    pub fn next_side(&self) -> Side {
        if self.candidate.len() > self.best.len() { Side::Best } else { Side::Candidate }
    }

    pub fn add(&mut self, side: Side, sample: f64) {
        if side == Side::Best { &mut self.best } else { &mut self.candidate }.push(sample);
    }

    /// The baseline's median and samples, once there are enough. It has no rival.
    pub fn baseline(&self, rules: &Optimize) -> Option<(f64, Vec<f64>)> {
        let samples = self.candidate.get(1..=rules.repeats)?;
        Some((median(samples), samples.to_vec()))
    }

    /// `None` while more samples are needed.
    pub fn verdict(&self, rules: &Optimize) -> Option<Trial> {
        let (candidate, best) = (self.candidate.get(1..)?, self.best.get(1..)?);
        let rounds = || candidate.chunks_exact(rules.repeats).zip(best.chunks_exact(rules.repeats));
        let loss = rounds().enumerate().find_map(|(round, (ours, theirs))| {
            let why = shortfall(rules, ours, theirs)?;
            Some(if round == 0 { why } else { format!("the gain did not hold in a fresh round: {why}") })
        });
        if loss.is_none() && rounds().count() < ROUNDS {
            return None;
        }
        let (score, against) = (median(candidate), median(best));
        Some(Trial {
            kept: loss.is_none(),
            reason: loss.unwrap_or_else(|| versus(rules, score, against)),
            score: Some(score),
            against: Some(against),
            gain: rules.gain(score, against),
            samples: candidate.to_vec(),
            best_samples: best.to_vec(),
            ..Trial::default()
        })
    }
}

/// Why the candidate does not win a round.
fn shortfall(rules: &Optimize, candidate: &[f64], best: &[f64]) -> Option<String> {
    let (score, against) = (median(candidate), median(best));
    let why = if !rules.beats(score, against) {
        String::new()
    } else if rules.gain(score, against).is_some_and(|gain| gain < rules.min_gain) {
        format!(", which is less than the {}% that counts", figure(rules.min_gain * 100.0))
    } else if !candidate.iter().all(|ours| best.iter().all(|theirs| rules.beats(*ours, *theirs))) {
        ", but the samples overlap, so it may be noise".into()
    } else {
        return None;
    };
    Some(versus(rules, score, against) + &why)
}

fn versus(rules: &Optimize, score: f64, against: f64) -> String {
    let how = match rules.gain(score, against) {
        Some(gain) if gain != 0.0 => {
            format!(", {:.1}% {}", gain.abs() * 100.0, if gain > 0.0 { "better" } else { "worse" })
        }
        _ => String::new(),
    };
    format!("{} against {}{how}", figure(score), figure(against))
}
