//! Shell hooks: what the reply file leaves out comes from the process.

use std::ops::ControlFlow;
use std::sync::Arc;

use serde_json::{Value, json};

use super::excerpt::Excerpt;
use super::mask::Secrets;
use super::process::{Exit, Launch, Stream, Tree};
use super::{Call, Hooks};
use crate::domain::call::{CallEnd, KEPT_OUTPUT, Phase, Reply};
use crate::domain::checks::Scanner;
use crate::domain::input::{Format, Invalid, MAX_BYTES, require};
use crate::domain::spec::Hook;
use crate::domain::{prompt, text};

pub async fn call(hooks: &Hooks, call: &Call<'_>, tree: &mut Tree<'_>, hook: &Hook, command: &str) -> CallEnd {
    let phase = call.request.phase;
    let mut launch = Launch::shell(hooks, call, command);
    launch.merge_streams = phase.has_effects() || matches!(phase, Phase::Setup | Phase::Review);
    if matches!(phase, Phase::Act | Phase::Finish) {
        launch.stdin = match (call.prompt, &*call.request.action) {
            (Some(prompt), _) => prompt.into(),
            (None, Value::Null) => Vec::new(),
            (None, action) => text::of_value(action).into_owned().into(),
        };
    }
    let mut heard = Heard::new(phase, launch.merge_streams);
    let finished = tree
        .run(hook, launch, |stream, bytes, log| {
            log.write(bytes);
            heard.push(stream, bytes);
            ControlFlow::Continue(())
        })
        .await;

    let named = || format!("`{}`", text::one_line(&tree.secrets.mask(command), 200));
    let failed = |what: String, known| CallEnd::Failed { error: format!("{} {what}", named()), known };
    let code = match finished.exit {
        Exit::Code(code) => code,
        Exit::Signal(signal) if call.approved => return failed(format!("was killed by signal {signal}"), false),
        // As a shell reports it. A test suite that crashes has failed, and the loop goes on.
        Exit::Signal(signal) => 128 + signal,
        Exit::Lost => return failed("was ended because the process that watched it was killed".into(), false),
        Exit::NotStarted(error) => return CallEnd::Failed { error, known: true },
        Exit::Interrupted => return CallEnd::Interrupted,
        Exit::Cut(why) => return CallEnd::Cut { why, output: heard.excerpt.text() },
    };
    if code != 0 && heard.stdout.is_some() {
        let output = heard.excerpt.text();
        let said = format!("exited with code {code}: {}", text::tail(output.trim(), 2000));
        return failed(said.trim_end_matches([':', ' ']).into(), true);
    }
    let written = match &finished.reply {
        None => Ok(None),
        Some(Ok(bytes)) => tree.secrets.read_reply(bytes).map(Some),
        Some(Err(error)) => Err(Invalid::new("", format!("the reply file cannot be read: {error}"))),
    };
    let (in_list, in_episode) = (call.hooks.len() > 1, call.request.extra.contains_key("episode"));
    let ended = Ended { phase, code, named: &named, in_list, in_episode, secrets: &tree.secrets };
    match written.and_then(|written| ended.complete(written, heard)) {
        Ok(reply) => CallEnd::Replied(Arc::new(reply)),
        Err(invalid) => failed(format!("exited with code {code} and gave a malformed reply: {invalid}"), true),
    }
}

/// What the phase needs of a command's output.
struct Heard {
    excerpt: Excerpt,
    /// For verify.
    scanner: Option<Scanner>,
    /// For the phases that answer on stdout, up to one byte past a reply's limit.
    stdout: Option<Vec<u8>>,
}

impl Heard {
    fn new(phase: Phase, merged: bool) -> Heard {
        let scanner = (phase == Phase::Verify).then(Scanner::default);
        Heard { excerpt: Excerpt::default(), stdout: (!merged && scanner.is_none()).then(Vec::new), scanner }
    }

    fn push(&mut self, stream: Stream, bytes: &[u8]) {
        self.excerpt.push(bytes);
        if let Some(scanner) = &mut self.scanner {
            scanner.feed(stream as usize, bytes);
        }
        if let Some(stdout) = self.stdout.as_mut().filter(|_| stream == Stream::Stdout) {
            stdout.extend_from_slice(&bytes[..bytes.len().min(MAX_BYTES + 1 - stdout.len())]);
        }
    }
}

