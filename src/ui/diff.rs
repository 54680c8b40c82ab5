//! A unified diff, by file, with the changed part of each changed line marked.

use axum::extract::State;
use axum::routing::get;

use super::frame::{Frame, Section, View};
use super::{Routes, Shared};
use crate::api::auth::Caller;
use crate::api::extract::Path;
use crate::api::runs::require_sight;
use crate::domain::text;

const MOST_LINES: usize = 3000;
const LONGEST_LINE: usize = 2000;
/// A longer file starts folded.
const OPEN_LINES: usize = 200;

pub fn routes() -> Routes {
    Routes::new().route("/ui/runs/{id}/diff", get(of_run)).route("/ui/runs/{id}/steps/{n}/diff", get(of_step))
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Added,
    Removed,
    Kept,
    Note,
}

struct Line {
    kind: Kind,
    sign: String,
    /// What comes before the marked part, that part, and the rest.
    parts: [String; 3],
}

impl Line {
    fn class(&self) -> &'static str {
        match self.kind {
            Kind::Added => "added",
            Kind::Removed => "removed",
            Kind::Kept => "kept",
            Kind::Note => "note",
        }
    }
}

#[derive(Default)]
struct File {
    name: String,
    lines: Vec<Line>,
    in_hunks: bool,
}

impl File {
    fn count(&self, kind: Kind) -> usize {
        self.lines.iter().filter(|line| line.kind == kind).count()
    }

    fn counts(&self) -> (usize, usize) {
        (self.count(Kind::Added), self.count(Kind::Removed))
    }

    fn starts_open(&self) -> bool {
        self.lines.len() <= OPEN_LINES
    }

    fn read(&mut self, line: &str) {
        self.in_hunks |= line.starts_with("@@");
        let kind = match line.bytes().next() {
            _ if !self.in_hunks && ["index ", "--- ", "+++ "].iter().any(|start| line.starts_with(start)) => return,
            Some(b'+') => Kind::Added,
            Some(b'-') => Kind::Removed,
            Some(b' ') => Kind::Kept,
            _ => Kind::Note,
        };
        let (sign, rest) = line.split_at(usize::from(kind != Kind::Note));
        let shown = text::visible(&text::clip(rest, LONGEST_LINE));
        self.lines.push(Line { kind, sign: sign.into(), parts: [shown, String::new(), String::new()] });
    }

    /// Pairs the lines of each block that replaces as many as it adds.
    fn mark_changes(&mut self) {
        for block in
            self.lines.chunk_by_mut(|a, b| a.kind == b.kind || (a.kind, b.kind) == (Kind::Removed, Kind::Added))
        {
            let removed = block.iter().take_while(|line| line.kind == Kind::Removed).count();
            let (old, new) = block.split_at_mut(removed);
            if old.len() == new.len() {
                old.iter_mut().zip(new).for_each(|(old, new)| mark(old, new));
            }
        }
    }
}

/// Marks the words that lie between the two lines' common start and common end.
fn mark(old: &mut Line, new: &mut Line) {
    fn words(line: &str) -> Vec<&str> {
        line.split_inclusive(|c: char| !c.is_alphanumeric()).collect()
    }

    let texts = [old.parts[0].clone(), new.parts[0].clone()];
    let (a, b) = (words(&texts[0]), words(&texts[1]));
    let start = a.iter().zip(&b).take_while(|(a, b)| a == b).count();
    let end = a[start..].iter().rev().zip(b[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    for (line, words) in [(old, a), (new, b)].into_iter().filter(|_| start + end > 0) {
        let rest = words.len() - end;
        line.parts = [&words[..start], &words[start..rest], &words[rest..]].map(|words| words.concat());
    }
}

view!(
    "diff.html",
    pub struct Diff {
        files: Vec<File>,
        /// Where all of it can be read, if it was cut.
        rest_at: Option<String>,
    }
);

impl Diff {
    /// It is cut only if there is a `source` for the rest.
    pub fn of(unified: &str, source: Option<String>) -> Diff {
        let (mut files, mut lines) = (Vec::<File>::new(), unified.lines());
        for line in lines.by_ref().take(if source.is_some() { MOST_LINES } else { usize::MAX }) {
            if let Some(names) = line.strip_prefix("diff --git ") {
                files.push(File { name: text::visible(file_name(names)), ..File::default() });
                continue;
            }
            if files.is_empty() {
                files.push(File::default());
            }
            files.last_mut().into_iter().for_each(|file| file.read(line));
        }
        files.iter_mut().for_each(File::mark_changes);
        Diff { files, rest_at: lines.next().and(source) }
    }
}

/// `a/NAME b/NAME` as `NAME`. A rename keeps both.
fn file_name(names: &str) -> &str {
    let halves = names.split_at_checked(names.len() / 2);
    let name = halves.and_then(|(a, b)| a.strip_prefix("a/").filter(|a| b.strip_prefix(" b/") == Some(a)));
    name.unwrap_or(names)
}

view!(
    "changes.html",
    struct Changes<'a> {
        id: &'a str,
        title: &'a str,
        diff: Diff,
    }
);

async fn of_run(State(engine): Shared, caller: Caller, Path(id): Path<String>) -> View {
    require_sight(&engine, &caller, &id).await?;
    let diff = Diff::of(&engine.run_diff(&id).await?, Some(format!("/runs/{id}/diff")));
    let title = "All changes";
    Frame::new(&engine, &caller, Section::Runs).await?.still().show(title, &Changes { id: &id, title, diff })
}

async fn of_step(State(engine): Shared, caller: Caller, Path((id, n)): Path<(String, u64)>) -> View {
    require_sight(&engine, &caller, &id).await?;
    let diff = Diff::of(&engine.step_diff(&id, n).await?, Some(format!("/runs/{id}/steps/{n}/diff")));
    let title = &format!("Changes of iteration {n}");
    Frame::new(&engine, &caller, Section::Runs).await?.still().show(title, &Changes { id: &id, title, diff })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_word_is_marked_and_lines_that_look_like_headers_stay() {
        let unified = "diff --git a/é b.sql b/é b.sql\nindex 1..2\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- an old note\n+-- an über note\n";
        let [file] = &Diff::of(unified, None).files[..] else { panic!("there is one file") };
        assert_eq!((file.name.as_str(), file.counts()), ("é b.sql", (1, 1)));
        assert_eq!(file.lines[1].parts, ["-- an ", "old ", "note"]);
        assert_eq!(file.lines[2].parts, ["-- an ", "über ", "note"]);
    }

    #[test]
    fn a_long_diff_is_cut_only_if_the_rest_can_be_read_elsewhere() {
        let unified = format!("diff --git a/x b/x\n@@ @@\n{}", "+line\n".repeat(MOST_LINES));
        assert_eq!(Diff::of(&unified, Some("/all".into())).rest_at.as_deref(), Some("/all"));
        assert_eq!(Diff::of(&unified, None).files[0].counts(), (MOST_LINES, 0));
    }
}
