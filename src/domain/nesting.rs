//! Room for parsers that recurse as deeply as their input nests.

use std::{io, panic, thread};

/// Does `work` on a stack that holds whatever `bytes` of a template or of TOML can nest to.
///
/// MiniJinja recurses once for each link of `a ~ b ~ c`, and TOML's limits on brackets and on dotted keys
/// multiply. Neither can be measured before parsing, and an overflow would end the process. Only the pages
/// that are touched take memory.
pub fn with_room<T: Send>(bytes: usize, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let stack = (2 << 20) + bytes.min(MOST_BYTES) * STACK_PER_BYTE;
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(stack).spawn_scoped(scope, work)?;
        Ok(worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}

/// The longest template. TOML reaches its own limits in less.
pub const MOST_BYTES: usize = 64 << 10;
const STACK_PER_BYTE: usize = 4 << 10;
