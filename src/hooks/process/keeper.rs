//! The keeper: a helper process that starts hooks for a node and never lets them outlive it.
//!
//! Its stdin is a socket to the node, and its stdout is the node's liveness lock, which it holds until its hooks are
//! dead. It leads a session, so hooks have no controlling terminal, and on Linux it adopts their orphans.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::process::{Signal, WaitOptions};

use super::exchange::Exchange;
use super::family;
use super::share::Share;
use super::wire::{self, order, report};

/// How long processes have between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);
/// When to stop waiting for a process that cannot be killed: another user's, or one stuck in the kernel.
const GIVE_UP: Duration = Duration::from_secs(10);
/// How long a command's pipes may stay open after it exits, for a `tee` that is still writing.
const LINGER: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_millis(2);
const SCAN_EVERY: Duration = Duration::from_millis(50);
/// After a read shorter than this the pipes are left to fill for a tick, so that a line does not cost a wake-up.
const TRICKLE: usize = 4096;

pub fn serve(folder: PathBuf) -> io::Result<()> {
    let id = rustix::process::setsid()?;
    #[cfg(target_os = "linux")]
    {
        rustix::process::set_child_subreaper(Some(id))?;
        // Under a name of its own it is there to clean up after `pkill -9 loopgate`.
        // SAFETY: the name is a NUL-terminated string.
        unsafe { libc::prctl(libc::PR_SET_NAME, c"hook-keeper".as_ptr()) };
    }
    let mut keeper = Keeper {
        id: id.as_raw_pid(),
        node: io::stdin().as_fd().try_clone_to_owned()?.into(),
        signals: catch_signals()?,
        exchange: Exchange::at(folder),
        orders: BytesMut::new(),
        reports: Vec::new(),
        parts: Vec::new(),
        running: None,
        outputs: Vec::new(),
        stdin: None,
        sweep: None,
        orphaned: false,
        trickling: false,
        share: Share::default(),
        buffer: vec![0; 64 << 10],
    };
    while keeper.turn() {}
    keeper.exchange.remove();
    Ok(())
}

