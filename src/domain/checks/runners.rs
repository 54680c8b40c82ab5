//! The test names and summaries that each runner prints.

use super::pattern;
use super::report::{TestCounts, TestReport, Verdict};

/// Reads one stream, which may hold the output of several runners.
#[derive(Default)]
pub(super) struct Runners {
    report: TestReport,
    summarised: bool,
    /// libtest's results, kept apart because nextest repeats them for the tests that fail.
    libtest: Option<TestReport>,
    nextest: bool,
    /// A runner is replaying what its failed tests printed, which may be another runner's output.
    replaying: bool,
    /// How many runs have begun inside that replay, and not yet ended.
    nested: u32,
    /// Failures in pytest's next summary that are not whole tests.
    pytest_extra: u64,
    /// From unittest's `Ran N tests`, until its verdict.
    unittest_ran: Option<u64>,
    /// The current Go package has named a test that passed or was skipped.
    go_verbose: bool,
    /// node's `tests N` has begun a summary.
    node_summary: bool,
    /// mocha's `N passing` has begun a summary.
    mocha_summary: bool,
}

impl Runners {
    pub fn read(&mut self, line: &str) {
        let relevant = || {
            pattern!(concat!(
                r"^(?:test |running |---|===|___|Ran |OK|NO TESTS|No test|no tests|ok  |\? |# |ℹ |\{)",
                r"|^ *(?:[0-9]+ [a-z]|Tests|Summary|SKIP|--- |[✓✔√✕×✖○↓●] )|PASS|FAIL|ERROR|SKIPPED| \.\.\. "
            ))
        };
        if line.len() < 2 || !relevant().is_match(line) || self.is_nested(line) {
            return;
        }
        let readers =
            [Self::libtest, Self::nextest, Self::unittest, Self::pytest, Self::go, Self::jest, Self::node_or_mocha];
        readers.iter().find_map(|read| read(self, line));
    }

    pub fn finish(mut self) -> Option<TestReport> {
        if let Some(libtest) = self.libtest.filter(|_| !self.nextest) {
            self.report.merge(libtest);
        }
        self.summarised.then_some(self.report)
    }

    fn summary(&mut self, counts: TestCounts) {
        self.report.counts += counts;
        self.summarised = true;
    }

    fn is_nested(&mut self, line: &str) -> bool {
        if self.replaying && pattern!(r"^running [0-9]+ tests?$|^=+ test session starts =+$").is_match(line) {
            self.nested += 1;
        } else if self.nested == 0 {
            return false;
        } else if line.starts_with("test result: ") || pytest_summary(line).is_some() {
            self.nested -= 1;
        }
        true
    }

    fn libtest(&mut self, line: &str) -> Option<()> {
        if let Some(summary) = line.strip_prefix("test result: ") {
            self.libtest.get_or_insert_default().counts += tally(summary);
            (self.summarised, self.replaying) = (true, false);
            return Some(());
        }
        let (name, verdict) = match line.strip_prefix("---- ").and_then(|rest| rest.strip_suffix(" stdout ----")) {
            Some(name) => {
                self.replaying = true;
                (name, None)
            }
            None => match line.strip_suffix(" --- FAILED") {
                Some(name) => (name, Some(Verdict::Failed)),
                None => line.strip_prefix("test ")?.split_once(" ... ").map(|(name, word)| (name, verdict(word)))?,
            },
        };
        // A doc test is named by its line, which moves with any edit above it.
        let name = name.split(" (line ").next()?.trim_end_matches(" - should panic");
        if let Some(verdict) = verdict {
            self.libtest.get_or_insert_default().name(verdict, name);
        }
        Some(())
    }

    fn nextest(&mut self, line: &str) -> Option<()> {
        let (word, rest) = line.trim_start().split_once(" [")?;
        let (_, rest) = rest.split_once("] ").filter(|(time, _)| time.ends_with(['s', ' ']))?;
        if word == "Summary" {
            self.summary(tally(rest.split_once(" run: ")?.1));
            self.nextest = true;
        } else {
            let name = rest.strip_prefix('(').and_then(|rest| rest.split_once(") ")).map_or(rest, |(_, name)| name);
            self.report.name(verdict(word.rsplit(' ').next().filter(|word| word.len() == 4)?)?, name);
        }
        (self.replaying, self.nested) = (false, 0);
        Some(())
    }

