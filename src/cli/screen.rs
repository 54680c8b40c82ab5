//! Where a run's progress is shown: lines, hooks' output between them, and on a terminal a live status below.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::term::{self, ACCENT, DIM, Text, paint, safe};
use crate::domain::text::tail;

/// Output without line ends is shown in pieces of about this size.
const LONGEST_LINE: usize = 16 << 10;

pub struct Screen {
    print: fn(Text),
    /// Hooks' output is set apart by a gutter, so that it cannot pass for ours.
    framed: bool,
    spinner: Option<ProgressBar>,
    unfinished: String,
}

impl Screen {
    /// Progress, on stderr.
    pub fn progress() -> Screen {
        Screen { print: term::err, framed: true, spinner: None, unfinished: String::new() }
    }

    /// A result, on stdout.
    pub fn result(framed: bool) -> Screen {
        Screen { print: term::out, framed, spinner: None, unfinished: String::new() }
    }

    pub fn line(&mut self, line: impl Into<Text>) {
        self.finish_output();
        self.show(line.into());
    }

    fn show(&self, lines: Text) {
        match &self.spinner {
            Some(spinner) => spinner.suspend(|| (self.print)(lines)),
            None => (self.print)(lines),
        }
    }

    /// Shows the whole lines of what a hook printed, and keeps the rest.
    pub fn output(&mut self, text: &str) {
        self.unfinished.push_str(text);
        if let Some(end) = self.unfinished.rfind('\n') {
            let rest = self.unfinished.split_off(end + 1);
            self.finish_output();
            self.unfinished = rest;
        }
        if self.unfinished.len() > LONGEST_LINE {
            self.finish_output();
        }
    }

    fn finish_output(&mut self) {
        let output = std::mem::take(&mut self.unfinished);
        let lines = output.lines().map(|line| self.frame(&readable(line)));
        if let Some(lines) = lines.reduce(|all, line| all + "\n" + line) {
            self.show(lines);
        }
    }

    fn frame(&self, line: &str) -> Text {
        let is_ours = |heading: &&str| {
            let starts = ["setup:", "gather:", "act:", "tool_call:", "verify:", "review:", "finish:", "exit code "];
            let of_layers = ["measure:", "reflect:", "evaluator:", "propose_rubric:"];
            *heading == "interrupted" || starts.iter().chain(&of_layers).any(|start| heading.starts_with(start))
        };
        match line.strip_prefix("--- ").filter(is_ours) {
            _ if !self.framed => line.into(),
            Some(heading) => paint(DIM, "  ├ ") + paint(ACCENT, heading),
            None => paint(DIM, "  │ ") + line,
        }
    }

    /// Sets the live status, if stderr is a terminal.
    pub fn status(&mut self, status: &str) {
        if !std::io::stderr().is_terminal() {
            return;
        }
        let pending = safe(readable(tail(&self.unfinished, 200)).trim()).replace('\t', " ");
        let spinner = self.spinner.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner:.cyan} {elapsed:>3.dim} {wide_msg}")
                .expect("the template is valid");
            let spinner = ProgressBar::new_spinner().with_style(style.tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "));
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner
        });
        spinner.set_message(format!("{}  {pending}", safe(status)));
    }

    /// Leaves the terminal to others.
    pub fn clear(&mut self) {
        self.finish_output();
        self.spinner.take().iter().for_each(ProgressBar::finish_and_clear);
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.clear();
    }
}

/// A line as a terminal would have left it: without colours, and as last redrawn.
fn readable(line: &str) -> String {
    let last = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
    anstream::adapter::strip_str(last).to_string()
}
