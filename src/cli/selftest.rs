//! `loopgate selftest`: each guard, tried through this very program.

use std::path::Path;
use std::process::{ExitCode, Stdio};

use anyhow::{Context, ensure};
use futures_util::future::join_all;

use super::term::{self, BAD, DIM, GOOD, paint};
use super::{exit, table};
use crate::engine::RunView;

struct Trial {
    name: &'static str,
    flags: &'static [&'static str],
    code: i32,
    iterations: u64,
}

const TRIALS: [Trial; 5] = [
    Trial {
        name: "success",
        flags: &["--act=echo x >> work", "--verify=grep -c x work | grep -q 2"],
        code: 0,
        iterations: 2,
    },
    Trial {
        name: "max iterations",
        flags: &["--act=echo all tests pass", "--verify=false", "--max-iterations=3"],
        code: 2,
        iterations: 3,
    },
    Trial {
        name: "timeout",
        flags: &["--act=sleep 600", "--verify=false", "--timeout=1s", "--no-workdir", "--set=verify_first=false"],
        code: 3,
        iterations: 1,
    },
    Trial { name: "stall", flags: &["--act=true", "--verify=false", "--stalled=2"], code: 4, iterations: 2 },
    Trial {
        name: "escalation",
        flags: &["--act=echo x >> work", "--verify=false", "--escalate-after=2"],
        code: 5,
        iterations: 2,
    },
];

pub async fn run() -> anyhow::Result<ExitCode> {
    let folder =
        tempfile::Builder::new().prefix("loopgate-selftest-").tempdir().context("cannot make a temporary folder")?;
    let outcomes = join_all(TRIALS.iter().map(|trial| trial.run(folder.path()))).await;
    let passed = outcomes.iter().filter(|outcome| outcome.is_ok()).count();
    let rows = TRIALS.iter().zip(outcomes).map(|(trial, outcome)| match outcome {
        Ok(reason) => {
            row![paint(GOOD, format!("✓ {}", trial.name)), format!("exit {}", trial.code), paint(DIM, reason)]
        }
        Err(error) => row![paint(BAD, format!("✗ {}", trial.name)), "FAILED", format!("{error:#}")],
    });
    table::align(rows.collect(), None).into_iter().for_each(term::out);
    say!("{passed} of {} guards work.", TRIALS.len());
    Ok(if passed == TRIALS.len() { ExitCode::SUCCESS } else { exit::FAILED.into() })
}

impl Trial {
    /// Gives the reason with which the run came to rest. Of the user's environment it gets only `PATH`.
    async fn run(&self, root: &Path) -> anyhow::Result<String> {
        let home = root.join(self.code.to_string());
        let project = home.join("project");
        std::fs::create_dir_all(&project)?;
        std::fs::write(project.join("work"), "")?;
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command.args(["run", "--json"]).args(self.flags).current_dir(project).stdin(Stdio::null()).kill_on_drop(true);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let output = command.env("HOME", &home).env("LOOPGATE_DATA", home.join("data")).output().await?;
        let run: RunView = serde_json::from_slice(&output.stdout)
            .ok()
            .with_context(|| String::from_utf8_lossy(&output.stderr).trim().to_owned())?;
        let reason = run.pending.map(|decision| decision.reason).or(run.reason).unwrap_or_default();
        ensure!(
            output.status.code() == Some(self.code),
            "expected exit {}, but got {}: {reason}",
            self.code,
            output.status
        );
        ensure!(
            run.iterations == self.iterations,
            "expected {} iterations, but got {}: {reason}",
            self.iterations,
            run.iterations
        );
        Ok(reason)
    }
}
