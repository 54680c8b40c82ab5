//! The command line: a client of the API, in this process or over HTTP.

mod serve;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, Parser, Subcommand};

/// A durable control plane for agent loops: gather, act, verify, repeat.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct Global {
    /// The data folder [default: loopgate, in your data folder]
    #[arg(long, global = true, env = "LOOPGATE_DATA", value_name = "FOLDER")]
    data: Option<PathBuf>,
}

impl Global {
    fn data(&self) -> anyhow::Result<PathBuf> {
        let default = || dirs::data_dir().map(|folder| folder.join("loopgate"));
        self.data.clone().or_else(default).context("there is no home folder to keep data in; give --data")
    }
}

#[derive(Subcommand)]
enum Command {
    /// Serve the REST API and the web page, and drive runs in the background
    Serve(serve::Serve),
}

pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| match command {
        Command::Serve(serve) => runtime.block_on(serve.run(&global)),
    });
    result.unwrap_or_else(|error| {
        eprintln!("loopgate: {error:#}");
        ExitCode::FAILURE
    })
}
