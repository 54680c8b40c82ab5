//! Logs as files: `logs/RUN/NAME.log`. Prompts are lines of `FIRST.prompts`, as `["NAME","PROMPT"]`.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;
use serde_json::json;

use super::{LogStore, create_private, remove_folder, unless_missing};

pub struct FileLogs {
    root: PathBuf,
}

impl FileLogs {
    pub fn in_data_folder(data: &Path) -> FileLogs {
        FileLogs { root: data.join("logs") }
    }

    fn path(&self, run: i64, name: &str, suffix: &str) -> PathBuf {
        self.root.join(format!("{run}/{name}.{suffix}"))
    }

    /// Iterations share a file, since a new one can cost as much as a quick command.
    fn prompts_path(&self, run: i64, name: &str) -> PathBuf {
        const TOGETHER: u64 = 64;

        let first = name.parse::<u64>().map(|iteration| (iteration - iteration % TOGETHER).to_string());
        self.path(run, first.as_deref().unwrap_or(name), "prompts")
    }
}

fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> BoxFuture<'static, io::Result<T>> {
    Box::pin(async { tokio::task::spawn_blocking(work).await? })
}

/// Makes the run's folder on the first write.
fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let open = || OpenOptions::new().append(true).create(true).mode(0o600).open(path);
    let mut file = match unless_missing(open())? {
        Some(file) => file,
        None => path.parent().map_or(Ok(()), create_private).and_then(|()| open())?,
    };
    file.write_all(bytes)
}

impl LogStore for FileLogs {
    fn append<'a>(&'a self, run: i64, name: &'a str, bytes: Vec<u8>) -> BoxFuture<'a, io::Result<()>> {
        let path = self.path(run, name, "log");
        blocking(move || append(&path, &bytes))
    }

    fn read<'a>(&'a self, run: i64, name: &'a str, offset: u64, limit: usize) -> BoxFuture<'a, io::Result<Vec<u8>>> {
        let path = self.path(run, name, "log");
        blocking(move || {
            let mut bytes = Vec::new();
            if let Some(mut file) = unless_missing(File::open(path))?
                && offset < file.metadata()?.len()
            {
                file.seek(SeekFrom::Start(offset))?;
                file.take(limit as u64).read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        })
    }

    fn put_prompt<'a>(&'a self, run: i64, name: &'a str, prompt: String) -> BoxFuture<'a, io::Result<()>> {
        let (path, entry) = (self.prompts_path(run, name), json!([name, prompt]));
        // The line break comes first, to end a line that a crash left unfinished.
        blocking(move || append(&path, format!("\n{entry}").as_bytes()))
    }

    fn prompt<'a>(&'a self, run: i64, name: &'a str) -> BoxFuture<'a, io::Result<Option<String>>> {
        let (path, wanted) = (self.prompts_path(run, name), name.to_owned());
        blocking(move || {
            let Some(file) = unless_missing(File::open(path))? else { return Ok(None) };
            BufReader::new(file).split(b'\n').try_fold(None, |latest, line| {
                let entry = serde_json::from_slice::<(String, String)>(&line?).ok();
                Ok(entry.filter(|(name, _)| *name == wanted).map(|(_, prompt)| prompt).or(latest))
            })
        })
    }

    fn delete_run(&self, run: i64) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(remove_folder(self.root.join(run.to_string())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_last_whole_prompt_of_each_iteration_is_found() {
        let data = tempfile::tempdir().unwrap();
        let logs = FileLogs::in_data_folder(data.path());
        for (name, prompt) in [("1", "first"), ("2", "two\nlines"), ("64", "later"), ("reflect-1", "why")] {
            logs.put_prompt(7, name, prompt.into()).await.unwrap();
        }
        append(&logs.prompts_path(7, "2"), b"\n[\"2\",\"cut sh").unwrap();
        logs.put_prompt(7, "1", "again".into()).await.unwrap();

        for (name, prompt) in [("1", "again"), ("2", "two\nlines"), ("64", "later"), ("reflect-1", "why")] {
            assert_eq!(logs.prompt(7, name).await.unwrap().as_deref(), Some(prompt));
        }
        assert_eq!(logs.prompt(7, "3").await.unwrap(), None);
    }
}
