//! Rules whose real form would take hours, or a crash at just the right moment.

use std::cell::RefCell;
use std::time::Duration;

use serde_json::{Value, json};

use super::world::{World, reply};
use crate::domain::call::{CallEnd, Phase};
use crate::domain::decision::{Choice, DecisionStatus};
use crate::domain::event::Event;
use crate::domain::run::{CallPlan, Intent, Resume, Status};
use crate::domain::time::{Period, Time};

const HOUR: Duration = Duration::from_secs(3600);

fn never_passes(plan: &CallPlan) -> (CallEnd, Duration) {
    (
        reply(if plan.request.phase == Phase::Verify { json!({"goal_met": false}) } else { json!({}) }),
        Duration::from_secs(1),
    )
}

fn spec(mut fields: Value) -> Value {
    (fields["act"], fields["verify"], fields["verify_first"]) = (json!("act"), json!("check"), json!(false));
    fields
}

#[test]
fn waits_and_pauses_are_not_active_time() {
    let mut world = World::new(spec(json!({"interval": "1h", "stop": {"timeout": 7, "escalate_after": 2}})));
    assert_eq!(world.drive(&never_passes), Status::Paused);
    world.now = world.now + 24 * HOUR;
    world.answer(Choice::Approve, Value::Null);
    world.drive(&never_passes);
    assert_eq!(world.run.state().reason.as_deref(), Some("timed out (8s/7s)"));
    assert_eq!(world.steps().len(), 4);
}

#[test]
fn verify_is_polled_until_its_time_is_up_and_each_poll_is_a_new_call() {
    let keys = RefCell::new(Vec::new());
    let mut world = World::new(spec(json!({"verify_within": "10m", "stop": {"max_iterations": 1}})));
    world.drive(&|plan| {
        keys.borrow_mut().push(plan.request.idempotency_key.clone());
        never_passes(plan)
    });
    assert!((Period::seconds(600)..Period::seconds(604)).contains(&world.steps()[0].duration));
    let mut keys = keys.into_inner();
    let polls = keys.len();
    keys.dedup();
    assert!(polls > 30 && keys.len() == polls);
}

#[test]
fn silence_never_approves() {
    let mut world = World::new(spec(json!({"gate": {"always": true, "expires": "1h"}, "stop": {"max_iterations": 1}})));
    world.drive(&never_passes);
    world.run.expire(Time(3_599_999));
    assert_eq!(world.pending_key(), "gate-0");
    world.run.expire(Time(3_600_000));
    assert_eq!(world.run.state().decision.as_ref().unwrap().status, DecisionStatus::Expired);
    assert_eq!(world.drive(&|_| panic!("nothing may run")), Status::Stopped);
    assert_eq!(*world.steps()[0].observation, json!({"expired": "gate-0"}));
}

#[test]
fn a_pause_outlasts_the_expiry_of_a_decision_but_not_its_answer() {
    let mut world = World::new(spec(json!({"gate": {"always": true, "expires": "1h"}})));
    world.drive(&never_passes);
    world.run.request_halt(Intent::Pause, "admin", Time(1)).unwrap();
    world.answer(Choice::Approve, Value::Null);
    world.drive(&never_passes);
    assert_eq!(world.pending_key(), "gate-1");

    world.run.request_halt(Intent::Pause, "admin", Time(1)).unwrap();
    world.run.expire(Time(0) + 2 * HOUR);
    assert_eq!(world.drive(&|_| panic!("nothing may run")), Status::Paused);
    assert_eq!((world.run.pending(), world.run.state().reason.as_deref()), (None, Some("paused by admin")));
}

#[test]
fn spikes_in_a_row_slow_the_run_down() {
    let mut world = World::new(spec(json!({"stop": {"max_iterations": 8}})));
    world.drive(&|plan| match (plan.request.phase, plan.request.iteration) {
        (Phase::Act, Some(n)) => {
            (reply(json!({"tokens": ([10, 10, 10, 31, 100, 1000, 10, 10][n as usize])})), Duration::ZERO)
        }
        _ => (never_passes(plan).0, Duration::ZERO),
    });
    let spikes: Vec<u64> = world
        .journal
        .iter()
        .filter_map(|entry| if let Event::Spike(spike) = &entry.event { Some(spike.iteration) } else { None })
        .collect();
    assert_eq!(spikes, [3, 4, 5]);
    assert_eq!(world.now, Time(1000 + 2000));
}

#[test]
fn three_crashes_in_one_step_call_a_person() {
    let mut world = World::new(spec(json!({})));
    for expected in ["", "", "escalation-0"] {
        world.run.claim("node", world.now);
        world.run.release(true, "", world.now);
        world.commit();
        assert_eq!(world.pending_key(), expected);
    }
}

#[test]
fn an_unknown_outcome_is_asked_about_until_someone_settles_it() {
    let mut world = World::new(spec(json!({"gate": {"always": true}, "stop": {"max_iterations": 1}})));
    let gateway_timeout = |plan: &CallPlan| match plan.request.phase {
        Phase::Act => (CallEnd::Failed { error: "504".into(), known: false }, HOUR),
        _ => never_passes(plan),
    };
    world.drive(&gateway_timeout);
    world.answer(Choice::Approve, Value::Null);
    world.drive(&gateway_timeout);
    assert_eq!(world.pending_key(), "doubt-0");
    world.answer(Choice::Reject, Value::Null);
    assert_eq!(world.run.status(), Status::Failed);

    world.run.resume(&Resume::default(), "someone", world.now).unwrap();
    world.drive(&gateway_timeout);
    assert_eq!(world.pending_key(), "doubt-1");
    world.answer(Choice::Respond, json!("it went out"));
    assert_eq!(world.drive(&gateway_timeout), Status::Stopped);
    assert_eq!((&*world.steps()[0].observation, world.executions), (&json!("it went out"), vec!["gate-0".to_owned()]));
}

#[test]
fn a_cancel_voids_an_approval_that_has_not_started() {
    let mut world = World::new(spec(json!({"gate": {"always": true}})));
    world.drive(&never_passes);
    world.answer(Choice::Approve, Value::Null);
    world.run.request_halt(Intent::Cancel, "someone", world.now).unwrap();
    assert_eq!(world.drive(&|_| panic!("nothing may run")), Status::Cancelled);
    assert_eq!(world.run.state().decision.as_ref().unwrap().status, DecisionStatus::Void);
}

#[test]
fn a_usage_limit_that_never_lifts_ends_with_a_person() {
    let mut world = World::new(spec(json!({})));
    world.drive(&|_| (CallEnd::Limited { until: None, message: "429".into() }, Duration::ZERO));
    assert_eq!((world.pending_key(), world.steps().len()), ("escalation-0", 0));
}

#[test]
fn an_approved_act_does_not_wait_out_a_usage_limit_for_ever() {
    let mut world = World::new(spec(json!({"gate": {"always": true}})));
    world.drive(&never_passes);
    world.answer(Choice::Approve, Value::Null);
    world.drive(&|plan| match plan.request.phase {
        Phase::Act => (CallEnd::Limited { until: None, message: "429".into() }, Duration::ZERO),
        _ => never_passes(plan),
    });
    assert_eq!((world.pending_key(), world.steps()[0].failed), ("escalation-0", true));
}
