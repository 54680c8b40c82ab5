//! The command line: a client of the API, in this process or over HTTP.

#[macro_use]
pub mod term;
#[macro_use]
pub mod table;

pub mod ask;
mod attend;
mod audit;
mod check;
pub mod client;
mod decide;
mod demo;
pub mod document;
pub mod exit;
pub mod flags;
pub mod global;
mod init;
mod inspect;
mod keeping;
mod learning;
mod log_file;
mod merge;
mod narrate;
mod open;
mod plan;
mod question;
mod queue;
mod run;
mod runtime;
mod screen;
mod selftest;
mod serve;
mod signals;
pub mod spec;
mod steer;
mod summary;
mod token;
mod wording;
mod worker;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

pub use self::global::Global;

/// A durable control plane for agent loops: gather, act, verify, repeat.
#[derive(Parser)]
#[command(name = "loopgate", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a run repair a small broken project; it needs no key and no network
    Demo,
    /// Write a first spec for the project in this folder
    Init(init::Init),
    /// Check a spec, and show what it would do
    Check(Box<check::Check>),
    /// Start a run, and stay with it
    Run(Box<run::Run>),
    /// Go on with a paused, stopped or failed run, with higher limits if need be
    Resume(Box<run::Resume>),
    /// List runs, newest first
    Ls(inspect::Ls),
    /// Show a run, its steps and its decisions
    Show(inspect::Show),
    /// Print what a run's hooks and agents printed
    Logs(inspect::Logs),
    /// Show what a run has changed
    Diff(inspect::Diff),
    /// Bring the verified result of a run or a queue into your folder, keeping your own edits
    Merge(merge::Merge),
    /// Show an optimization's scores
    Scores(learning::Scores),
    /// Show the lessons in a named memory, or delete one
    Memory(learning::Memory),
    /// Put a run's files back as they were; this can be undone too
    Restore(steer::Restore),
    /// List what waits for a person
    Decisions(decide::Decisions),
    /// Answer a decision
    Decide(decide::Decide),
    /// Tell a run's next iterations something
    Guide(steer::Guide),
    /// Pause a run
    Pause(steer::Pause),
    /// End a run for good
    Cancel(steer::Cancel),
    /// Delete ended runs, with their logs and checkpoints
    Rm(steer::Rm),
    /// Work through a list of tasks, as for a night
    #[command(subcommand)]
    Queue(queue::Queue),
    /// Serve the REST API and the web page, and drive runs in the background
    Serve(serve::Serve),
    /// Copy the data folder, while it is in use or not
    Backup(keeping::Backup),
    /// Delete old runs, with their output, checkpoints and worktrees
    Prune(keeping::Prune),
    /// Print a link that signs a browser in to the web page
    Open(open::Open),
    /// Try the five guards in a temporary folder
    Selftest,
    /// Print the JSON Schema of a spec, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Answer the calls of a `worker` hook with a command
    Worker(worker::Worker),
    /// Print the admin token, or manage named ones
    Token(token::Tokens),
    /// Show who decided what, and what ran
    Audit(audit::Audit),
}

impl Command {
    async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        match self {
            Command::Demo => demo::run(global).await,
            Command::Init(command) => command.run(),
            Command::Check(command) => command.run(global),
            Command::Selftest => selftest::run().await,
            Command::Schema => check::print_schema(),
            Command::Completions { shell } => Ok(print_completions(shell)),
            Command::Run(command) => command.run(global).await,
            Command::Resume(command) => command.run(global).await,
            Command::Ls(command) => command.run(global).await,
            Command::Show(command) => command.run(global).await,
            Command::Logs(command) => command.run(global).await,
            Command::Diff(command) => command.run(global).await,
            Command::Merge(command) => command.run(global).await,
            Command::Scores(command) => command.run(global).await,
            Command::Memory(command) => command.run(global).await,
            Command::Restore(command) => command.run(global).await,
            Command::Decisions(command) => command.run(global).await,
            Command::Decide(command) => command.run(global).await,
            Command::Guide(command) => command.run(global).await,
            Command::Pause(command) => command.run(global).await,
            Command::Cancel(command) => command.run(global).await,
            Command::Rm(command) => command.run(global).await,
            Command::Open(command) => command.run(global).await,
            Command::Serve(command) => command.run(global).await,
            Command::Queue(command) => command.run(global).await,
            Command::Backup(command) => command.run(global).await,
            Command::Prune(command) => command.run(global).await,
            Command::Worker(command) => command.run(global).await,
            Command::Token(command) => command.run(global).await,
            Command::Audit(command) => command.run(global).await,
        }
    }
}

fn print_completions(shell: clap_complete::Shell) -> ExitCode {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "loopgate", &mut script);
    term::raw(&script);
    ExitCode::SUCCESS
}

pub fn main() -> ExitCode {
    let Cli { global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            _ = error.print();
            return if error.use_stderr() { exit::USAGE.into() } else { ExitCode::SUCCESS };
        }
    };
    let result = runtime::start().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(command.run(&global));
        runtime.block_on(global.close());
        runtime.shutdown_background();
        result
    });
    result.and_then(|code| term::check_stdout().map(|()| code)).unwrap_or_else(|error| exit::report(&error))
}
