//! The private folder in which a hook finds its request and may leave a reply.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::domain::input::MAX_BYTES;

pub struct Exchange {
    pub folder: PathBuf,
    pub request: PathBuf,
    pub reply: PathBuf,
}

impl Exchange {
    pub fn at(folder: PathBuf) -> Exchange {
        Exchange { request: folder.join("request.json"), reply: folder.join("reply.json"), folder }
    }

    /// Writes the request and clears any reply. The file is overwritten in place, which is much cheaper than a new one.
    pub fn prepare(&self, request: &[u8]) -> io::Result<()> {
        let write = || {
            let mut file = open(&self.request, OpenOptions::new().write(true).create(true))?;
            file.write_all(request)?;
            file.set_len(request.len() as u64)?;
            fs::remove_file(&self.reply).or_else(|e| if e.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(e) })
        };
        // The folder is missing at first, and a hook may have left it in any state.
        write().or_else(|_| {
            self.remove();
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            write()
        })
    }

    /// The reply, up to one byte past its limit.
    pub fn take_reply(&self) -> io::Result<Option<Vec<u8>>> {
        let file = match open(&self.reply, OpenOptions::new().read(true)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut reply = Vec::new();
        file.take(MAX_BYTES as u64 + 1).read_to_end(&mut reply)?;
        fs::remove_file(&self.reply)?;
        Ok(Some(reply))
    }

    pub fn remove(&self) {
        _ = fs::remove_dir_all(&self.folder);
    }
}

/// A link would lead out of a sandbox, and a named pipe would block.
fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}
