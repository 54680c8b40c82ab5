//! Runs that work on a home's project.

use serde_json::{Value, json};

use super::{Home, assert_has};

impl Home {
    /// A spec for one iteration in the project, with `fields` added or replacing.
    pub fn spec(&self, fields: Value) -> Value {
        let mut spec = json!({"workdir": self.project(), "stop": {"max_iterations": 1}});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        spec
    }

    /// Makes the project a git repository, with all its files committed.
    pub fn commit_all(&self) {
        self.sh("git init -q -b main; git add -A; git commit -qm start");
    }
}

#[track_caller]
pub fn assert_succeeded(run: &Value) {
    assert_has(run, json!({"status": "succeeded", "iterations": 1}));
}

/// Asserts that the run waits on a `tamper` decision that names these files, and whose reason holds `why`.
#[track_caller]
pub fn assert_tamper(run: &Value, files: &[&str], why: &str) {
    assert_has(run, json!({"status": "paused", "pending": {"kind": "tamper", "action": {"files": files}}}));
    assert!(run["pending"]["reason"].as_str().unwrap().contains(why), "{}", run["pending"]["reason"]);
}
