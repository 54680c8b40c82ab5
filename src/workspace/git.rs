//! Runs the git command line, and reads what it prints.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use crate::domain::text;

/// Variables that would point git at another repository, as when loopgate is started from a git hook.
pub const REPOSITORY_VARIABLES: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_PREFIX",
];

/// Variables that would change what a path matches, or how a diff is written.
const MANNER_VARIABLES: [&str; 5] =
    ["GIT_LITERAL_PATHSPECS", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS", "GIT_DIFF_OPTS"];

/// These outrank the user's own settings.
const SETTINGS: [&str; 10] = [
    "core.hooksPath=/dev/null",
    // Since git 2.54 a hook can be given in the settings too.
    "hook.reference-transaction.enabled=false",
    "hook.post-index-change.enabled=false",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    // git would overlook what an act changes.
    "core.ignoreStat=false",
    // A worktree has a submodule's files, but not its repository.
    "submodule.recurse=false",
    "i18n.commitEncoding=UTF-8",
    "i18n.logOutputEncoding=UTF-8",
];

/// git in one folder. It runs none of the repository's hooks and starts nothing in the background.
#[derive(Clone)]
pub struct Git {
    dir: PathBuf,
    env: Vec<(&'static str, OsString)>,
    settings: Vec<&'static str>,
    lock: Option<Arc<File>>,
}

impl Git {
    pub fn at(dir: &Path) -> Git {
        Git { dir: dir.into(), env: Vec::new(), settings: SETTINGS.into(), lock: None }
    }

    pub fn env(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Git {
        self.env.push((name, value.as_ref().into()));
        self
    }

    /// Each setting is `name=value`.
    pub fn config(mut self, settings: &[&'static str]) -> Git {
        self.settings.extend(settings);
        self
    }

    /// Gives each command this locked file as its stdin, so that the lock is held until git ends even if we are killed.
    pub fn holding(mut self, lock: Arc<File>) -> Git {
        self.lock = Some(lock);
        self
    }

    /// Makes a bare repository, in the formats that every git reads and that need no settings.
    pub fn init(&self) -> Result<()> {
        let git = self.clone().env("GIT_DEFAULT_REF_FORMAT", "files");
        git.run(&[&"init", &"--bare", &"--quiet", &"--template=", &"--object-format=sha1"]).map(drop)
    }

    pub fn run(&self, args: &[&dyn AsRef<OsStr>]) -> Result<Vec<u8>> {
        self.feed(args, &[])
    }

    pub fn feed(&self, args: &[&dyn AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let output = self.output(args, input)?;
        if !output.status.success() {
            bail!(self.failure(args, &output));
        }
        Ok(output.stdout)
    }

    /// What a command prints, without the last line end.
    pub fn line(&self, args: &[&dyn AsRef<OsStr>]) -> Result<String> {
        Ok(line(&self.run(args)?))
    }

    /// For a command whose exit code 1 means "no".
    pub fn ask(&self, args: &[&dyn AsRef<OsStr>], input: &[u8]) -> Result<Option<Vec<u8>>> {
        let output = self.output(args, input)?;
        match output.status.code() {
            Some(0) => Ok(Some(output.stdout)),
            Some(1) => Ok(None),
            _ => bail!(self.failure(args, &output)),
        }
    }

    /// The paths that a command prints with `-z`.
    pub fn paths(&self, args: &[&dyn AsRef<OsStr>]) -> Result<Vec<PathBuf>> {
        Ok(fields(&self.run(args)?).map(path).collect())
    }

    /// Applies `update-index` with these flags to the paths, if there are any.
    pub fn update_index<P: AsRef<Path>>(&self, flags: &[&str], paths: impl IntoIterator<Item = P>) -> Result<()> {
        let input = joined(paths);
        if !input.is_empty() {
            let mut args: Vec<&dyn AsRef<OsStr>> = vec![&"update-index"];
            args.extend(flags.iter().chain(&["-z", "--stdin"]).map(|flag| flag as &dyn AsRef<OsStr>));
            self.feed(&args, &input)?;
        }
        Ok(())
    }

    /// Those of the paths that the ignore rules match, whether or not they are tracked.
    pub fn ignored<P: AsRef<Path>>(&self, paths: impl IntoIterator<Item = P>) -> Result<Vec<PathBuf>> {
        // With `./` in front, no name can be taken for pathspec magic.
        let input = joined(paths.into_iter().map(|path| Path::new(".").join(path)));
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.ask(&[&"check-ignore", &"--no-index", &"-z", &"--stdin"], &input)?.unwrap_or_default();
        Ok(fields(&found).map(|name| path(name.strip_prefix(b"./").unwrap_or(name))).collect())
    }

    /// The first `max` bytes that a command prints. It is ended once they are read.
    pub fn head(&self, args: &[&dyn AsRef<OsStr>], max: usize) -> Result<Vec<u8>> {
        let mut child = self.spawn(args, &[])?;
        let mut bytes = Vec::new();
        child.stdout.take().context("git has no output")?.take(max as u64).read_to_end(&mut bytes)?;
        if bytes.len() == max {
            child.kill()?;
        }
        let output = child.wait_with_output()?;
        if bytes.len() < max && !output.status.success() {
            bail!(self.failure(args, &output));
        }
        Ok(bytes)
    }

    fn output(&self, args: &[&dyn AsRef<OsStr>], input: &[u8]) -> Result<Output> {
        Ok(self.spawn(args, input)?.wait_with_output()?)
    }

    fn spawn(&self, args: &[&dyn AsRef<OsStr>], input: &[u8]) -> Result<std::process::Child> {
        let mut command = Command::new("git");
        for name in REPOSITORY_VARIABLES.iter().chain(&MANNER_VARIABLES).chain(&crate::domain::spec::OWN_SECRETS) {
            command.env_remove(name);
        }
        command.env("LC_ALL", "C").env("GIT_OPTIONAL_LOCKS", "0").envs(self.env.iter().cloned());
        command.arg("-C").arg(&self.dir).args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        command.args(args.iter().map(|arg| arg.as_ref()));
        // In a group of its own, git is not cut off by the Ctrl-C that pauses a run.
        command.process_group(0).stdin(self.stdin(input)?).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.spawn().context("a workspace needs git, which could not be started; install it, or put it on PATH")
    }

    fn stdin(&self, input: &[u8]) -> Result<Stdio> {
        let mut file = match &self.lock {
            Some(lock) => lock.try_clone()?,
            None if input.is_empty() => return Ok(Stdio::null()),
            None => tempfile::tempfile()?,
        };
        file.set_len(0)?;
        file.rewind()?;
        file.write_all(input)?;
        file.rewind()?;
        Ok(file.into())
    }

    fn failure(&self, args: &[&dyn AsRef<OsStr>], output: &Output) -> String {
        let verb = args.iter().map(|arg| arg.as_ref().to_string_lossy()).find(|arg| !arg.starts_with('-'));
        let said = text::one_line(text::tail(&String::from_utf8_lossy(&output.stderr), 600), 600);
        format!("git {} failed in {} ({}): {said}", verb.unwrap_or_default(), self.dir.display(), output.status)
    }
}

pub fn line(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end_matches('\n').into()
}

/// The fields of `-z` output.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

pub fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Paths as `-z` input.
pub fn joined<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for path in paths {
        bytes.extend(path.as_ref().as_os_str().as_bytes());
        bytes.push(0);
    }
    bytes
}
