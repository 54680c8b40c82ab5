//! Named points at which the crash tests kill the process.

use std::sync::LazyLock;

/// Kills a debug build, as `kill -9` would, when `LOOPGATE_CRASH_AT` is `before:KIND` or `after:KIND`
/// and a commit whose last event is of that kind is about to be made, or just has been.
pub fn crash_point(when: &str, kind: &str) {
    static CRASH_AT: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("LOOPGATE_CRASH_AT").ok());
    if cfg!(debug_assertions) && CRASH_AT.as_deref().and_then(|point| point.split_once(':')) == Some((when, kind)) {
        _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
