//! The command line, as people and scripts use it.

mod inspect;
mod running;
mod specs;
mod terminal;
mod tools;

use std::fs::File;
use std::process::{Child, Command, Output};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Home, eventually, until};

/// What a command printed.
struct Said {
    out: String,
    err: String,
}

impl Said {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

#[track_caller]
fn exits(code: i32, output: Output) -> Said {
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{out}{err}");
    Said { out, err }
}

fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap()
}

/// Runs `loopgate` with the words of `line`, and expects this exit code.
#[track_caller]
fn typed(home: &Home, line: &str, code: i32) -> Said {
    exits(code, home.loopgate().args(words(line)).output().unwrap())
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in its place in:\n{text}")).1
    });
}

/// A command that is still running. It is killed when dropped.
struct Running {
    child: Child,
    output: tempfile::NamedTempFile,
}

impl Running {
    fn start(home: &Home, line: &str) -> Running {
        Running::of(home.loopgate().args(words(line)))
    }

    fn of(command: &mut Command) -> Running {
        let output = tempfile::NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(output.path()).unwrap();
        Running { child: command.stdout(file()).stderr(file()).spawn().unwrap(), output }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into()
    }

    #[track_caller]
    fn await_text(&self, text: &str) {
        until(&format!("it prints {text:?}"), || self.text().contains(text));
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    fn exits(mut self, code: i32) -> String {
        let status = eventually("it exits", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{}", self.text());
        self.text()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Prints "begun", then waits for the file `go`.
const HELD: &str = "echo begun; while [ ! -f go ]; do sleep 0.05; done";
