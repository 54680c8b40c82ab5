//! Turns a check's two output streams into lines, in bounded memory.

use std::borrow::Cow;

use super::excerpt::Excerpt;
use super::pattern;
use super::report::TestReport;
use super::runners::Runners;
use crate::domain::text;

const MAX_DETAIL: usize = 16 * 1024;
/// A longer line keeps this much of each of its ends.
const LINE_END: usize = MAX_DETAIL / 2;

/// What a check's output says.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Scan {
    /// The failing part of the output and its end.
    pub detail: String,
    /// `None` if there was no test summary.
    pub tests: Option<TestReport>,
    /// The test runner itself is not installed.
    pub runner_missing: bool,
}

/// Reads a check's output as it arrives. The streams are kept apart, so the result does not depend on timing.
#[derive(Default)]
pub struct Scanner {
    streams: [Stream; 2],
}

impl Scanner {
    /// `stream` is 0 for stdout and 1 for stderr.
    pub fn feed(&mut self, stream: usize, bytes: &[u8]) {
        self.streams[stream].feed(bytes);
    }

    pub fn finish(self) -> Scan {
        let [out, err] = self.streams.map(Stream::finish);
        // Each stream has half of the room, and whatever the other does not need.
        let room = MAX_DETAIL - 1;
        let out_text = out.excerpt.render(room - err.excerpt.len().min(room / 2));
        let err_text = err.excerpt.render(room - out_text.len());
        let detail = format!("{out_text}\n{err_text}").trim_matches('\n').to_owned();
        let tests = out.runners.finish().into_iter().chain(err.runners.finish()).reduce(|mut sum, report| {
            sum.merge(report);
            sum
        });
        // A test that ran may print anything, so it is no evidence.
        let runner_missing = tests.is_none() && says_runner_missing(&detail);
        Scan { detail, tests, runner_missing }
    }
}

#[derive(Default)]
struct Stream {
    unfinished: Vec<u8>,
    lines: Lines,
}

impl Stream {
    fn feed(&mut self, bytes: &[u8]) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            let line = &bytes[start..end];
            if self.unfinished.is_empty() && line.len() <= 2 * LINE_END {
                self.lines.read(line);
            } else {
                self.hold(line);
                self.lines.read(&self.unfinished);
                self.unfinished.clear();
            }
            start = end + 1;
        }
        self.hold(&bytes[start..]);
    }

    fn hold(&mut self, bytes: &[u8]) {
        self.unfinished.extend_from_slice(bytes);
        if self.unfinished.len() > 2 * LINE_END {
            let line = &self.unfinished;
            let [from, to] = [LINE_END, line.len() - LINE_END].map(|at| text::next_character(line, at));
            self.unfinished.drain(from..to.max(from));
        }
    }

    fn finish(mut self) -> Lines {
        if !self.unfinished.is_empty() {
            self.lines.read(&self.unfinished);
        }
        self.lines
    }
}

#[derive(Default)]
struct Lines {
    excerpt: Excerpt,
    runners: Runners,
}

impl Lines {
    fn read(&mut self, line: &[u8]) {
        let line = line.trim_ascii_end();
        // A progress bar redraws itself after a carriage return; only its last state is seen.
        let line = memchr::memrchr(b'\r', line).map_or(line, |at| &line[at + 1..]);
        let mut text = String::from_utf8_lossy(line);
        if memchr::memchr2(0x1b, 0, line).is_some() {
            text = Cow::Owned(anstream::adapter::strip_str(&text).to_string());
        }
        let text = text.trim_ascii_end();
        self.excerpt.read(text);
        self.runners.read(text);
    }
}

fn says_runner_missing(output: &str) -> bool {
    macro_rules! runner {
        () => {
            "(?:pytest|py\\.test|nose2?|tox|nox|coverage|mypy|ruff|flake8|jest|vitest|mocha|tsc|eslint|playwright\
             |cargo|go|node|npm|npx|pnpm|yarn|uv|python3?)"
        };
    }
    !output.is_empty()
        && pattern!(concat!(
            // `python -m` names the module without quotes; a failed import, which is the project's own, has them.
            "(?m)(?:: No module named ",
            runner!(),
            "$",
            "|: ",
            runner!(),
            ": (?:command not found|not found|No such file or directory)$",
            "|[Cc]ommand not found: ",
            runner!(),
            "$",
            "|Failed to spawn: `",
            runner!(),
            "`",
            "|^error: no such (?:sub)?command: `",
            "|npx canceled due to missing packages)"
        ))
        .is_match(output)
}
