//! The node's side of its keepers: starting them, talking to them, and keeping the idle ones for the next call.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use super::exchange::Exchange;
use super::{KEEPER_ARGUMENT, family, wire};

const RETIRE_AFTER: Duration = Duration::from_secs(10);

pub struct Pool {
    /// Holds the keepers' exchange folders.
    folder: PathBuf,
    node_lock: Option<Arc<File>>,
    pub(super) slots: Semaphore,
    idle: Arc<Mutex<Vec<(Keeper, Instant)>>>,
    retiring: Once,
}

/// A connection to a keeper. Dropping it makes the keeper end its processes and exit.
pub struct Keeper {
    process: Child,
    socket: UnixStream,
    reports: BytesMut,
    pub exchange: Exchange,
}

impl Pool {
    pub fn new(folder: PathBuf, max_processes: usize, node_lock: Option<Arc<File>>) -> Pool {
        let slots = Semaphore::new(max_processes.clamp(1, Semaphore::MAX_PERMITS));
        Pool { folder, node_lock, slots, idle: Arc::default(), retiring: Once::new() }
    }

    pub(super) fn take(&self) -> io::Result<Keeper> {
        loop {
            let Some((mut keeper, _)) = self.idle.lock().pop() else { break };
            if matches!(keeper.process.try_wait(), Ok(None)) {
                return Ok(keeper);
            }
            keeper.exchange.remove();
        }
        self.start_keeper()
    }

    pub(super) fn put_back(&self, keeper: Keeper) {
        self.idle.lock().push((keeper, Instant::now()));
        self.retiring.call_once(|| {
            let idle = Arc::downgrade(&self.idle);
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(RETIRE_AFTER).await;
                    let Some(idle) = idle.upgrade() else { return };
                    idle.lock().retain(|(_, since)| since.elapsed() < RETIRE_AFTER);
                }
            });
        });
    }

    fn start_keeper(&self) -> io::Result<Keeper> {
        // This link leads to the running program even after an upgrade has replaced its file.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let exchange = Exchange::at(self.folder.join(uuid::Uuid::now_v7().simple().to_string()));
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let socket = UnixStream::from_std(ours)?;
        let lock = self.node_lock.as_deref().map(File::try_clone).transpose()?;
        // The folder is not an argument, so that `pkill -f loopgate` leaves the keeper to clean up.
        let process = Command::new(program)
            .arg0("hook-keeper")
            .arg(KEEPER_ARGUMENT)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"))
            .env(super::KEEPER_FOLDER, &exchange.folder)
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(lock.map_or_else(Stdio::null, Stdio::from))
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Keeper { process, socket, reports: BytesMut::new(), exchange })
    }
}

impl Keeper {
    /// A keeper that cannot be written to is gone, which the next `receive` shows.
    pub async fn send(&mut self, orders: &[u8]) {
        _ = self.socket.write_all(orders).await;
    }

    pub async fn order(&mut self, tag: u8) {
        let mut frame = Vec::new();
        wire::put(&mut frame, tag, &[]);
        self.send(&frame).await;
    }

    /// The next report, or `None` if the keeper is gone. Safe to cancel.
    pub async fn receive(&mut self) -> Option<(u8, Bytes)> {
        loop {
            if let Some(frame) = wire::take(&mut self.reports) {
                return Some(frame);
            }
            self.reports.reserve(32 << 10);
            self.socket.read_buf(&mut self.reports).await.ok().filter(|&length| length > 0)?;
        }
    }

    /// Does the work of a keeper that was itself killed. Its id stays taken until it is waited for.
    pub async fn bury(self) {
        let Some(id) = self.process.id() else { return };
        _ = tokio::task::spawn_blocking(move || {
            for _ in 0..100 {
                if !family::signal(id.cast_signed(), Signal::KILL, &mut HashSet::new()) {
                    break;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            let Keeper { process, exchange, .. } = self;
            exchange.remove();
            drop(process);
        })
        .await;
    }
}
