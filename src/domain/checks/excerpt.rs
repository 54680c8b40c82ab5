//! Picks the failing part of one stream, and keeps its end.

use std::collections::BTreeMap;

use super::pattern;
use crate::domain::text;

const MAX_TAIL: usize = 16 * 1024;
const MAX_PICKED_LINE: usize = 500;
const GAP: &str = "[…]\n";

/// Why a line was picked, best first. Each has room of its own, so that a chatty log cannot crowd out an assertion.
#[derive(Clone, Copy, Default)]
enum Rank {
    /// Names a failed test.
    Name,
    /// An assertion, a panic, a traceback or a compiler error.
    Cause,
    /// Merely speaks of an error.
    #[default]
    Mention,
}

impl Rank {
    fn room(self) -> usize {
        match self {
            Rank::Name => 3 * 1024,
            Rank::Cause => 12 * 1024,
            Rank::Mention => 2 * 1024,
        }
    }
}

/// A line, with the offsets in the stream at which it starts and ends.
struct Picked {
    start: usize,
    end: usize,
    text: String,
}

#[derive(Default)]
pub(super) struct Excerpt {
    len: usize,
    tail: String,
    picked: [Vec<Picked>; 3],
    used: [usize; 3],
    /// How many of the next lines belong to the last cause.
    following: usize,
}

impl Excerpt {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn read(&mut self, line: &str) {
        let start = self.len;
        self.len += line.len() + 1;
        self.tail.push_str(line);
        self.tail.push('\n');
        if self.tail.len() > 4 * MAX_TAIL {
            self.tail.drain(..self.tail.len() - text::tail(&self.tail, MAX_TAIL).len());
        }

        let follows = self.following > 0;
        self.following = self.following.saturating_sub(1);
        let rank = match classify(line) {
            Some((Rank::Mention, _)) | None if follows => Rank::Cause,
            Some((rank, following)) => {
                self.following = self.following.max(following);
                rank
            }
            None => return,
        };
        let (picked, used) = (&mut self.picked[rank as usize], &mut self.used[rank as usize]);
        if *used < rank.room() {
            let text = text::head(line, MAX_PICKED_LINE);
            if matches!(rank, Rank::Cause) || picked.iter().all(|earlier| earlier.text != text) {
                *used += text.len() + 1;
                picked.push(Picked { start, end: self.len, text: text.into() });
            }
        }
    }

    /// The whole stream if it fits in `room` bytes, else the picked lines in order and then the end.
    pub fn render(&self, room: usize) -> String {
        if self.len <= room {
            return self.tail.trim_end().into();
        }
        let mut chosen = BTreeMap::new();
        let mut left = room * 3 / 4;
        for line in self.picked.iter().flatten().filter(|line| line.end <= self.len - room / 8) {
            let cost = line.text.len() + 1 + GAP.len();
            if cost <= left {
                left -= cost;
                chosen.insert(line.start, line);
            }
        }
        // What precedes the first cause is tests that passed, and would only cost the reader tokens.
        let telling =
            self.picked[Rank::Cause as usize].first().map_or(room, |cause| self.len - cause.start + 1 + GAP.len());
        let tail = self.last_lines(telling.clamp(room / 4, room / 4 + left).saturating_sub(GAP.len()));
        let tail_start = self.len - tail.len();
        let (mut out, mut at) = (String::new(), 0);
        for line in chosen.values().filter(|line| line.start < tail_start) {
            out.extend([if line.start > at { GAP } else { "" }, &line.text, "\n"]);
            at = line.end;
        }
        out.extend([if tail_start > at { GAP } else { "" }, tail.trim_end()]);
        out
    }

    /// At most `room` bytes, from the start of a line unless that would lose much.
    fn last_lines(&self, room: usize) -> &str {
        let tail = text::tail(&self.tail, room);
        tail.split_once('\n').filter(|(cut, _)| cut.len() < room / 4).map_or(tail, |(_, whole)| whole)
    }
}

/// Whether a line tells of a failure, and how many lines after it go with it.
fn classify(line: &str) -> Option<(Rank, usize)> {
    // One pass over the line rules out nearly all output.
    let suspect = || {
        pattern!(r"(?i-u:error|fail|panic|assert|exception|traceback|fatal|not ok)|^(?:E |> |___|---- )|[●✕×✖]|\.go:")
    };
    if line.len() < 4 || !suspect().is_match(line) {
        return None;
    }
    if pattern!(r"^test .* \.\.\. (?:ok|ignored)|^ *(?:[✓✔√] |PASS|--- PASS|=== RUN|ok )| PASSED").is_match(line)
    {
        return None;
    }
    let name =
        pattern!(r"^(?:FAILED|ERROR) [^ ]+(?:::|\.py)|^FAIL\t|(?:\.\.\.|---) FAILED$|::.* FAILED|^ *[✕×✖] |^ *FAIL \[");
    let long = pattern!(
        r"^error(?:\[E[0-9]+\])?: |^Traceback \(most|^ *● |^ *FAIL  |^panic: |^ *not ok |^(?:FAIL|ERROR): [^ ]+ \("
    );
    let short = pattern!(
        r"panicked at |^---- .* ----$|:[0-9]+: (?:fatal )?error|error TS[0-9]+|^ *[A-Za-z.]*(?:Error|Exception)(?: \[[A-Z_]+\])?: "
    );
    let single = pattern!(r"^E  |^>  |^___+ .* ___+$|^[^ ]+\.py:[0-9]+: |^ *[^ ]+\.go:[0-9]+:|[Aa]ssertion.*fail");
    if name.is_match(line) {
        Some((Rank::Name, 0))
    } else if line.trim_start().starts_with("--- FAIL: ") {
        Some((Rank::Name, 6))
    } else if long.is_match(line) {
        Some((Rank::Cause, 20))
    } else if short.is_match(line) {
        Some((Rank::Cause, 6))
    } else if single.is_match(line) {
        Some((Rank::Cause, 0))
    } else {
        Some((Rank::Mention, 0))
    }
}

/// The line of a check's detail that says most: a failed test's name, else a cause, else the last line.
pub fn headline(detail: &str) -> &str {
    let ranked = detail.lines().filter_map(|line| Some((classify(line)?.0 as usize, line)));
    let best = ranked.filter(|(_, line)| !line.starts_with("Traceback")).min_by_key(|(rank, _)| *rank);
    best.map(|(_, line)| line).or_else(|| detail.trim_end().lines().next_back()).unwrap_or_default().trim()
}
