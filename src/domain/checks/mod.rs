//! Reading a check's output: what failed, and how many tests ran.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TestCounts {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
}

/// The tests that one verify ran.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TestReport {
    pub counts: TestCounts,
}

impl TestReport {
    /// The part of a baseline's report that later passes are held to, small enough to keep in the run's state.
    pub fn floor(&self) -> TestReport {
        self.clone()
    }

    /// Why a pass that reported `now` falls short of this baseline, if it does.
    pub fn shortfall(&self, now: Option<&TestReport>) -> Option<String> {
        let (ran, passed) = (self.counts.passed + self.counts.failed, now.map_or(0, |now| now.counts.passed));
        (passed < ran).then(|| format!("the baseline ran {ran} tests, and now {passed} pass"))
    }
}