/// Returns a pipe that is readable once a signal has come. Caught signals, unlike ignored ones, are reset for hooks.
fn catch_signals() -> io::Result<PipeReader> {
    static PIPE: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn note(_: libc::c_int) {
        // SAFETY: `write` may be called in a signal handler, and the buffer holds the one byte.
        unsafe { libc::write(PIPE.load(Ordering::Relaxed), [0_u8].as_ptr().cast(), 1) };
    }
    let (reader, writer) = io::pipe()?;
    ioctl_fionbio(&writer, true)?;
    PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
    // A service manager signals every process of the service, and the node decides what then happens to hooks.
    for signal in
        [libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT, libc::SIGPIPE, libc::SIGXFSZ]
    {
        // SAFETY: the handler does only what a handler may.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
    Ok(reader)
}

struct Keeper {
    id: i32,
    node: UnixStream,
    signals: PipeReader,
    exchange: Exchange,
    orders: BytesMut,
    reports: Vec<u8>,
    /// The parts of the next command.
    parts: Vec<(u8, Bytes)>,
    running: Option<Running>,
    outputs: Vec<Output>,
    /// The command's stdin, and what is still to be written to it.
    stdin: Option<(PipeWriter, Bytes)>,
    sweep: Option<Sweep>,
    /// The node is gone.
    orphaned: bool,
    trickling: bool,
    share: Share,
    buffer: Vec<u8>,
}

struct Running {
    id: i32,
    interruptible: bool,
    /// Its wait status, and when that came.
    exited: Option<(i32, Instant)>,
}

struct Output {
    pipe: PipeReader,
    /// `None` once its command has ended. What that left running can go on writing, and is not heard.
    tag: Option<u8>,
}

struct Sweep {
    began: Instant,
    terminated: HashSet<i32>,
    next_scan: Instant,
}

impl Keeper {
    /// Waits for something to happen and deals with it. Returns whether to go on.
    fn turn(&mut self) -> bool {
        let (ordered, signalled, readable) = self.wait();
        let mut longest = 0;
        for index in readable.into_iter().rev() {
            match self.relay(index) {
                0 => drop(self.outputs.remove(index)),
                length => longest = longest.max(length),
            }
        }
        self.share.hear(longest);
        if signalled {
            _ = self.signals.read(&mut self.buffer);
            self.reap();
        }
        if ordered && !self.obey() {
            return false;
        }
        self.feed_stdin();
        self.report_exit();
        self.go_on_sweeping();
        self.trickling = (1..TRICKLE).contains(&longest) && !self.has_exited();
        if self.node.write_all(&self.reports).is_err() {
            self.lose_node();
        }
        self.reports.clear();
        !self.orphaned || self.sweep.is_some()
    }

    /// Whether there are orders, whether a signal came, and which outputs can be read.
    fn wait(&self) -> (bool, bool, Vec<usize>) {
        let count = if self.trickling { 0 } else { self.outputs.len() };
        let mut watched: Vec<_> =
            self.outputs[..count].iter().map(|output| PollFd::new(&output.pipe, PollFlags::IN)).collect();
        watched.push(PollFd::new(&self.signals, PollFlags::IN));
        watched.extend((!self.orphaned).then(|| PollFd::new(&self.node, PollFlags::IN)));
        watched.extend(self.stdin.iter().map(|(pipe, _)| PollFd::new(pipe, PollFlags::OUT)));
        let timed = self.trickling || self.sweep.is_some() || self.has_exited();
        let tick = Timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos().into() };
        // An interrupted poll reports nothing, and the signal pipe ends the next one.
        _ = poll(&mut watched, timed.then_some(&tick));
        let ready = |index: usize| !watched[index].revents().is_empty();
        (!self.orphaned && ready(count + 1), ready(count), (0..count).filter(|&index| ready(index)).collect())
    }

    fn has_exited(&self) -> bool {
        self.running.as_ref().is_some_and(|running| running.exited.is_some())
    }

    /// Passes on one read of an output. Returns its length, which is 0 at the end.
    fn relay(&mut self, index: usize) -> usize {
        let output = &mut self.outputs[index];
        let length = output.pipe.read(&mut self.buffer).unwrap_or(0);
        if let Some(tag) = output.tag.filter(|_| length > 0) {
            wire::put(&mut self.reports, tag, &[&self.buffer[..length]]);
        }
        length
    }

    fn feed_stdin(&mut self) {
        let Some((pipe, rest)) = &mut self.stdin else { return };
        match pipe.write(rest) {
            Ok(written) if written < rest.len() => rest.advance(written),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => self.stdin = None,
        }
    }

    /// Collects the dead. Returns whether any child lives.
    fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((id, status))) => {
                    if let Some(running) = self.running.as_mut().filter(|running| running.id == id.as_raw_pid()) {
                        running.exited = Some((status.as_raw(), Instant::now()));
                    }
                }
                Ok(None) => return true,
                Err(error) => return error != Errno::CHILD,
            }
        }
    }

    /// On Linux every orphan becomes a child, so one system call answers this.
    fn is_empty(&mut self) -> bool {
        !self.reap() && (cfg!(target_os = "linux") || family::is_empty(self.id))
    }

    /// Carries out the orders that have come. Returns whether to go on.
    fn obey(&mut self) -> bool {
        match self.node.read(&mut self.buffer) {
            Ok(0) | Err(_) => self.lose_node(),
            Ok(length) => self.orders.extend_from_slice(&self.buffer[..length]),
        }
        while let Some((tag, payload)) = wire::take(&mut self.orders) {
            match tag {
                order::START => {
                    if let Err(error) = self.start() {
                        let number = error.raw_os_error().unwrap_or(libc::EINVAL);
                        wire::put(&mut self.reports, report::NOT_STARTED, &[&number.to_be_bytes()]);
                    }
                }
                order::SWEEP => self.begin_sweep(),
                order::RELEASE => {
                    self.share.restore();
                    self.release();
                    return false;
                }
                _ => self.parts.push((tag, payload)),
            }
        }
        true
    }

    fn start(&mut self) -> io::Result<()> {
        let mut parts = std::mem::take(&mut self.parts).into_iter();
        let (_, program) = parts.next().ok_or(Errno::INVAL)?;
        let mut command = Command::new(OsStr::from_bytes(&program));
        command.env_clear().process_group(0).stdin(Stdio::null());
        let (mut stdin, mut merged, mut interruptible) = (None, false, false);
        for (tag, payload) in parts {
            match tag {
                order::ARG => _ = command.arg(OsStr::from_bytes(&payload)),
                order::DIR => _ = command.current_dir(OsStr::from_bytes(&payload)),
                order::ENV => {
                    let split = payload.iter().position(|&byte| byte == b'=').ok_or(Errno::INVAL)?;
                    command.env(OsStr::from_bytes(&payload[..split]), OsStr::from_bytes(&payload[split + 1..]));
                }
                order::STDIN => {
                    let (reader, writer) = io::pipe()?;
                    ioctl_fionbio(&writer, true)?;
                    command.stdin(reader);
                    stdin = Some((writer, payload));
                }
                order::REQUEST => self.exchange.prepare(&payload)?,
                order::MERGE => merged = true,
                order::INTERRUPTIBLE => interruptible = true,
                _ => return Err(Errno::INVAL.into()),
            }
        }
        let (pipe, stdout) = io::pipe()?;
        let mut outputs = vec![Output { pipe, tag: Some(report::STDOUT) }];
        if merged {
            command.stderr(stdout.try_clone()?);
        } else {
            let (pipe, stderr) = io::pipe()?;
            outputs.push(Output { pipe, tag: Some(report::STDERR) });
            command.stderr(stderr);
        }
        let id = command.stdout(stdout).spawn()?.id().cast_signed();
        self.running = Some(Running { id, exited: None, interruptible });
        self.outputs.extend(outputs);
        self.stdin = stdin;
        Ok(())
    }

    fn report_exit(&mut self) {
        let Some(Running { exited: Some((status, when)), .. }) = self.running else { return };
        let pipes_open = self.outputs.iter().any(|output| output.tag.is_some());
        // During a sweep its children are heard to the end.
        if pipes_open && (self.sweep.is_some() || when.elapsed() < LINGER) {
            return;
        }
        self.end_command(status);
    }

    fn end_command(&mut self, status: i32) {
        for index in 0..self.outputs.len() {
            let mut waiting = ioctl_fionread(&self.outputs[index].pipe).unwrap_or(0);
            while waiting > 0 {
                waiting = waiting.saturating_sub(self.relay(index).max(1) as u64);
            }
            self.outputs[index].tag = None;
        }
        (self.running, self.stdin) = (None, None);
        match self.exchange.take_reply() {
            Ok(None) => {}
            Ok(Some(reply)) => wire::put(&mut self.reports, report::REPLY, &[&reply]),
            Err(error) => wire::put(&mut self.reports, report::BAD_REPLY, &[error.to_string().as_bytes()]),
        }
        if self.is_empty() {
            self.outputs.clear();
            wire::put(&mut self.reports, report::EMPTY, &[]);
        }
        wire::put(&mut self.reports, report::EXITED, &[&status.to_be_bytes()]);
    }

    fn lose_node(&mut self) {
        if !std::mem::replace(&mut self.orphaned, true) {
            self.begin_sweep();
        }
    }

    fn begin_sweep(&mut self) {
        let now = Instant::now();
        let sweep = self.sweep.get_or_insert_with(|| Sweep { began: now, terminated: HashSet::new(), next_scan: now });
        // With the node gone, nobody would hear its last words.
        let speaker = self.running.as_ref().filter(|it| it.interruptible && it.exited.is_none() && !self.orphaned);
        if let Some(id) = speaker.and_then(|running| rustix::process::Pid::from_raw(running.id)) {
            _ = rustix::process::kill_process(id, Signal::INT);
            sweep.next_scan = sweep.began + GRACE / 2;
        }
    }

    fn go_on_sweeping(&mut self) {
        let Some(mut sweep) = self.sweep.take() else { return };
        let (empty, spent) = (self.is_empty(), sweep.began.elapsed());
        if empty || spent > GIVE_UP {
            if let Some(running) = &self.running {
                self.end_command(running.exited.map_or(libc::SIGKILL, |(status, _)| status));
            }
            if empty {
                self.outputs.clear();
                wire::put(&mut self.reports, report::EMPTY, &[]);
            }
            return wire::put(&mut self.reports, report::SWEPT, &[]);
        }
        if Instant::now() >= sweep.next_scan {
            if spent < GRACE {
                family::signal(self.id, Signal::TERM, &mut sweep.terminated);
            } else {
                family::signal(self.id, Signal::KILL, &mut HashSet::new());
            }
            sweep.next_scan = Instant::now() + SCAN_EVERY;
        }
        self.sweep = Some(sweep);
    }

    /// Gives each pipe that is still open a reader, so that what is left running does not die of SIGPIPE.
    fn release(&mut self) {
        for Output { pipe, .. } in self.outputs.drain(..) {
            _ = Command::new("cat").stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        }
    }
}
