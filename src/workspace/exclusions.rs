//! What checkpoints leave out besides what git ignores: caches, and loopgate's own outputs.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// As ignore patterns.
pub const CACHES: &str = "__pycache__/\n*.py[co]\n.pytest_cache/\n.mypy_cache/\n.ruff_cache/\n.hypothesis/\n.tox/\n.nox/\n\
    .venv\n*.egg-info/\n.coverage\n.coverage.*\nnode_modules\n.nyc_output/\n.eslintcache\n*.tsbuildinfo\n.next/\n.turbo/\n\
    .parcel-cache/\n.gradle/\n.terraform/\n.DS_Store\n";

/// A folder that holds one of these is a build folder or a virtual environment, whatever its name.
const CACHE_MARKS: [&str; 3] = ["CACHEDIR.TAG", ".rustc_info.json", "pyvenv.cfg"];

static OWN_OUTPUTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Tells every workspace of this process that loopgate itself writes this file, so that it is never a change.
pub fn mark_own_output(path: &Path) {
    OWN_OUTPUTS.lock().push(resolved(path));
}

/// The marked files, and those that this process's output is redirected to.
pub fn own_outputs() -> Vec<PathBuf> {
    let redirected = [rustix::stdio::stdout(), rustix::stdio::stderr()].into_iter().filter_map(path_behind);
    redirected.chain(OWN_OUTPUTS.lock().iter().cloned()).collect()
}

#[cfg(not(target_os = "macos"))]
fn path_behind(descriptor: BorrowedFd) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&descriptor))).ok()
}

#[cfg(target_os = "macos")]
fn path_behind(descriptor: BorrowedFd) -> Option<PathBuf> {
    rustix::fs::getpath(descriptor).ok().map(|path| super::git::path(path.as_bytes()))
}

/// The absolute path, with links resolved as far as it exists.
pub fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let real = path.ancestors().find_map(|known| {
        let mut real = known.canonicalize().ok()?;
        real.extend(path.strip_prefix(known).ok()?);
        Some(real)
    });
    real.unwrap_or(path)
}

pub fn is_marked_as_cache(folder: &Path) -> bool {
    CACHE_MARKS.iter().any(|mark| folder.join(mark).exists())
}

/// The marked cache folders below `scope` that hold any of these files.
pub fn cache_folders(root: &Path, scope: &Path, files: &[PathBuf]) -> Vec<PathBuf> {
    let folders: BTreeSet<_> = files.iter().flat_map(|file| file.ancestors().skip(1)).collect();
    let marked = |folder: &&Path| is_marked_as_cache(&root.join(folder));
    folders.into_iter().filter(|folder| !scope.starts_with(folder)).filter(marked).map(Path::to_owned).collect()
}

/// The line of an ignore file that matches just this path.
pub fn ignore_line(path: &Path) -> Vec<u8> {
    let mut line = vec![b'/'];
    for &byte in path.as_os_str().as_bytes() {
        match byte {
            b'\n' => line.push(b'?'),
            b'*' | b'?' | b'[' | b'\\' | b' ' => line.extend([b'\\', byte]),
            _ => line.push(byte),
        }
    }
    line.push(b'\n');
    line
}
