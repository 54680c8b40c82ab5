//! What must hold whatever an agent prints. The fuzzer calls it.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::adapter::Adapter;
use super::report::{Failure, Report};
use super::trouble::Trouble;
use super::{brief, claude, codex, gemini, opencode};
use crate::domain::call::Phase;
use crate::hooks::mask::Secrets;

/// Reads `output` as each agent would have meant it, and panics if the result is unsound.
pub fn check_replay(output: &str) {
    let events: Vec<Value> = output.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let adapters: [Box<dyn Adapter>; 4] = [
        Box::<claude::Claude>::default(),
        Box::<codex::Codex>::default(),
        Box::<gemini::Gemini>::default(),
        Box::<opencode::Opencode>::default(),
    ];
    for mut adapter in adapters {
        let mut report = Report::default();
        for event in &events {
            adapter.hear(event, &mut report);
            let cost = report.usage(None).priced_usd;
            assert!(cost.is_none_or(|usd| usd.is_finite() && usd >= 0.0), "it spent {cost:?}");
        }
        assert!(report.take_lines().len() <= 8 * output.len(), "the log outgrew the output");
        let fits_a_command_line = |id: &String| !id.starts_with('-') && !id.contains('\0');
        assert!(report.session.iter().all(fits_a_command_line), "{:?}", report.session);
        _ = brief::reply(&report.final_text, Phase::Review, &Secrets::default());
        report.failure.into_iter().for_each(check_trouble);
    }
}

fn check_trouble(failure: Failure) {
    if let Trouble::Limit { said, .. } | Trouble::Login(said) | Trouble::Billing(said) =
        Trouble::of(failure, Timestamp::UNIX_EPOCH, &TimeZone::UTC)
    {
        assert!(said.len() < 600 && !said.contains('\n'), "{said}");
    }
}

#[test]
fn a_cost_below_zero_and_an_id_that_no_program_takes_are_dropped() {
    check_replay(
        r#"{"type": "step_finish", "sessionID": "a\u0000", "part": {"tokens": {"input": 0, "output": 0}, "cost": -1}}"#,
    );
}
