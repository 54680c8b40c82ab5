//! What holds for any spec, any replies and any answers.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use fastrand::Rng;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::world::{World, reply};
use crate::domain::call::{CallEnd, Phase};
use crate::domain::decision::{Choice, DecisionKind};
use crate::domain::run::{CallPlan, Status};

/// Chance that depends only on what is asked, so that a repeated call gets the same reply.
fn dice(about: impl Hash) -> Rng {
    let mut hasher = DefaultHasher::new();
    about.hash(&mut hasher);
    Rng::with_seed(hasher.finish())
}

fn any_spec(seed: u64) -> Value {
    let mut dice = dice(seed);
    let mut limits = [
        ("act_failures", json!(dice.u32(1..4))),
        ("token_budget", json!(dice.u32(1..400))),
        ("cost_budget", json!(0.25 * f64::from(dice.u32(1..8)))),
        ("timeout", json!(dice.u32(1..30))),
        ("no_progress", json!({"window": 4, "repeat": dice.u32(2..5)})),
        ("step_tokens", json!(dice.u32(40..120))),
        ("escalate_after", json!(dice.u32(1..4))),
    ];
    dice.shuffle(&mut limits);
    let mut spec = json!({"verify": "check", "stop": {"max_iterations": dice.u32(1..9)}, "verify_first": dice.bool(), "gate": {"always": dice.u8(..4) == 0}});
    limits.into_iter().filter(|_| dice.u8(..4) == 0).for_each(|(key, limit)| spec["stop"][key] = limit);
    let options = [
        ("goal", json!("g")),
        ("act", json!("a")),
        ("gather", json!("g")),
        ("review", json!("r")),
        ("finish", json!("f")),
        ("interval", json!(5)),
        ("verify_within", json!(1)),
    ];
    options.into_iter().filter(|(key, _)| dice.bool() || *key == "act").for_each(|(key, value)| spec[key] = value);
    spec
}

fn any_call(seed: u64, plan: &CallPlan) -> (CallEnd, Duration) {
    let mut dice = dice((seed, &plan.request.idempotency_key));
    let took = Duration::from_millis(dice.choice([1, 20, 500, 4000]).unwrap());
    let mut fields = match (plan.request.phase, dice.u8(..24)) {
        // An unknown outcome of an approved call would be asked about again and again.
        (_, 0) => return (CallEnd::Failed { error: "broken".into(), known: plan.approved }, took),
        (_, 1) if !plan.approved => return (CallEnd::Cut { why: "timed out".into(), output: String::new() }, took),
        (Phase::Gather, roll) => json!({"action": (roll > 4).then_some(roll), "irreversible": roll > 16}),
        (Phase::Verify, roll) => json!({"goal_met": roll > 18, "detail": "d"}),
        (Phase::Review, roll) => json!({"approved": roll > 10}),
        (_, roll) => json!({"observation": roll % 3, "failed": roll > 19}),
    };
    fields["tokens"] = json!(dice.u32(..40));
    fields["cost_usd"] = json!(dice.bool().then_some(0.125));
    fields["escalate"] = json!((dice.u8(..16) == 0).then_some("help?"));
    (reply(fields), took)
}

/// Lets a person answer until the run has ended.
fn play(seed: u64, crash_after: Option<usize>) -> World {
    let mut world = World::new(any_spec(seed));
    world.crash_after = crash_after;
    while world.drive(&|plan| any_call(seed, plan)) == Status::Paused {
        let decision = world.run.pending().expect("only a decision pauses it");
        match (decision.kind, dice((seed, &decision.key)).u8(..8)) {
            (DecisionKind::InDoubt, _) | (_, 0..5) => world.answer(Choice::Approve, Value::Null),
            (DecisionKind::Escalation, 5) => world.answer(Choice::Edit, json!({"act_failures": 5})),
            (_, 5) => world.answer(Choice::Edit, json!("edited")),
            (_, 6) => world.answer(Choice::Respond, json!("words")),
            _ => world.answer(Choice::Reject, Value::Null),
        }
    }
    world
}

fn for_any_seed(cases: u32, holds: impl Fn(u64)) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let checked = TestRunner::new(config).run(&proptest::num::u64::ANY, |seed| {
        holds(seed);
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn every_run_ends_within_its_limits_and_only_verify_makes_it_succeed() {
    for_any_seed(400, |seed| {
        let world = play(seed, None);
        let (run, steps) = (&world.run, world.steps());
        assert!(run.status().has_ended());
        assert!(steps.len() as u64 <= run.stop().max_iterations().unwrap().get());
        if let (Some(budget), [earlier @ .., _]) = (run.stop().token_budget(), steps.as_slice()) {
            assert!(
                earlier.iter().map(|step| step.tokens).sum::<u64>() < budget.get(),
                "no iteration starts past the budget"
            );
        }
        if run.status() == Status::Succeeded {
            assert!(
                steps.last().map_or_else(
                    || run.state().baseline.as_ref().unwrap().passed,
                    |step| step.goal_met && !step.unbacked
                )
            );
        }
    });
}

#[test]
fn a_run_cut_at_any_commit_ends_as_the_unbroken_one() {
    for_any_seed(60, |seed| {
        let unbroken = play(seed, None);
        let outcome = |world: &World| {
            (
                world.steps(),
                world.run.status(),
                world.run.state().reason.clone(),
                world.run.usage(),
                world.run.elapsed(),
            )
        };
        for commit in 1..=unbroken.commits {
            let resumed = play(seed, Some(commit));
            assert_eq!(outcome(&resumed), outcome(&unbroken), "cut after commit {commit}");
            assert_eq!(
                resumed.executions.iter().collect::<HashSet<_>>().len(),
                resumed.executions.len(),
                "one approval covers one execution"
            );
        }
    });
}
