//! Logs as files: `logs/RUN/NAME.log` and `NAME.prompt`.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;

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
}

fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> BoxFuture<'static, io::Result<T>> {
    Box::pin(async { tokio::task::spawn_blocking(work).await? })
}

/// Makes the run's folder on the first write.
fn create(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let options = options.create(true).mode(0o600);
    if let Some(file) = unless_missing(options.open(path))? {
        return Ok(file);
    }
    path.parent().map_or(Ok(()), create_private)?;
    options.open(path)
}

impl LogStore for FileLogs {
    fn append<'a>(&'a self, run: i64, name: &'a str, bytes: Vec<u8>) -> BoxFuture<'a, io::Result<()>> {
        let path = self.path(run, name, "log");
        blocking(move || create(&path, OpenOptions::new().append(true))?.write_all(&bytes))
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
        let path = self.path(run, name, "prompt");
        blocking(move || create(&path, OpenOptions::new().write(true).truncate(true))?.write_all(prompt.as_bytes()))
    }

    fn prompt<'a>(&'a self, run: i64, name: &'a str) -> BoxFuture<'a, io::Result<Option<String>>> {
        let path = self.path(run, name, "prompt");
        blocking(move || {
            Ok(unless_missing(std::fs::read(path))?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
        })
    }

    fn delete_run(&self, run: i64) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(remove_folder(self.root.join(run.to_string())))
    }
}
