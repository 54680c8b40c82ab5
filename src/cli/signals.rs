//! The signals that ask a command to stop.

use std::io;

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals(Vec<(SignalKind, Signal)>);

impl Signals {
    /// From here on, SIGINT, SIGTERM and SIGHUP no longer end the process by themselves.
    pub fn catch() -> io::Result<Signals> {
        let hangup = (!is_ignored(libc::SIGHUP)).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        kinds.map(|kind| Ok((kind, signal(kind)?))).collect::<io::Result<_>>().map(Signals)
    }

    pub async fn next(&mut self) -> SignalKind {
        let arrivals = self.0.iter_mut().map(|(kind, signal)| Box::pin(async { signal.recv().await.map(|()| *kind) }));
        select_all(arrivals).await.0.unwrap_or(SignalKind::terminate())
    }

    /// Lets one more signal end the process at once. The journal needs no goodbye, and hooks die with their keepers.
    pub fn exit_on_next(mut self) {
        tokio::spawn(async move {
            // A closing terminal and its shell each send a SIGHUP, and neither is in a hurry.
            while self.next().await == SignalKind::hangup() {}
            std::process::exit(super::exit::INTERRUPTED.into());
        });
    }
}

/// `nohup` works by ignoring SIGHUP, which catching it would undo.
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
