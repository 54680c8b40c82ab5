//! The lessons page: a Markdown file with a line for each failed iteration.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::domain::checks::headline;
use crate::domain::spec::{Hook, Spec};
use crate::domain::step::Step;
use crate::domain::text;

/// Adds the step's line, unless it passed or the page has it. Several runs may share a page.
pub fn append_lesson(page: &Path, run_id: &str, spec: &Spec, step: &Step) -> Result<()> {
    if step.goal_met {
        return Ok(());
    }
    let line = format!("- {} iteration {}: {}", code(run_id), step.iteration, outcome(step));
    let append = || -> io::Result<()> {
        fs::create_dir_all(page.parent().unwrap_or(page))?;
        let mut file = File::options().read(true).append(true).create(true).open(page)?;
        file.lock()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // An editor or git may have changed its line ends.
        let end = if memchr::memmem::find(&bytes, b"\r\n").is_some() { "\r\n" } else { "\n" };
        let lead = match bytes.last() {
            _ if bytes.split(|byte| b"\r\n".contains(byte)).any(|had| had == line.as_bytes()) => return Ok(()),
            None => opening(run_id, spec),
            Some(b'\n') => String::new(),
            Some(_) => end.into(),
        };
        file.write_all((lead + &line + end).as_bytes())
    };
    append().with_context(|| format!("cannot write the lessons page {}", page.display()))
}

fn opening(run_id: &str, spec: &Spec) -> String {
    let title = spec.goal.as_deref().map_or("Lessons".into(), |goal| format!("Lessons: {}", text::one_line(goal, 100)));
    let mut origin = format!("Begun by the loopgate run {}.\n", code(run_id));
    let goal = spec.goal.iter().map(|goal| ("Goal", goal.as_str()));
    for (label, text) in goal.chain(spec.verify.iter().filter_map(Hook::command).map(|command| ("Check", command))) {
        origin += &format!("\n{label}: {}\n", code(text));
    }
    // A JSON string is also a YAML one.
    let (title, run) = (Value::from(title), Value::from(run_id));
    format!("---\ntitle: {title}\ntype: lessons\nrun: {run}\n---\n\n## Origin\n\n{origin}\n## Lessons\n\n")
}

fn outcome(step: &Step) -> String {
    let what = match step {
        Step { vetoed: true, .. } => "the pass did not count",
        Step { act_skipped: true, unbacked: true, .. } => "the action did not run",
        Step { failed: true, .. } => "the act failed",
        _ => "verify failed",
    };
    match step.detail.as_deref().map(headline).filter(|line| !line.is_empty()) {
        Some(line) => format!("{what}: {}", code(line)),
        None => what.into(),
    }
}

/// Untrusted text as one code span, in which nothing is markup.
fn code(text: &str) -> String {
    format!("`{}`", text::one_line(text, 300).replace('`', "'").replace(char::is_control, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_was_saved_with_crlf_stays_so_and_gains_no_repeat() {
        let page = tempfile::NamedTempFile::new().unwrap();
        let spec = serde_json::from_str(r#"{"verify": "true"}"#).unwrap();
        let saved = "# Ours\r\n- `r` iteration 0: verify failed";
        fs::write(&page, saved).unwrap();
        for iteration in [0, 1, 1] {
            append_lesson(page.path(), "r", &spec, &Step { iteration, ..Step::default() }).unwrap();
        }
        assert_eq!(fs::read_to_string(&page).unwrap(), format!("{saved}\r\n- `r` iteration 1: verify failed\r\n"));
    }
}