struct Ended<'a> {
    phase: Phase,
    code: i32,
    named: &'a dyn Fn() -> String,
    in_list: bool,
    in_episode: bool,
    secrets: &'a Secrets,
}

impl Ended<'_> {
    fn complete(&self, written: Option<Reply>, heard: Heard) -> Result<Reply, Invalid> {
        if let Some(stdout) = &heard.stdout {
            return self.answer(written, stdout);
        }
        let (mut reply, passed) = (written.unwrap_or_default(), self.code == 0);
        if let Some(scanner) = heard.scanner {
            return Ok(self.verdict(reply, scanner));
        }
        let output = heard.excerpt.text();
        if self.phase == Phase::Review {
            reply.approved = Some(passed && reply.approved != Some(false));
            reply.detail.get_or_insert_with(|| output.trim().into());
            return Ok(reply);
        }
        reply.failed = Some(!passed || reply.failed == Some(true));
        if self.phase == Phase::Act {
            reply.escalate = reply.escalate.or_else(|| prompt::stuck_reason(&output));
        }
        reply.observation.get_or_insert_with(|| json!({"exit_code": self.code, "output": output}).into());
        Ok(reply)
    }

    fn verdict(&self, mut reply: Reply, scanner: Scanner) -> Reply {
        let (scan, passed) = (scanner.finish(), self.code == 0);
        let ending = || format!("{} exited with code {}", (self.named)(), self.code);
        if !passed && (matches!(self.code, 126 | 127) || scan.runner_missing) {
            reply.cannot_start = Some(format!("{}: {}", ending(), text::one_line(text::tail(&scan.detail, 500), 500)));
        }
        reply.goal_met = Some(passed && reply.goal_met != Some(false));
        // A perfect score ends a run of episodes as a success, which would overrule the exit code.
        reply.score.take_if(|score| self.in_episode && !passed && *score == 1.0);
        reply.detail.get_or_insert_with(|| {
            // The output alone would not say which command failed, or that one did.
            if !passed && (self.in_list || self.code > 128 || scan.detail.trim().is_empty()) {
                text::clip(format!("{}\n{}", ending(), scan.detail).trim_end(), KEPT_OUTPUT).into()
            } else {
                scan.detail.as_str().into()
            }
        });
        reply.tests = scan.tests.map(Arc::new);
        reply
    }

    /// The reply of a phase that may answer on stdout.
    fn answer(&self, written: Option<Reply>, stdout: &[u8]) -> Result<Reply, Invalid> {
        let mut reply = match written {
            Some(reply) if reply.check_complete(self.phase).is_ok() => return Ok(reply),
            partial => partial.unwrap_or_default(),
        };
        require(stdout.len() <= MAX_BYTES, "", "it printed more than 4 MiB")?;
        let printed = String::from_utf8_lossy(stdout);
        let printed = printed.trim();
        let last_line = printed.lines().next_back().unwrap_or_default().trim();
        let as_reply = |text: &str| self.secrets.read_reply(text.as_bytes());
        match self.phase {
            Phase::Gather => reply.action = Some(Arc::new(printed.into())),
            Phase::Measure => {
                reply.score = as_reply(printed).ok().and_then(|printed| printed.score);
                reply.detail = Some(printed.into());
                return Ok(reply);
            }
            Phase::Discover if printed.starts_with('[') => reply.tasks = Some(Format::Json.read(printed)?),
            Phase::Evaluator if last_line.parse::<f64>().is_ok_and(f64::is_finite) => {
                reply.score = last_line.parse().ok()
            }
            _ => {
                // A script may report progress before its answer.
                let printed = as_reply(printed).or_else(|whole| as_reply(last_line).map_err(|_| whole))?;
                reply = Reply {
                    tokens: reply.tokens.or(printed.tokens),
                    cost_usd: reply.cost_usd.or(printed.cost_usd),
                    escalate: reply.escalate.or(printed.escalate.clone()),
                    ..printed
                };
            }
        }
        reply.check_complete(self.phase).map(|()| reply)
    }
}
