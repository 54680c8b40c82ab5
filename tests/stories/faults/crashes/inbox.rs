//! A recipient that claims and confirms wakes through the crashes.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use reqwest::Method;
use serde_json::{Value, json};

use super::{Raise, Trial};
use crate::support::until;

/// What has been heard of: a run's id with a decision's key, or with `loop_done`.
#[derive(Default)]
pub struct Inbox(Mutex<HashSet<(String, String)>>);

impl Inbox {
    pub fn collect(&self, trial: &Trial, finished: &AtomicBool) {
        let (_on_failure, mut confirmed) = (Raise(&trial.winding_down), HashSet::new());
        let post = |path, body: Value| {
            let (status, reply) = trial.cluster.send(Method::POST, path, &body);
            assert_eq!(status, 200, "{path}: {reply}");
            reply
        };
        while !finished.load(Relaxed) {
            let claimed = post(
                "/wakes/claim",
                json!({"recipient": "default", "owner": "inbox", "limit": 50, "lease": 1, "wait": 0.2}),
            );
            let wakes = claimed["items"].as_array().unwrap();
            for wake in wakes {
                assert!(!confirmed.contains(&wake["id"]), "a delivered wake came back: {wake}");
                let about = wake["payload"]["key"].as_str().or(wake["kind"].as_str()).unwrap();
                if self.0.lock().unwrap().insert((wake["run_id"].as_str().unwrap().into(), about.into())) {
                    trial.tally.wakes.fetch_add(1, Relaxed);
                }
            }
            if !wakes.is_empty() {
                let receipts: Vec<_> = wakes.iter().map(|wake| &wake["receipt"]).collect();
                confirmed.extend(
                    post("/wakes/confirm", json!({"receipts": receipts}))["confirmed"].as_array().unwrap().clone(),
                );
            }
        }
    }

    pub fn await_wake(&self, id: &str, about: &str) {
        until(&format!("the wake for {about} of {id} comes"), || {
            self.0.lock().unwrap().contains(&(id.into(), about.into()))
        });
    }
}
