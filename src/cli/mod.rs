//! The command line: a client of the API, in this process or over HTTP.

#[macro_use]
pub mod term;
#[macro_use]
pub mod table;

pub mod client;
pub mod document;
pub mod exit;
pub mod flags;
pub mod global;
mod serve;
pub mod spec;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Serve the REST API and the web page, and drive runs in the background
    Serve(serve::Serve),
}

impl Command {
    async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        match self {
            Command::Serve(command) => command.run(global).await,
        }
    }
}

pub fn main() -> ExitCode {
    let Cli { global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            _ = error.print();
            return if error.use_stderr() { exit::USAGE.into() } else { ExitCode::SUCCESS };
        }
    };
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(command.run(&global));
        runtime.block_on(global.close());
        runtime.shutdown_background();
        result
    });
    result.and_then(|code| term::check_stdout().map(|()| code)).unwrap_or_else(|error| exit::report(&error))
}
