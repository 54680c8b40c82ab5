//! Writes one call's part of a log: a heading for each command, then its output, within a limit.

use std::io;
use std::time::Duration;

use tokio::time::Instant;

use super::Logs;
use crate::domain::call::Phase;
use crate::domain::text;
use crate::hooks::excerpt::Tail;
use crate::hooks::mask::whole_characters;
use crate::hooks::process::Exit;

/// The tail waits in memory until the call ends. With the head and a note between them, it stays within 64 MiB.
const TAIL: usize = 2 << 20;
const HEAD: usize = (64 << 20) - TAIL - 1024;
/// Output is stored once there is this much of it, or it has waited this long.
const BATCH: usize = 256 << 10;
const BATCH_WAIT: Duration = Duration::from_millis(40);

pub struct Log<'a> {
    logs: &'a Logs,
    run: i64,
    name: &'a str,
    /// Written before the command's first output, so that a silent command costs nothing.
    heading: Option<String>,
    unwritten: Vec<u8>,
    due_at: Option<Instant>,
    /// What is left of the head.
    room: usize,
    tail: Tail,
    line_open: bool,
    failure: Option<io::Error>,
}

impl<'a> Log<'a> {
    pub(in crate::hooks) fn new(logs: &'a Logs, run: i64, name: &'a str) -> Self {
        let tail = Tail::new(TAIL);
        Log {
            logs,
            run,
            name,
            heading: None,
            unwritten: Vec::new(),
            due_at: None,
            room: HEAD,
            tail,
            line_open: false,
            failure: None,
        }
    }

    /// Adds whole characters.
    pub fn write(&mut self, bytes: &[u8]) {
        let Some(&last) = bytes.last() else { return };
        if let Some(heading) = self.heading.take() {
            self.write(heading.as_bytes());
        }
        self.due_at.get_or_insert_with(|| Instant::now() + BATCH_WAIT);
        self.line_open = last != b'\n';
        let fitting = if bytes.len() <= self.room { bytes.len() } else { whole_characters(&bytes[..self.room]) };
        self.room = self.room.saturating_sub(bytes.len());
        self.unwritten.extend_from_slice(&bytes[..fitting]);
        self.tail.push(&bytes[fitting..]);
    }

    pub(in crate::hooks) fn begin(&mut self, phase: Phase, hook: &str) {
        self.heading = Some(format!("--- {}: {}\n", phase.as_str(), text::one_line(hook, 200)));
    }

    /// Says how the command ended, unless it exited quietly or well.
    pub(in crate::hooks) async fn end(&mut self, exit: &Exit) {
        if self.line_open {
            self.write(b"\n");
        }
        let ending = match exit {
            Exit::Code(code) => (*code != 0 && self.heading.is_none()).then(|| format!("exit code {code}")),
            Exit::Signal(signal) => Some(format!("killed by signal {signal}")),
            Exit::Cut(why) | Exit::NotStarted(why) => Some(why.clone()),
            Exit::Interrupted | Exit::Lost => Some("interrupted".into()),
        };
        if let Some(ending) = ending {
            self.write(format!("--- {ending}\n").as_bytes());
        }
        self.flush().await;
    }

    /// When what has been written is to be stored, if anything has.
    pub(in crate::hooks) fn due_at(&self) -> Option<Instant> {
        self.due_at
    }

    pub(in crate::hooks) async fn flush_if_due(&mut self) {
        if self.unwritten.len() >= BATCH || self.due_at.is_some_and(|due| due <= Instant::now()) {
            self.flush().await;
        }
    }

    async fn flush(&mut self) {
        self.due_at = None;
        if !self.unwritten.is_empty() {
            let stored = self.logs.append(self.run, self.name, std::mem::take(&mut self.unwritten)).await;
            self.note_failure(stored.err());
        }
    }

    pub(in crate::hooks) fn note_failure(&mut self, failure: Option<io::Error>) {
        self.failure = self.failure.take().or(failure);
    }

    /// Stores the tail. Returns a warning if any output could not be kept, which does not fail the call.
    pub(in crate::hooks) async fn close(&mut self) -> Option<String> {
        let (left_out, tail) = self.tail.kept();
        if left_out > 0 {
            self.unwritten.extend(format!("\n--- {left_out} bytes left out: a call keeps 64 MiB of output\n").bytes());
        }
        self.unwritten.extend_from_slice(tail);
        self.flush().await;
        self.failure.take().map(|error| format!("some hook output could not be kept: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::hooks::logs::FileLogs;

    #[tokio::test]
    async fn a_log_past_its_limit_keeps_both_ends_as_text() {
        let data = tempfile::tempdir().unwrap();
        let logs = Logs::new(Arc::new(FileLogs::in_data_folder(data.path())), data.path());
        for room in 20..24 {
            let name = room.to_string();
            let mut log = Log { room, tail: Tail::new(room), ..Log::new(&logs, 1, &name) };
            log.write(b"first");
            (0..99).for_each(|_| log.write("测试🦀".as_bytes()));
            log.write(b"last");
            assert_eq!(log.close().await, None);

            let mut kept = String::new();
            while let piece @ [_, ..] = &logs.read(1, &name, kept.len() as u64, 7).await.unwrap()[..] {
                kept.push_str(str::from_utf8(piece).unwrap());
            }
            assert!(
                kept.starts_with("first测试🦀") && kept.contains("bytes left out") && kept.ends_with("🦀last"),
                "{kept}"
            );
        }
        logs.delete_run(1).await.unwrap();
        assert_eq!(logs.read(1, "20", 0, 9).await.unwrap(), b"");
        assert!(logs.read(1, "../1/20", 0, 9).await.is_err());
    }
}
