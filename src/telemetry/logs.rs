//! The server's log, on stderr.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::EnvFilter;

use super::metrics::METRICS;

/// How many lines may wait for a slow reader before more are dropped.
const BACKLOG: usize = 16_384;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

enum Message {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

/// Lines are written by a thread of their own, because a full pipe must not stop the journal's writer.
#[derive(Clone)]
struct Queue(SyncSender<Message>);

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Message::Line(line.into())).is_err() {
            METRICS.log_lines_dropped.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Dropping it writes the lines that are waiting.
pub struct Log(Queue);

impl Drop for Log {
    fn drop(&mut self) {
        let (done, flushed) = mpsc::sync_channel(1);
        _ = self.0.0.try_send(Message::Flush(done));
        _ = flushed.recv_timeout(Duration::from_millis(500));
    }
}

pub fn start(format: Format, level: Level) -> Log {
    // Libraries may log what they send, so only their warnings pass. The pool's are about what loopgate rides out.
    let filter = EnvFilter::new(format!("{},sqlx=error,loopgate={level}", level.min(Level::WARN)));
    let (sender, messages) = mpsc::sync_channel(BACKLOG);
    std::thread::spawn(move || {
        for message in messages {
            match message {
                Message::Line(line) => _ = io::stderr().write_all(&line),
                Message::Flush(done) => _ = done.send(()),
            }
        }
    });
    let (queue, log) = (Queue(sender.clone()), Log(Queue(sender)));
    let lines = tracing_subscriber::fmt().with_env_filter(filter).with_writer(move || queue.clone());
    match format {
        Format::Text => {
            let in_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            lines.with_target(false).with_ansi(in_colour).init();
        }
        Format::Json => lines.json().flatten_event(true).init(),
    }
    log
}
