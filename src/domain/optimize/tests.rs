use serde_json::{Value, json};

use super::*;
use crate::domain::input::from_value;

fn rules(mut fields: Value) -> Optimize {
    fields["measure"] = json!("bench");
    fields["direction"] = fields.get("direction").cloned().unwrap_or(json!("min"));
    from_value(fields).unwrap()
}

fn compare(rules: &Optimize, mut sample: impl FnMut(Side) -> f64) -> Trial {
    let mut comparison = Comparison::default();
    loop {
        if let Some(trial) = comparison.verdict(rules) {
            return trial;
        }
        comparison.add(comparison.next_side(), sample(comparison.next_side()));
    }
}

/// Each side's samples repeat, after a warm-up that would decide the matter if it counted.
fn compare_samples(rules: &Optimize, candidate: &[f64], best: &[f64]) -> Trial {
    let mut candidate = [1e9].iter().chain(candidate.iter().cycle());
    let mut best = [-1e9].iter().chain(best.iter().cycle());
    compare(rules, |side| *if side == Side::Best { best.next() } else { candidate.next() }.unwrap())
}

#[test]
fn a_lucky_sample_is_reverted_and_a_steady_gain_is_kept() {
    let (rules, baseline) = (rules(json!({})), [100.0, 102.0, 98.0]);
    assert!(!compare_samples(&rules, &[97.0, 101.0, 100.0], &baseline).kept);
    let steady = compare_samples(&rules, &[80.0], &baseline);
    assert_eq!((steady.kept, steady.reason.as_str(), steady.samples.len()), (true, "80 against 100, 20.0% better", 6));
}

#[test]
fn each_rule_can_revert_by_itself() {
    let min = rules(json!({}));
    let reason = |candidate: &[f64]| compare_samples(&min, candidate, &[100.0]).reason;
    assert!(reason(&[99.0]).contains("less than the 2% that counts"));
    assert!(reason(&[80.0, 80.0, 100.0]).contains("the samples overlap"));
    assert!(reason(&[80.0, 80.0, 80.0, 100.0, 100.0, 100.0]).contains("did not hold in a fresh round"));
    let max = rules(json!({"direction": "max"}));
    for (candidate, best, kept) in [(1.0, 0.0, true), (0.0, 0.0, false), (-5.0, -10.0, true), (80.0, 100.0, false)] {
        assert_eq!(compare_samples(&max, &[candidate], &[best]).kept, kept, "{candidate} against {best}");
    }
}

#[test]
fn with_three_percent_noise_unchanged_code_is_kept_less_than_once_in_a_hundred() {
    let (rules, mut dice) = (rules(json!({})), fastrand::Rng::with_seed(6));
    let mut kept = |candidate: f64, drift: f64| {
        let mut machine = 1.0;
        let mut sample = |side| {
            let normal = (0..12).map(|_| dice.f64()).sum::<f64>() - 6.0;
            machine *= 1.0 + drift;
            machine * (1.0 + 0.03 * normal) * if side == Side::Best { 100.0 } else { candidate }
        };
        (0..10_000).filter(|_| compare(&rules, &mut sample).kept).count()
    };
    let (steady, drifting, real) = (kept(100.0, 0.0), kept(100.0, 0.002), kept(80.0, 0.0));
    println!("kept of 10,000: unchanged {steady}, unchanged on a slowing machine {drifting}, 20% faster {real}");
    assert!(steady < 100 && drifting < 100 && real > 9900);
}

fn score(pattern: Option<&str>, printed: &str) -> Result<f64, String> {
    rules(json!({"pattern": pattern})).score(&Reply { detail: Some(printed.trim().into()), ..Reply::default() })
}

#[test]
fn what_is_no_finite_number_is_no_score() {
    assert_eq!(score(None, "building\n 1,234.5\n"), Ok(1234.5));
    for printed in ["", "NaN", "-inf", "1e999", "12\ndone", "1,5", "0,123"] {
        assert!(score(None, printed).is_err(), "{printed}");
    }
    assert!(score(Some(r"took (\S+)"), "took nan").is_err());
    assert!(score(Some(r"took (\S+)"), "nothing").unwrap_err().contains("matches nothing"));
}

#[test]
fn the_documented_patterns_read_the_real_tools() {
    let guide = include_str!("../../../docs/optimize.md");
    let expected = include_str!("../../../tests/bench-output/expected.json");
    let expected: Vec<(String, String, f64)> = serde_json::from_str(expected).unwrap();
    assert!(expected.len() >= 4);
    for (file, pattern, value) in expected {
        assert!(guide.contains(&format!("'{pattern}'")), "the guide lacks {pattern}");
        let printed = std::fs::read_to_string(format!("{}/tests/bench-output/{file}", env!("CARGO_MANIFEST_DIR")));
        let read = score(Some(&pattern), &printed.unwrap()).unwrap();
        assert!((read / value - 1.0).abs() < 1e-12, "{file}: {read}");
    }
}
