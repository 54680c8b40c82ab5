//! A pseudo-terminal.

use std::fs::File;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;

/// The person's end, and the end that a command is given.
pub fn open_terminal() -> (File, OwnedFd) {
    let (mut person, mut command) = (0, 0);
    // SAFETY: on success both descriptors are new, so nothing else owns them.
    unsafe {
        assert_eq!(libc::openpty(&raw mut person, &raw mut command, null_mut(), null_mut(), null_mut()), 0);
        (File::from_raw_fd(person), OwnedFd::from_raw_fd(command))
    }
}
