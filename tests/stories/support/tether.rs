//! Tells whether any process of a hook is still alive, without relying on process ids.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::Home;

/// A named pipe that hooks hold open. It reads as ended only when the last of them, children included, is dead.
pub struct Tether {
    path: PathBuf,
    pipe: File,
}

impl Tether {
    pub fn new(home: &Home) -> Tether {
        let path = home.path("tether");
        home.sh(&format!("mkfifo '{}'", path.display()));
        Tether { pipe: File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path).unwrap(), path }
    }

    /// `command`, with all that it starts tied to the pipe.
    pub fn tie(&self, command: &str) -> String {
        format!("exec 9> '{}'; {command}", self.path.display())
    }

    pub fn is_held(&self) -> bool {
        (&self.pipe).read(&mut [0]).is_err()
    }
}
