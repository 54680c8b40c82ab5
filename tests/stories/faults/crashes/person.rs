//! Someone who starts runs, answers what they are woken for, and checks each run against what they were told.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};

use super::super::{in_project, journal};
use super::{Raise, Trial};

const TOKENS_PER_VERIFY: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Shape {
    GatedShell,
    GatedHttp,
    Idempotent,
    Finish,
    /// Ungated shell hooks that leave children, with a baseline and an interval. It is paused and resumed.
    Repair,
    /// Canned replies as fast as they go, so that inputs race with the owner's commits. It is cancelled.
    Busy,
}

const SHAPES: [Shape; 6] =
    [Shape::GatedShell, Shape::GatedHttp, Shape::Idempotent, Shape::Finish, Shape::Repair, Shape::Busy];

pub struct Person<'a> {
    trial: &'a Trial,
    number: usize,
    rng: Rng,
}

/// What a person did with one run, and was told had been done.
struct Record {
    id: String,
    shape: Shape,
    answers: BTreeMap<String, &'static str>,
    guidance: Vec<String>,
    /// How often the action of each iteration, or `finish`, must have happened.
    effects: BTreeMap<String, std::ops::RangeInclusive<usize>>,
}

impl<'a> Person<'a> {
    pub fn new(trial: &'a Trial, number: usize, rng: Rng) -> Self {
        Person { trial, number, rng }
    }

    pub fn work(mut self) {
        let _on_failure = Raise(&self.trial.winding_down);
        // A shared database may hold the runs of an earlier trial.
        let prefix = format!("{:x}-{}", loopgate::engine::now().0, self.number);
        for turn in self.number.. {
            let (id, shape) = (format!("{prefix}-{turn}"), SHAPES[turn % SHAPES.len()]);
            let mut record =
                Record { id, shape, answers: BTreeMap::new(), guidance: Vec::new(), effects: BTreeMap::new() };
            assert!(self.write("/runs", self.spec(&record)));
            self.steer(&mut record);
            let run = self.see_to_its_end(&mut record);
            self.trial.inbox.await_wake(&record.id, "loop_done");
            self.check(&record, &run);
            self.trial.tally.runs.fetch_add(1, Relaxed);
            if self.trial.winding_down.load(Relaxed) {
                return;
            }
        }
    }

    fn spec(&self, Record { id, shape, .. }: &Record) -> Value {
        let Trial { home, tether, mock, .. } = self.trial;
        let shell = |command: &str| tether.tie(&in_project(home, command));
        let note = "echo $LOOPGATE_IDEMPOTENCY_KEY >> $LOOPGATE_RUN_ID.$LOOPGATE_PHASE-$LOOPGATE_ITERATION";
        let effect = shell(&format!("sleep 0.01; {note}; sleep 0.03"));
        let verdict = |passes| json!({"goal_met": passes, "tokens": TOKENS_PER_VERIFY});
        let gated = |act| {
            let gather = json!({"replies": [{"action": "deploy", "irreversible": true}]});
            json!({"gather": gather, "act": act, "verify": {"replies": [verdict(false)]}, "stop": {"max_iterations": 3}})
        };
        let mut spec = match shape {
            Shape::GatedShell => gated(json!(effect)),
            Shape::GatedHttp => gated(mock.hook(&format!("/{id}"))),
            Shape::Idempotent => gated(json!({"shell": effect, "idempotent": true})),
            Shape::Finish => json!({"verify": {"replies": [verdict(false), verdict(true)]}, "finish": effect}),
            Shape::Repair => {
                let pid = "$LOOPGATE_RUN_ID.pid";
                let alone = format!(
                    "[ -s {pid} ] && kill -0 $(cat {pid}) 2> /dev/null && echo {pid} >> overlaps; echo $$ > {pid}"
                );
                let reply = format!("echo '{}' > \"$LOOPGATE_REPLY\"; exit 1", verdict(false));
                json!({
                    "act": shell(&format!("{alone}; sleep 600 & sleep 0.03; rm {pid}")), "verify": shell(&reply),
                    "interval": 0.08, "stop": {"max_iterations": 5},
                })
            }
            Shape::Busy => json!({"verify": {"replies": [verdict(false)]}, "stop": {"max_iterations": 400}}),
        };
        spec["id"] = json!(id);
        if *shape == Shape::GatedShell {
            // A run that must wait for its turn commits `executing` apart from the answer. The others commit them together.
            spec["concurrency_key"] = json!(id);
        }
        spec
    }

    /// Says whether it was acknowledged. The only refusal allowed is that the run has moved on.
    fn write(&self, path: &str, body: Value) -> bool {
        let (status, reply) = self.trial.cluster.send(Method::POST, path, &body);
        assert!(status < 300 || status == 409, "POST {path}: {reply}");
        self.trial.tally.acknowledged_writes.fetch_add(usize::from(status < 300), Relaxed);
        status < 300
    }

    fn steer(&mut self, record: &mut Record) {
        let run = format!("/runs/{}", record.id);
        for n in 0..self.rng.usize(1..4) {
            let text = format!("note {n}");
            if self.write(&format!("{run}/guidance"), json!({"text": text})) {
                record.guidance.push(text);
            }
        }
        match record.shape {
            Shape::Repair => _ = self.write(&format!("{run}/pause"), json!({})),
            Shape::Busy => _ = self.write(&format!("{run}/cancel"), json!({})),
            _ => {}
        }
    }

