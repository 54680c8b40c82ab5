//! Printing. Everything passes through [`Text`], so nothing that a hook wrote can steer the terminal.

use std::io::{self, Write};
use std::ops::Add;
use std::sync::OnceLock;

use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;

/// Prints a result on stdout, like `println!`.
macro_rules! say {
    ($($format:tt)*) => { $crate::cli::term::out(format!($($format)*)) };
}

/// Prints progress or advice on stderr, like `eprintln!`.
macro_rules! tell {
    ($($format:tt)*) => { $crate::cli::term::err(format!($($format)*)) };
}

pub use crate::domain::text::visible as safe;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();

/// Text whose only escape sequences are our own styles. They are dropped where colour is not wanted.
#[derive(Debug, Clone, Default)]
pub struct Text(String);

impl Text {
    /// For what a library has drawn from text that was made [`safe`].
    pub fn drawn(styled: String) -> Text {
        Text(styled)
    }

    /// How many columns it takes.
    pub fn width(&self) -> usize {
        console::measure_text_width(&self.0)
    }

    /// At most `width` columns of it.
    pub fn cut(&self, width: usize) -> Text {
        Text(console::truncate_str(&self.0, width, "…").into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: AsRef<str>> From<T> for Text {
    fn from(text: T) -> Text {
        Text(safe(text.as_ref()))
    }
}

impl<T: Into<Text>> Add<T> for Text {
    type Output = Text;

    fn add(self, more: T) -> Text {
        Text(self.0 + &more.into().0)
    }
}

pub fn paint(style: Style, text: impl AsRef<str>) -> Text {
    match safe(text.as_ref()) {
        text if text.is_empty() => Text::default(),
        text => Text(format!("{style}{text}{style:#}")),
    }
}

/// `word` as a shell would need it typed.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or(word.into()).into()
}

static STDOUT_FAILURE: OnceLock<io::Error> = OnceLock::new();

fn note_failure(written: io::Result<()>) {
    if let Err(error) = written {
        _ = STDOUT_FAILURE.set(error);
    }
}

/// Prints a line on stdout.
pub fn out(line: impl Into<Text>) {
    note_failure(write_at_once(io::stdout(), &(line.into() + "\n")));
}

/// Prints a line on stderr.
pub fn err(line: impl Into<Text>) {
    prompt(line.into() + "\n");
}

/// Prints on stderr, with no line end. There is nowhere to report a failure.
pub fn prompt(text: impl Into<Text>) {
    _ = write_at_once(io::stderr(), &text.into());
}

/// Dropping styles on the way to the stream would cost a write for each piece between two of them.
fn write_at_once(mut stream: impl anstream::stream::RawStream, text: &Text) -> io::Result<()> {
    let mut styled = anstream::AutoStream::new(Vec::new(), anstream::AutoStream::choice(&stream));
    styled.write_all(text.0.as_bytes())?;
    stream.write_all(&styled.into_inner())
}

/// Writes bytes that another program must get unchanged. Never for a terminal.
pub fn raw(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    note_failure(stdout.write_all(bytes).and_then(|()| stdout.flush()));
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    out(serde_json::to_string_pretty(value)?);
    Ok(())
}

/// Whether there is no point in printing more, as after `| head`.
pub fn stdout_is_gone() -> bool {
    STDOUT_FAILURE.get().is_some()
}

/// Fails if a result was lost. A reader that left early has lost nothing that it wanted.
pub fn check_stdout() -> anyhow::Result<()> {
    match STDOUT_FAILURE.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        Some(error) => anyhow::bail!("cannot write to stdout: {error}"),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_a_terminal_and_json_keeps_its_meaning() {
        let hostile = "a\u{1b}[2J\r\u{7}\u{7f}\u{9b}\u{202e}b\n\t先";
        assert_eq!(safe(hostile), "a\\u001b[2J\\u000d\\u0007\\u007f\\u009b\\u202eb\n\t先");
        let json = safe(&serde_json::to_string(hostile).unwrap());
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), hostile);
    }
}
