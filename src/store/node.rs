//! Which processes of this data folder are alive. One lives while its file is locked, so SQLite
//! needs no timed lease, which a laptop's sleep would lapse.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const FOLDER: &str = "nodes";

pub struct Node {
    /// The process id, and a random part.
    pub id: Arc<str>,
    pub lock: Arc<File>,
    folder: PathBuf,
}

/// Opens a file that only its owner can read, creating it if need be.
pub fn open_private(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

/// Processes that start together hold this one at a time.
pub async fn turn_to_open(data: &Path) -> io::Result<File> {
    let turn = open_private(&data.join("open.lock"))?;
    tokio::task::spawn_blocking(move || turn.lock().map(|()| turn)).await?
}

impl Node {
    /// The caller has its [`turn_to_open`], so no file is seen before it is locked.
    pub fn join(data: &Path) -> io::Result<Node> {
        let folder = data.join(FOLDER);
        fs::create_dir_all(&folder)?;
        for dead in files(&folder).filter(|file| !is_alive(file)) {
            _ = fs::remove_file(dead);
        }
        let id = format!("{}-{:08x}", std::process::id(), fastrand::u32(..));
        let lock = open_private(&folder.join(&id))?;
        lock.lock()?;
        Ok(Node { id: id.into(), lock: Arc::new(lock), folder })
    }

    pub fn sees_alive(&self, node: &str) -> bool {
        node == &*self.id || is_alive(&self.folder.join(node))
    }

    pub fn leave(&self) {
        _ = fs::remove_file(self.folder.join(&*self.id));
    }
}

/// When in doubt it says yes, because taking a living node's run could repeat its work.
fn is_alive(file: &Path) -> bool {
    match File::open(file) {
        Ok(file) => matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock | TryLockError::Error(_))),
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}

fn files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn living_processes(data: &Path) -> Vec<String> {
    let folder = data.join(FOLDER);
    files(&folder)
        .filter(|file| is_alive(file))
        .filter_map(|file| Some(file.file_name()?.to_str()?.split('-').next()?.into()))
        .collect()
}
