//! The tests that a check ran, and the floor that a baseline sets.

use std::collections::BTreeSet;
use std::ops::{AddAssign, Not};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::text;

/// Names kept for each verdict. Past this only the counts are compared.
const MAX_NAMES: usize = 20_000;
const MAX_NAME_BYTES: usize = 240;
/// Failed tests that a floor remembers by name.
const FLOOR_NAMES: usize = 100;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TestCounts {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
}

impl TestCounts {
    pub fn ran(self) -> u64 {
        self.passed.saturating_add(self.failed)
    }

    pub(super) fn add(&mut self, verdict: Verdict, count: u64) {
        let total = match verdict {
            Verdict::Passed => &mut self.passed,
            Verdict::Failed => &mut self.failed,
            Verdict::Skipped => &mut self.skipped,
        };
        *total = total.saturating_add(count);
    }
}

impl AddAssign for TestCounts {
    fn add_assign(&mut self, other: Self) {
        self.add(Verdict::Passed, other.passed);
        self.add(Verdict::Failed, other.failed);
        self.add(Verdict::Skipped, other.skipped);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Passed,
    Failed,
    Skipped,
}

/// The tests that one verify ran. Runners differ in which tests they name, so the sets may be incomplete.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestReport {
    pub counts: TestCounts,
    /// More may have passed than were counted: `go test` without `-v` reports only packages.
    #[serde(skip_serializing_if = "Not::not")]
    pub at_least: bool,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub failed: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub skipped: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub passed: BTreeSet<String>,
    /// How many passes were named, counting tests that share a name.
    pub named_passes: u64,
}

impl From<TestCounts> for TestReport {
    fn from(counts: TestCounts) -> Self {
        TestReport { counts, ..Self::default() }
    }
}

impl TestReport {
    /// The summaries add up to no tests run, which is no pass.
    pub fn ran_nothing(&self) -> bool {
        self.counts.ran() == 0
    }

    /// Adds the tests of another command.
    pub fn merge(&mut self, other: TestReport) {
        self.counts += other.counts;
        self.at_least |= other.at_least;
        self.named_passes += other.named_passes;
        self.failed.extend(other.failed);
        self.skipped.extend(other.skipped);
        self.passed.extend(other.passed);
    }

    /// The part of a baseline's report that later passes are held to, small enough to keep in the run's state.
    pub fn floor(&self) -> TestReport {
        // A name that two tests share cannot tell which of them is skipped later.
        let failed = self.failed.difference(&self.skipped).take(FLOOR_NAMES).cloned().collect();
        TestReport { failed, ..self.counts.into() }
    }

    /// Why a pass that reported `now` falls short of this baseline, if it does.
    pub fn shortfall(&self, now: Option<&TestReport>) -> Option<String> {
        let ran = self.counts.ran();
        let Some(now) = now else {
            return (ran > 0).then(|| format!("the baseline ran {}, and now no tests are reported", tests(ran)));
        };
        let all_named = !now.at_least && now.named_passes >= now.counts.passed;
        let (skipped, unseen): (Vec<_>, Vec<_>) =
            self.failed.difference(&now.passed).partition(|name| now.skipped.contains(*name));
        if !skipped.is_empty() {
            Some(format!("failed at the baseline and now skipped: {}", some_of(&skipped)))
        } else if !now.at_least && now.counts.passed < ran {
            Some(format!("the baseline ran {}, and now {} pass", tests(ran), now.counts.passed))
        } else if all_named && !unseen.is_empty() {
            Some(format!("failed at the baseline and now gone: {}", some_of(&unseen)))
        } else {
            None
        }
    }

    /// Notes a test by name, without counting it.
    pub(super) fn name(&mut self, verdict: Verdict, name: &str) {
        let names = match verdict {
            Verdict::Passed => &mut self.passed,
            Verdict::Failed => &mut self.failed,
            Verdict::Skipped => &mut self.skipped,
        };
        if names.len() < MAX_NAMES {
            names.insert(text::head(name.trim(), MAX_NAME_BYTES).into());
            self.named_passes += u64::from(verdict == Verdict::Passed);
        }
    }
}

fn tests(count: u64) -> String {
    format!("{count} test{}", if count == 1 { "" } else { "s" })
}

fn some_of(names: &[&String]) -> String {
    const SHOWN: usize = 5;
    let shown = names.iter().take(SHOWN).map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