    fn see_to_its_end(&mut self, record: &mut Record) -> Value {
        let (path, began) = (format!("/runs/{}", record.id), Instant::now());
        loop {
            let run = self.trial.cluster.get(&format!("{path}?wait=2"));
            assert!(began.elapsed() < Duration::from_secs(120), "a run is stuck: {run:#}");
            match (run["status"].as_str().unwrap(), run["pending"]["key"].as_str()) {
                ("paused", None) => _ = self.write(&format!("{path}/resume"), json!({})),
                ("paused", Some(key)) => {
                    assert!(!record.answers.contains_key(key), "an acknowledged answer was lost: {run:#}");
                    self.trial.inbox.await_wake(&record.id, key);
                    let (decision, payload) = self.choose(record, &run);
                    let answer = json!({"decision": decision, "payload": payload});
                    assert!(self.write(&format!("{path}/decisions/{key}"), answer), "{key} of {run:#}");
                    record.answers.insert(key.into(), decision);
                }
                ("queued" | "running" | "waiting", _) => {}
                _ => return run,
            }
        }
    }

    fn choose(&mut self, record: &mut Record, run: &Value) -> (&'static str, Value) {
        let effect =
            if record.shape == Shape::Finish { "finish-1".into() } else { format!("act-{}", run["iterations"]) };
        let (decision, times) = match run["pending"]["kind"].as_str().unwrap() {
            // One step was interrupted three times.
            "escalation" => return ("approve", Value::Null),
            "action" if self.rng.u8(..5) == 0 => ("reject", 0..=0),
            "action" | "finish" => ("approve", if record.shape == Shape::Idempotent { 1..=usize::MAX } else { 1..=1 }),
            _ => {
                self.trial.tally.doubts.fetch_add(1, Relaxed);
                // A command is dead by now, so its file tells. A request may still be on its way.
                let may_still_act = run["pending"]["reason"].as_str().unwrap().contains("may still act");
                match (record.shape, self.keys_used(record, &effect).len()) {
                    _ if may_still_act && record.shape != Shape::Idempotent => ("respond", 0..=1),
                    (Shape::GatedHttp, _) => ("respond", 0..=1),
                    (_, 0) => ("approve", record.effects[&effect].clone()),
                    _ => ("respond", record.effects[&effect].clone()),
                }
            }
        };
        self.trial.tally.approvals.fetch_add(usize::from(decision == "approve"), Relaxed);
        record.effects.insert(effect, times);
        (decision, if decision == "respond" { json!("it happened") } else { Value::Null })
    }

    /// The idempotency key of each time that an effect happened.
    fn keys_used(&self, record: &Record, effect: &str) -> Vec<String> {
        let posted = self.trial.mock.received(&format!("/{}", record.id));
        let posted = posted.iter().filter(|post| format!("act-{}", post.json["iteration"]) == effect);
        let noted = self.trial.home.read(&format!("{}.{effect}", record.id));
        posted.map(|post| post.json["idempotency_key"].to_string()).chain(noted.lines().map(String::from)).collect()
    }

    fn check(&self, record: &Record, run: &Value) {
        let Record { id, shape, .. } = record;
        for (effect, times) in &record.effects {
            let keys = self.keys_used(record, effect);
            assert!(
                times.contains(&keys.len()),
                "{effect} of {id} ({shape:?}) happened {} times, not {times:?}",
                keys.len()
            );
            assert!(keys.iter().all(|key| *key == keys[0]), "{effect} of {id} was repeated under another key");
        }

        let events = journal(id, |path| self.trial.cluster.get(path));
        let payloads = |kind| events.iter().filter(move |event| event["kind"] == kind).map(|event| &event["payload"]);
        assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "the journal of {id} has a gap");
        assert_eq!((payloads("loop_end").count(), &events.last().unwrap()["kind"]), (1, &json!("loop_end")), "{id}");
        for text in &record.guidance {
            assert!(payloads("loop_guidance").any(|given| given["text"] == *text), "{id} lost acknowledged guidance");
        }
        for (key, decision) in &record.answers {
            assert_eq!(self.trial.cluster.get(&format!("/runs/{id}/decisions/{key}"))["decision"], *decision, "{id}");
        }

        let iterations = run["iterations"].as_u64().unwrap();
        assert!(
            payloads("loop_step").map(|step| step["iteration"].as_u64().unwrap()).eq(0..iterations),
            "steps of {id}"
        );
        let verified = payloads("loop_step").filter(|step| step["observation"]["rejected"].is_null()).count() as u64;
        assert!(run["tokens_used"].as_u64().unwrap() >= verified * TOKENS_PER_VERIFY, "{run:#}");
        let ending = (run["status"].as_str().unwrap(), iterations);
        let as_unbroken = match shape {
            Shape::Finish => ending == ("succeeded", 2),
            Shape::Repair => ending == ("stopped", 5),
            Shape::Busy => ending == ("stopped", 400) || ending.0 == "cancelled",
            _ => ending == ("stopped", 3) && record.effects.len() == 3,
        };
        assert!(as_unbroken, "{shape:?} ended as {run:#}");
    }
}
