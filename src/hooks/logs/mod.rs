//! What hooks print, kept per run and log name, and the folders in which they work without a workspace.

mod files;
mod writer;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use self::files::FileLogs;
pub use self::writer::Log;
use super::mask::whole_characters;
use crate::domain::input::check_name;

/// Where logs are kept. Names are safe as file names. What was never written reads as nothing.
pub trait LogStore: Send + Sync {
    fn append<'a>(&'a self, run: i64, name: &'a str, bytes: Vec<u8>) -> BoxFuture<'a, io::Result<()>>;
    /// At most `limit` bytes from `offset` on.
    fn read<'a>(&'a self, run: i64, name: &'a str, offset: u64, limit: usize) -> BoxFuture<'a, io::Result<Vec<u8>>>;
    /// Replaces any earlier one.
    fn put_prompt<'a>(&'a self, run: i64, name: &'a str, prompt: String) -> BoxFuture<'a, io::Result<()>>;
    fn prompt<'a>(&'a self, run: i64, name: &'a str) -> BoxFuture<'a, io::Result<Option<String>>>;
    fn delete_run(&self, run: i64) -> BoxFuture<'_, io::Result<()>>;
}

#[derive(Clone)]
pub struct Logs {
    store: Arc<dyn LogStore>,
    scratch: PathBuf,
}

impl Logs {
    pub(super) fn new(store: Arc<dyn LogStore>, data: &Path) -> Logs {
        Logs { store, scratch: data.join("scratch") }
    }

    /// At most `limit` bytes from `offset` on, never ending inside a character. Empty when there is no more yet.
    pub async fn read(&self, run: i64, name: &str, offset: u64, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = self.store.read(run, checked(name)?, offset, limit).await?;
        let whole = whole_characters(&bytes);
        if whole > 0 {
            bytes.truncate(whole);
        }
        Ok(bytes)
    }

    /// What the act behind this log was told, if it ran as a process.
    pub async fn prompt(&self, run: i64, name: &str) -> io::Result<Option<String>> {
        self.store.prompt(run, checked(name)?).await
    }

    /// Removes a run's logs, prompts and scratch folder.
    pub async fn delete_run(&self, run: i64) -> io::Result<()> {
        self.store.delete_run(run).await?;
        remove_folder(self.scratch(run)).await
    }

    /// A folder of the run's own, which may not exist yet. Hooks without a workspace work in its `work`.
    pub fn scratch(&self, run: i64) -> PathBuf {
        self.scratch.join(run.to_string())
    }

    pub(super) async fn keep_prompt(&self, run: i64, name: &str, prompt: String) -> io::Result<()> {
        self.store.put_prompt(run, checked(name)?, prompt).await
    }

    async fn append(&self, run: i64, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.store.append(run, checked(name)?, bytes).await
    }
}

fn checked(name: &str) -> io::Result<&str> {
    check_name("log", name).map(|()| name).map_err(|invalid| io::Error::new(io::ErrorKind::InvalidInput, invalid))
}

/// Makes a folder, and those above it, that only this user can enter.
pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

async fn remove_folder(folder: PathBuf) -> io::Result<()> {
    unless_missing(tokio::fs::remove_dir_all(folder).await).map(drop)
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
