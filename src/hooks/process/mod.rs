//! Runs the processes of a call, and sees that none outlives it.
//!
//! Open a [`Tree`], `run` one [`Launch`] after another in it, and `close` it.

mod exchange;
mod family;
mod keeper;
mod pool;
pub mod sandbox;
mod share;
mod tree;
mod wire;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

pub(super) use self::pool::Pool;
pub use self::tree::Tree;
use super::environment::{Environment, find_program};
use super::{Call, Hooks};
use crate::domain::call::Phase;

/// Makes this program a keeper. The number changes with the protocol.
pub(super) const KEEPER_ARGUMENT: &str = "__keeper1";
const KEEPER_FOLDER: &str = "KEEPER_FOLDER";

pub(super) fn run_keeper() -> ! {
    let served = std::env::var_os(KEEPER_FOLDER).is_some_and(|folder| keeper::serve(folder.into()).is_ok());
    std::process::exit(i32::from(!served))
}

/// A command to run.
pub struct Launch {
    /// A path, or a name to find on `env`'s `PATH`.
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// The whole environment, but for `LOOPGATE_REQUEST` and `LOOPGATE_REPLY`.
    pub env: Environment,
    pub dir: PathBuf,
    pub stdin: Vec<u8>,
    /// Reports stderr as stdout, which keeps the two in the order written.
    pub merge_streams: bool,
    /// If it must be ended, it first gets SIGINT and a moment to say its last words.
    pub interruptible: bool,
    /// More paths that a sandbox leaves writable, if they exist.
    pub writable: Vec<PathBuf>,
    /// Paths under `/tmp` or the data folder that a sandbox leaves readable, if they exist.
    pub readable: Vec<PathBuf>,
}

impl Launch {
    /// `program`, with the call's environment and folder.
    pub fn new(hooks: &Hooks, call: &Call, program: impl Into<PathBuf>) -> Launch {
        let dir = call.dir.or(call.site.dir.as_deref());
        let dir = dir.map_or_else(|| hooks.logs().scratch(call.site.run).join("work"), PathBuf::from);
        Launch {
            program: program.into(),
            args: Vec::new(),
            env: hooks.environments.of_call(call, &dir),
            dir,
            stdin: Vec::new(),
            merge_streams: false,
            interruptible: false,
            writable: Vec::new(),
            readable: Vec::new(),
        }
    }

    pub fn shell(hooks: &Hooks, call: &Call, command: &str) -> Launch {
        let mut launch = Launch { args: vec!["-c".into(), command.into()], ..Launch::new(hooks, call, "/bin/sh") };
        // Agents write for bash. In another shell, `git push &> log` means something else.
        if call.request.phase == Phase::ToolCall {
            launch.program =
                find_program("bash", launch.env.get(OsStr::new("PATH")).map(AsRef::as_ref)).unwrap_or(launch.program);
        }
        launch
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout = 0,
    Stderr = 1,
}

/// How a command ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    /// Killed by a signal that loopgate did not send.
    Signal(i32),
    /// Ended by a time limit, or because the reader of its output asked. Says why.
    Cut(String),
    Interrupted,
    /// It surely did not run. Says why.
    NotStarted(String),
    /// Its keeper was killed, so nobody saw how it ended.
    Lost,
}

pub struct Finished {
    pub exit: Exit,
    /// What it wrote to `LOOPGATE_REPLY`, not yet masked, or why that cannot be read.
    pub reply: Option<Result<bytes::Bytes, String>>,
}
