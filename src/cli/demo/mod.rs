//! `loopgate demo`: a real run on a small broken project, with a script in the agent's place.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};

use super::attend::Manner;
use super::flags::SpecFlags;
use super::spec::{self, DEFAULT_FILE};
use super::term::{self, ACCENT, BOLD, paint};
use super::{Global, run};
use crate::domain::run::Status;

const FILES: [(&str, &str); 4] = [
    ("slug.sh", include_str!("slug.sh")),
    ("test.sh", include_str!("test.sh")),
    ("agent.sh", include_str!("agent.sh")),
    (DEFAULT_FILE, include_str!("loopgate.toml")),
];

/// The settings keep the user's own hooks and signing away from these repositories.
const SET_UP: &str = "
    git init -q --bare ../origin.git
    git --git-dir ../origin.git symbolic-ref HEAD refs/heads/main
    git --git-dir ../origin.git config core.hooksPath /dev/null
    git init -q
    git symbolic-ref HEAD refs/heads/main
    git config core.hooksPath /dev/null
    git config core.autocrlf false
    git config commit.gpgSign false
    git config push.gpgSign false
    git config user.name loopgate
    git config user.email demo@loopgate.invalid
    git add -f .
    git commit -qm 'Add a slug maker that fails its tests'
    git remote add origin \"${PWD%/*}/origin.git\"
    git push -q origin main
";

pub async fn run(global: &Global) -> anyhow::Result<ExitCode> {
    let project = make_project()?;
    let mut loaded = spec::load(Some(&project.join(DEFAULT_FILE)), &SpecFlags::default())?;
    if std::io::stderr().is_terminal() {
        loaded.spec.env.insert("DEMO_PACE".into(), "0.7".into());
    }
    term::err(paint(BOLD, "A small project fails its three tests, and a boastful script stands in for the agent."));
    tell!(
        "Only the tests' exit code counts, and nothing is pushed until you say so. All of it stays on this machine.\n"
    );

    let (run, code) = run::start(global, loaded, &Manner::default()).await?;
    let at_the_gate = run.pending.is_some() && run.last_step.is_some_and(|step| step.goal_met);
    if !at_the_gate && run.status != Status::Succeeded {
        return Ok(code);
    }
    if at_the_gate {
        tell!("\nThe push waits for you, with no process running. It will still be there after a restart.");
        tell!("`{}` shows it on the web page.", global.command("open"));
    }
    tell!("\nOn a project of your own:");
    term::err(paint(ACCENT, "  loopgate run --agent claude --goal \"…\" --verify \"cargo test\""));
    Ok(ExitCode::SUCCESS)
}

/// The folder is kept, since the run outlives this command.
fn make_project() -> anyhow::Result<PathBuf> {
    let folder =
        tempfile::Builder::new().prefix("loopgate-demo-").tempdir().context("cannot make a temporary folder")?;
    let project = folder.path().canonicalize()?.join("slug");
    std::fs::create_dir(&project)?;
    for (name, content) in FILES {
        std::fs::write(project.join(name), content)?;
    }
    set_up_git(&project)?;
    _ = folder.keep();
    Ok(project)
}

fn set_up_git(project: &Path) -> anyhow::Result<()> {
    let mut shell = Command::new("sh");
    shell.args(["-ec", SET_UP]).current_dir(project).env_clear();
    let output =
        shell.envs(std::env::var_os("PATH").map(|path| ("PATH", path))).output().context("the demo needs sh")?;
    ensure!(output.status.success(), "the demo needs git: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
