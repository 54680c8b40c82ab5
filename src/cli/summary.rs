//! How a run stands, and what to do next.

use super::flags::stop_flag;
use super::term::{ACCENT, DIM, Text, paint};
use super::{Global, question, table, wording};
use crate::domain::run::Status;
use crate::engine::RunView;

pub fn headline(run: &RunView) -> Text {
    let reason = match &run.pending {
        Some(decision) => format!(": it waits for an answer to {}", decision.key),
        None => run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default(),
    };
    let reason = reason.trim_end().replace('\n', "\n  ");
    Text::from(format!("run {} ", run.id))
        + wording::status(run.status)
        + reason
        + paint(DIM, format!("  [{}]", run.totals()))
}

/// Commands that are worth running now, each with what it does.
pub fn next_steps(global: &Global, run: &RunView) -> Vec<Text> {
    let id = &run.id;
    let mut steps = run.pending.as_ref().map(|decision| question::commands(global, decision)).unwrap_or_default();
    let mut suggest = |words: String, effect: &str| steps.push((global.command(&words), effect.into()));
    match (run.status, run.stop.as_deref()) {
        (Status::Paused, _) if run.pending.is_some() => {
            suggest(format!("resume {id}"), "answer it there, or go on once you have")
        }
        (Status::Paused | Status::Queued | Status::Waiting, _) | (Status::Stopped, Some("escalated")) => {
            suggest(format!("resume {id}"), "go on");
        }
        (Status::Stopped, Some(stop)) => match run.higher_limit(stop) {
            Some(limit) => suggest(format!("resume {id} {} {limit}", stop_flag(stop)), "go on with a higher limit"),
            None => suggest(format!("resume {id} --guidance TEXT"), "go on, with a hint"),
        },
        (Status::Failed, _) => suggest(format!("resume {id}"), "try again, once the cause is mended"),
        (Status::Running, _) => suggest(format!("logs {id} -f"), "watch it"),
        (Status::Succeeded | Status::Cancelled | Status::Stopped, _) => {}
    }
    let acted = run.last_step.as_ref().and_then(|step| step.files.as_ref()).is_some_and(|files| files.edits.is_some());
    let changed = run.optimize.as_ref().map_or(acted, |search| search.kept > 0);
    if run.optimize.is_some() {
        suggest(format!("scores {id} --csv"), "every sample, for a spreadsheet");
    }
    if changed {
        suggest(format!("diff {id}"), "see what changed");
        match &run.branch {
            Some(_) if run.status == Status::Succeeded || run.optimize.is_some() => {
                let queue = run.labels.get("queue").filter(|_| run.labels.contains_key("task"));
                suggest(
                    format!("merge {}", queue.map_or(id.clone(), |queue| format!("queues/{queue}"))),
                    "take the result",
                );
            }
            None if run.status.has_ended() => {
                suggest(format!("restore {id} start"), "put your files back as they were")
            }
            _ => {}
        }
    }
    let branch = run.branch.iter().filter(|_| changed).map(|branch| wording::field("branch", branch));
    branch.chain(commented(steps)).collect()
}

/// Commands with what they do as a comment, so that a whole line can be pasted.
pub fn commented(commands: impl IntoIterator<Item = (String, String)>) -> Vec<Text> {
    let row = |(command, effect)| row![paint(ACCENT, format!("  {command}")), paint(DIM, format!("# {effect}"))];
    table::align(commands.into_iter().map(row).collect(), None)
}