    fn unittest(&mut self, line: &str) -> Option<()> {
        if let Some(rest) = line.strip_prefix("Ran ").filter(|rest| rest.contains(" in ")) {
            self.unittest_ran = Some(rest.split_once(" test")?.0.parse().ok()?);
        } else if let Some(ran) = self.unittest_ran.take()
            && ["OK", "FAILED", "NO TESTS RAN"].iter().any(|word| line.starts_with(word))
        {
            let mut counts = TestCounts::default();
            let parts = line.split_once('(').map_or("", |(_, parts)| parts.trim_end_matches(')'));
            for (word, count) in parts.split(", ").filter_map(|part| part.split_once('=')) {
                let skipped = matches!(word, "skipped" | "expected failures");
                counts.add(if skipped { Verdict::Skipped } else { Verdict::Failed }, count.parse().ok()?);
            }
            // Each failed subtest is a failure, but only whole tests are in `ran`.
            let run = ran.saturating_sub(counts.skipped);
            counts.failed = counts.failed.min(run);
            self.summary(TestCounts { passed: run - counts.failed, ..counts });
        } else {
            let (test, word) = match line.split_once(": ") {
                Some((word @ ("FAIL" | "ERROR"), test)) => (test, word),
                _ => line.split_once(" ... ")?,
            };
            let test = pattern!(r"^test[^ ]* \([^ )]+\)").find(test)?.as_str();
            // A module that did not import is reported as a test, and is gone once it is repaired.
            if !test.contains("_FailedTest") {
                self.report.name(verdict(word)?, test);
            }
        }
        Some(())
    }

    fn pytest(&mut self, line: &str) -> Option<()> {
        if let Some(mut counts) = pytest_summary(line) {
            counts.failed = counts.failed.saturating_sub(std::mem::take(&mut self.pytest_extra));
            self.summary(counts);
            self.replaying = false;
        } else if line.starts_with("SUBFAIL") || line.contains("_ ERROR at teardown of ") {
            self.pytest_extra += 1;
        } else if line.starts_with("---") && line.contains("- Captured ") {
            self.replaying = true;
        } else if !line.contains("::") {
            return None;
        } else if let Some(found) = pattern!(r"^(?:\[gw[0-9]+\] \[.{4}\] )?([A-Z]+) ([^ ]+::.+)").captures(line) {
            let name = &found[2];
            // A parameter may hold the dash that otherwise begins the message.
            let bracket = name.find('[').filter(|at| !name[..*at].contains(' '));
            let end = bracket.map_or_else(|| name.find(" - "), |_| name.find("] - ").map(|at| at + 1));
            self.report.name(verdict(&found[1])?, &name[..end.unwrap_or(name.len())]);
        } else {
            let found = pattern!(r"^([^ ]+::.+?) (PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)(?: |$)").captures(line)?;
            self.report.name(verdict(&found[2])?, found[1].split(" <- ").next()?);
        }
        Some(())
    }

    fn go(&mut self, line: &str) -> Option<()> {
        if line.starts_with("{\"Time\":") {
            let event: serde_json::Value = serde_json::from_str(line).ok()?;
            return self.go(event["Output"].as_str()?.trim_end());
        }
        if let Some((word, rest)) = line.strip_prefix("--- ").and_then(|rest| rest.split_once(": ")) {
            // Only whole tests count. `-json` does not indent subtests.
            let (verdict, name) = (verdict(word)?, rest.split(" (").next().filter(|name| !name.contains('/'))?);
            self.report.name(verdict, name);
            self.report.counts.add(verdict, 1);
            self.go_verbose |= verdict != Verdict::Failed;
            return Some(());
        }
        let (word, package) = line.split_once('\t').filter(|(word, _)| matches!(*word, "ok  " | "FAIL" | "?   "))?;
        let listed = std::mem::take(&mut self.go_verbose);
        let uncounted = word == "ok  " && !listed && !package.contains("[no tests to run]");
        self.report.at_least |= uncounted;
        self.summary(TestCounts { passed: uncounted.into(), ..TestCounts::default() });
        Some(())
    }

