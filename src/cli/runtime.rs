//! The runtime on which every command runs.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

pub fn start() -> std::io::Result<Runtime> {
    Builder::new_multi_thread().enable_all().on_thread_park(give_back_memory).build()
}

/// The allocator returns memory to the system only while it is busy, so an idle server would stay at its last peak.
fn give_back_memory() {
    const EVERY: Duration = Duration::from_millis(500);
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));

    if LAST.get().elapsed() > EVERY {
        // SAFETY: any thread may call it at any time. It releases only what has been freed.
        unsafe { libmimalloc_sys::mi_collect(true) };
        LAST.set(Instant::now());
    }
}
