//! Small file operations that must survive a crash.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// `None` where the file does not exist.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// Replaces the file whole or not at all, and returns once it is on disk.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let attempt = || -> io::Result<()> {
        let dir = path.parent().unwrap_or(path);
        fs::create_dir_all(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        File::open(dir)?.sync_all()
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, &serde_json::to_vec(value)?)
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let value = read(path)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
    value.with_context(|| format!("{} is damaged", path.display()))
}

/// Makes a folder that only its owner can enter. Workspaces hold untracked secrets, and a data folder that the user
/// made may be open to all.
pub fn make_private(folder: &Path) -> Result<()> {
    let made = fs::create_dir_all(folder).and_then(|()| fs::set_permissions(folder, PermissionsExt::from_mode(0o700)));
    made.with_context(|| format!("cannot make {}", folder.display()))
}

/// Opens a file that is only there to be locked, making it if need be.
pub fn lock_file(path: &Path) -> Result<File> {
    let open = |()| File::options().read(true).write(true).create(true).truncate(false).open(path);
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(open)
        .with_context(|| format!("cannot open {}", path.display()))
}

/// Removes a file, or a folder and all in it, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    if_present(removed).map(drop).with_context(|| format!("cannot remove {}", path.display()))
}

/// Runs `rewrite`, after which these files are as private as before. git knows only whether a file is executable.
pub fn keeping_modes<T>(files: impl Iterator<Item = PathBuf>, rewrite: impl FnOnce() -> Result<T>) -> Result<T> {
    let mode = |file: &Path| file.symlink_metadata().ok().filter(Metadata::is_file).map(|about| about.mode() & 0o7777);
    let before: Vec<_> = files.filter_map(|file| Some((mode(&file)?, file))).collect();
    let result = rewrite()?;
    for (old, file) in before {
        if let Some(new) = mode(&file) {
            let executable = if new & 0o100 == 0 { 0 } else { (old & 0o444) >> 2 };
            fs::set_permissions(file, PermissionsExt::from_mode(old & !0o111 | executable))?;
        }
    }
    Ok(result)
}