    /// jest and vitest. They show a test's suites in some places only, so a test goes by the last part of its name.
    fn jest(&mut self, line: &str) -> Option<()> {
        let (mark, rest) = line.trim_start().split_once(' ')?;
        let verdict = match mark {
            "Tests:" | "Tests" if pattern!(r"[0-9] total$|[a-z] \([0-9]+\)$|^ +no tests$").is_match(rest) => {
                self.summary(tally(rest));
                return Some(());
            }
            "No" if rest.starts_with("tests found") || rest.starts_with("test files found") => {
                self.summary(TestCounts::default());
                return Some(());
            }
            "✓" | "√" => Verdict::Passed,
            "✕" | "×" => Verdict::Failed,
            "●" if rest.contains(" › ") => Verdict::Failed,

            "○" | "↓" => Verdict::Skipped,
            _ => return None,
        };
        // vitest marks whole files in the same way.
        if !pattern!(r" \([0-9]+(?: tests?(?: \|[^)]*)?)?\)(?: +[0-9]+ms)?$").is_match(rest) {
            let name = pattern!(r"^skipped |^.* [>›] | \([0-9.]+ m?s\)$| +[0-9]+ms$").replace_all(rest, "");
            self.report.name(verdict, &name);
        }
        Some(())
    }

    fn node_or_mocha(&mut self, line: &str) -> Option<()> {
        let mut counts = TestCounts::default();
        if let Some(rest) = line.strip_prefix("# ").or_else(|| line.strip_prefix("ℹ ")) {
            let (word, count) = rest.split_once(' ')?;
            let count = count.trim_start().parse().ok()?;
            self.node_summary |= word == "tests";
            counts.add(verdict(word).filter(|_| self.node_summary)?, count);
        } else if pattern!(r"^  [0-9]+ passing \([0-9]+m?s?\)$").is_match(line)
            || (self.mocha_summary && pattern!(r"^  [0-9]+ (?:failing|pending)$").is_match(line))
        {
            (counts, self.mocha_summary) = (tally(line), true);
        } else {
            return None;
        }
        self.summary(counts);
        Some(())
    }
}

fn pytest_summary(line: &str) -> Option<TestCounts> {
    let summary = pattern!(concat!(
        r"^(?:=+ )?(?:no tests ran|[0-9]+ (?:passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?)",
        r"(?:, [0-9]+ [a-z ]+)*) in [0-9.]+(?:s| seconds)(?: \([0-9:]+\))?(?: =+)?$"
    ));
    summary.is_match(line).then(|| tally(line))
}

/// Adds up phrases such as `2 passed` and `1 ignored`.
fn tally(summary: &str) -> TestCounts {
    let mut counts = TestCounts::default();
    let words: Vec<_> = summary.split([' ', ',', ';']).collect();
    for pair in words.windows(2) {
        if let (Ok(count), Some(verdict)) = (pair[0].parse(), verdict(pair[1])) {
            counts.add(verdict, count);
        }
    }
    counts
}

/// What the first word of `text` says of a test.
fn verdict(text: &str) -> Option<Verdict> {
    match text.split([' ', ',']).next()?.to_ascii_lowercase().as_str() {
        "ok" | "pass" | "passed" | "passing" | "xpass" | "xpassed" | "leak" | "measured" => Some(Verdict::Passed),
        "fail" | "failed" | "failing" | "error" | "errors" | "timed" => Some(Verdict::Failed),
        "skip" | "skipped" | "ignored" | "xfail" | "xfailed" | "todo" | "pending" | "expected" => {
            Some(Verdict::Skipped)
        }
        _ => None,
    }
}
