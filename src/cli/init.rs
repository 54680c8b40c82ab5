//! `loopgate init`: a first spec for the project in the current folder.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::Args;

use super::flags::agents;
use super::spec::DEFAULT_FILE;
use super::term::quoted;
use crate::hooks::environment::find_program;

#[derive(Args)]
pub struct Init {
    /// The file to write
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// The coding agent [default: the first that is installed]
    #[arg(long, value_name = "NAME", value_parser = agents())]
    agent: Option<String>,
}

/// How one kind of project is tested.
struct Toolchain {
    name: &'static str,
    verify: &'static str,
    /// What a fresh checkout needs first.
    setup: Option<&'static str>,
}

/// A file that gives a toolchain away, with its verify and setup. Lockfiles come before manifests.
type Clue = (&'static str, &'static str, Option<&'static str>);

const CARGO: &[Clue] =
    &[("Cargo.lock", "cargo test", Some("cargo fetch --locked")), ("Cargo.toml", "cargo test", None)];
const GO: &[Clue] = &[("go.sum", "go test -v ./...", Some("go mod download")), ("go.mod", "go test -v ./...", None)];
const NPM: &[Clue] = &[
    ("pnpm-lock.yaml", "pnpm test", Some("pnpm install --frozen-lockfile")),
    ("yarn.lock", "yarn test", Some("yarn install --frozen-lockfile")),
    ("bun.lock", "bun run test", Some("bun install --frozen-lockfile")),
    ("bun.lockb", "bun run test", Some("bun install --frozen-lockfile")),
    ("package-lock.json", "npm test", Some("npm ci")),
    ("npm-shrinkwrap.json", "npm test", Some("npm ci")),
    ("package.json", "npm test", Some("npm install --no-package-lock")),
];
const PYTEST: &[Clue] = &[
    ("uv.lock", "uv run --frozen pytest -q", Some("uv sync --frozen")),
    ("poetry.lock", "poetry run pytest -q", Some("poetry install")),
    ("pdm.lock", "pdm run pytest -q", Some("pdm sync")),
    ("Pipfile.lock", "pipenv run pytest -q", Some("pipenv sync --dev")),
];
const PLAIN_PYTEST: &str = "python3 -m pytest -q";

fn detect() -> Vec<Toolchain> {
    let by_clue = |name, clues: &[Clue]| {
        let &(_, verify, setup) = clues.iter().find(|(file, ..)| Path::new(file).exists())?;
        Some(Toolchain { name, verify, setup })
    };
    let plain_python = || {
        let signs = "pyproject.toml pytest.ini setup.py setup.cfg tox.ini conftest.py requirements.txt test_*.py *_test.py test*/test_*.py";
        let found = signs.split(' ').any(|sign| glob::glob(sign).is_ok_and(|mut paths| paths.next().is_some()));
        found.then_some(Toolchain { name: "pytest", verify: PLAIN_PYTEST, setup: None })
    };
    let found = [
        by_clue("cargo", CARGO),
        by_clue("pytest", PYTEST).or_else(plain_python),
        by_clue("npm", NPM),
        by_clue("go", GO),
    ];
    let mut found: Vec<_> = found.into_iter().flatten().collect();
    // Beside another language, a package.json with no tests is only there for tools.
    let package =
        fs::read_to_string("package.json").ok().and_then(|text| serde_json::from_str::<serde_json::Value>(&text).ok());
    let script = package.as_ref().and_then(|package| package["scripts"]["test"].as_str());
    if found.len() > 1 && script.is_none_or(|script| script.contains("no test specified")) {
        found.retain(|toolchain| toolchain.name != "npm");
    }
    found
}

fn spec_text(toolchains: &[Toolchain], agent: &str, in_repository: bool) -> String {
    let verify = match toolchains {
        [] => "\"make test\"  # no test runner was recognised: put your own check here".into(),
        [only] => format!("{:?}", only.verify),
        all => format!("{:?}", all.iter().map(|toolchain| toolchain.verify).collect::<Vec<_>>()),
    };
    let off = if in_repository { "" } else { "# " };
    let setup = match toolchains.iter().filter_map(|toolchain| toolchain.setup).collect::<Vec<_>>().join(" && ") {
        none if none.is_empty() => "# setup = \"make deps\"".into(),
        commands => format!("{off}setup = {commands:?}"),
    };
    format!(
        r#"# `loopgate run` repeats act and verify until verify passes or a limit is reached.

# What the agent is to achieve, or give --goal. With none, it is to make the check pass.
# goal = "Make the date parser accept ISO weeks"

# The check. Only its exit code can make a run succeed. A list runs in order.
verify = {verify}

# The work: claude, codex, gemini or opencode, or any command, which gets the prompt on stdin.
act = {{ agent = "{agent}" }}

# Work on a branch of the run's own, and leave this folder alone. It needs a git repository.
{off}worktree = true
# Prepares the fresh worktree, after `copy` has brought ignored files into it.
{setup}
# copy = [".env"]

# Runs once after the pass, and only when you approve.
# finish = "git push -u origin HEAD"

[stop]
max_iterations = 8
timeout = "2h"
# cost_budget = 5.0  # US dollars
"#
    )
}

impl Init {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let name = self.file.display();
        if self.file.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("json")) {
            return Err(super::exit::usage("init writes TOML, since JSON has no comments; name a .toml file"));
        }
        let path = std::env::var_os("PATH");
        let installed = agents().into_iter().find(|agent| find_program(agent, path.as_deref()).is_some());
        let agent = self.agent.as_deref().or(installed).unwrap_or(agents()[0]);
        let mut git = std::process::Command::new("git");
        let has_commit =
            git.args(["rev-parse", "--verify", "HEAD"]).output().is_ok_and(|output| output.status.success());
        let toolchains = detect();
        match File::create_new(&self.file)
            .and_then(|mut file| file.write_all(spec_text(&toolchains, agent, has_commit).as_bytes()))
        {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("{name} exists already; it was left as it is")
            }
            written => written.with_context(|| format!("cannot write {name}"))?,
        }
        match toolchains.iter().map(|toolchain| toolchain.name).collect::<Vec<_>>().join(" and ") {
            none if none.is_empty() => {
                say!("Wrote {name}. No test runner was recognised, so set `verify` in it first.")
            }
            found => say!("Wrote {name}, for {found}."),
        }
        let file = if self.file == Path::new(DEFAULT_FILE) {
            String::new()
        } else {
            format!(" {}", quoted(&name.to_string()))
        };
        say!("  loopgate check{file}\n  loopgate run{file} --goal \"…\"");
        Ok(ExitCode::SUCCESS)
    }
}
