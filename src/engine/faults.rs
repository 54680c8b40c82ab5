//! Named points at which the crash tests kill the process.

/// Kills the process, as `kill -9` would, when `LOOPGATE_CRASH_AT` is `before:KIND` or `after:KIND`
/// and a commit whose last event is of that kind is about to be made, or just has been.
#[cfg(feature = "crash-points")]
pub fn crash_point(when: &str, kind: &str) {
    static CRASH_AT: std::sync::LazyLock<Option<String>> =
        std::sync::LazyLock::new(|| std::env::var("LOOPGATE_CRASH_AT").ok());
    if CRASH_AT.as_deref().and_then(|point| point.split_once(':')) == Some((when, kind)) {
        _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}

#[cfg(not(feature = "crash-points"))]
pub fn crash_point(_when: &str, _kind: &str) {}
