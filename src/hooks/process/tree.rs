//! All the processes of one call.

use std::io;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use bytes::Buf;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until};

use super::pool::Keeper;
use super::wire::{self, order, report};
use super::{Exit, Finished, Launch, Stream, sandbox};
use crate::domain::call::CallEnd;
use crate::domain::spec::Hook;
use crate::domain::time::Period;
use crate::hooks::limits::Limits;
use crate::hooks::logs::Log;
use crate::hooks::mask::{Filter, Secrets};
use crate::hooks::{Call, Hooks};

/// The processes of one call. What a command leaves running lives until the tree is closed or dropped.
pub struct Tree<'a> {
    hooks: &'a Hooks,
    call: &'a Call<'a>,
    limits: Limits<'a>,
    keeper: Option<Keeper>,
    _slot: Option<SemaphorePermit<'a>>,
    /// Nothing is running.
    empty: bool,
    /// The last command exited 0.
    succeeded: bool,
    /// What must not be shown. Add to it before `run`.
    pub secrets: Secrets,
    pub log: Log<'a>,
}

impl<'a> Tree<'a> {
    /// Waits for room under the cap on processes. What a person approved does not wait.
    pub async fn open(hooks: &'a Hooks, call: &'a Call<'a>) -> Result<Tree<'a>, CallEnd> {
        let limits = Limits::starting_now(call);
        let slot = if call.approved { None } else { limits.within(hooks.pool.slots.acquire()).await?.ok() };
        let log = Log::new(hooks.logs(), call.site.run, call.log);
        let secrets = Secrets::passed_by(&call.site.spec);
        Ok(Tree { hooks, call, limits, keeper: None, _slot: slot, empty: true, succeeded: false, secrets, log })
    }

    /// Runs one command under the hook's time limits, and keeps the call's prompt beside the log.
    ///
    /// `on_output` gets the output masked and in whole characters. It writes to the log what belongs there, and may
    /// break with a reason to cut the command; it still gets what is written while the command dies.
    pub async fn run(
        &mut self,
        hook: &Hook,
        launch: Launch,
        mut on_output: impl FnMut(Stream, &[u8], &mut Log) -> ControlFlow<String>,
    ) -> Finished {
        let (logs, call) = (self.hooks.logs(), self.call);
        // Under `optimize`, one log has the calls in both worktrees.
        let side = call.request.extra.get("side").and_then(|side| side.as_str()).map(|side| format!("({side}) "));
        self.log.begin(call.request.phase, &self.secrets.mask(&format!("{}{hook}", side.unwrap_or_default())));
        let prompt = call.prompt.map(|prompt| self.secrets.mask(prompt).into_owned());
        let keep_prompt = async { logs.keep_prompt(call.site.run, call.log, prompt?).await.err() };
        let (finished, unkept) = tokio::join!(self.run_when_possible(hook, &launch, &mut on_output), keep_prompt);
        self.log.note_failure(unkept);
        self.log.end(&finished.exit).await;
        self.succeeded = finished.exit == Exit::Code(0);
        finished
    }

    /// Ends what is still running, unless the call was approved and exited 0. Returns warnings for the outcome.
    pub async fn close(mut self) -> Vec<String> {
        let mut warnings = self.hooks.environments.warnings(&self.call.site.spec);
        warnings.extend(self.log.close().await);
        let Some(mut keeper) = self.keeper.take() else { return warnings };
        if !self.empty && self.call.approved && self.succeeded {
            keeper.order(order::RELEASE).await;
            while keeper.receive().await.is_some() {}
            return warnings;
        }
        if !self.empty {
            keeper.order(order::SWEEP).await;
            loop {
                match keeper.receive().await {
                    Some((report::SWEPT, _)) => break,
                    Some((tag, _)) => self.empty |= tag == report::EMPTY,
                    None => {
                        keeper.bury().await;
                        return warnings;
                    }
                }
            }
        }
        if self.empty {
            self.hooks.pool.put_back(keeper);
        } else {
            warnings.push("a hook left a process that cannot be killed; it may belong to another user".into());
        }
        warnings
    }

    /// A full disk only delays the start, since nothing has run.
    async fn run_when_possible(
        &mut self,
        hook: &Hook,
        launch: &Launch,
        on_output: &mut impl FnMut(Stream, &[u8], &mut Log) -> ControlFlow<String>,
    ) -> Finished {
        let exit = loop {
            if self.call.cancel.is_cancelled() {
                break Exit::Interrupted;
            }
            let error = match self.attempt(hook, launch, on_output).await {
                Ok(finished) => return finished,
                Err(error) => error,
            };
            if !matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
                break Exit::NotStarted(if launch.dir.is_dir() {
                    format!("cannot start {}: {error}", launch.program.display())
                } else {
                    format!("cannot work in {}: {error}", launch.dir.display())
                });
            }
            tracing::warn!(run = %self.call.request.run_id, "a hook waits for room in the data folder: {error}");
            match self.limits.within(sleep(Duration::from_secs(1))).await {
                Ok(()) => {}
                Err(CallEnd::Cut { why, .. }) => break Exit::Cut(why),
                Err(_) => break Exit::Interrupted,
            }
        };
        Finished { exit, reply: None }
    }

    /// An error means that the command did not start.
    async fn attempt(
        &mut self,
        hook: &Hook,
        launch: &Launch,
        on_output: &mut impl FnMut(Stream, &[u8], &mut Log) -> ControlFlow<String>,
    ) -> io::Result<Finished> {
        if self.call.dir.is_none() && self.call.site.dir.is_none() && !launch.dir.is_dir() {
            crate::hooks::logs::create_private(&launch.dir)?;
        }
        let keeper = match &mut self.keeper {
            Some(keeper) => keeper,
            none => none.insert(self.hooks.pool.take()?),
        };
        keeper.send(&orders(self.hooks, self.call, launch, keeper)?).await;
        let was_empty = std::mem::replace(&mut self.empty, false);

        let (deadline, overdue) = self.limits.deadline(hook);
        let idle = hook.idle_timeout.map(|Period(idle)| idle);
        let mut quiet_since = Instant::now();
        let mut filters = [Stream::Stdout, Stream::Stderr].map(|stream| (stream, Filter::new(&self.secrets)));
        let (mut reply, mut stopped, mut sweeping) = (None, None, false);
        let exit = loop {
            if stopped.is_some() && !std::mem::replace(&mut sweeping, true) {
                keeper.order(order::SWEEP).await;
            }
            let wake_at = idle.map_or(deadline, |idle| deadline.min(quiet_since + idle));
            let flush_at = self.log.due_at();
            let received = tokio::select! {
                received = keeper.receive() => received,
                () = sleep_until(flush_at.unwrap_or(deadline)), if flush_at.is_some() => {
                    self.log.flush_if_due().await;
                    continue;
                }
                () = self.call.cancel.cancelled(), if !sweeping => {
                    stopped = Some(Exit::Interrupted);
                    continue;
                }
                () = sleep_until(wake_at), if !sweeping => {
                    let silent = idle.filter(|_| wake_at < deadline).map(|idle| format!("no output for {}", Period(idle)));
                    stopped = Some(Exit::Cut(silent.unwrap_or_else(|| overdue.to_string())));
                    continue;
                }
            };
            let Some((tag, mut payload)) = received else { break Exit::Lost };
            match tag {
                report::STDOUT | report::STDERR => {
                    let (stream, filter) = &mut filters[usize::from(tag == report::STDERR)];
                    if let ControlFlow::Break(why) = on_output(*stream, &filter.pass(&payload), &mut self.log) {
                        stopped.get_or_insert(Exit::Cut(why));
                    }
                    self.log.flush_if_due().await;
                    quiet_since = Instant::now();
                }
                report::REPLY => reply = Some(Ok(payload)),
                report::BAD_REPLY => reply = Some(Err(String::from_utf8_lossy(&payload).into_owned())),
                report::EMPTY => self.empty = true,
                report::NOT_STARTED if !sweeping => {
                    self.empty = was_empty;
                    return Err(io::Error::from_raw_os_error(payload.get_i32()));
                }
                report::EXITED if !sweeping => {
                    let status = ExitStatus::from_raw(payload.get_i32());
                    break status.code().map_or_else(|| Exit::Signal(status.signal().unwrap_or(0)), Exit::Code);
                }
                report::SWEPT => break stopped.unwrap_or(Exit::Interrupted),
                _ => {}
            }
        };
        for (stream, filter) in filters {
            let rest = filter.finish();
            if !rest.is_empty() {
                _ = on_output(stream, &rest, &mut self.log);
            }
        }
        if let Some(keeper) = self.keeper.take_if(|_| exit == Exit::Lost) {
            keeper.bury().await;
        }
        Ok(Finished { exit, reply })
    }
}

fn orders(hooks: &Hooks, call: &Call, launch: &Launch, keeper: &Keeper) -> io::Result<Vec<u8>> {
    let exchange = &keeper.exchange;
    let confined = sandbox::command_line(hooks, call, launch, &exchange.folder)?;
    let command = [launch.program.as_os_str()].into_iter().chain(launch.args.iter().map(AsRef::as_ref));
    let mut orders = Vec::with_capacity(8 << 10);
    for (index, word) in confined.iter().map(AsRef::as_ref).chain(command).enumerate() {
        wire::put(&mut orders, if index == 0 { order::PROGRAM } else { order::ARG }, &[word.as_bytes()]);
    }
    let files = [("LOOPGATE_REQUEST", &exchange.request), ("LOOPGATE_REPLY", &exchange.reply)];
    let files = files.map(|(name, path)| (name.as_bytes(), path.as_os_str().as_bytes()));
    for (name, value) in launch.env.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).chain(files) {
        wire::put(&mut orders, order::ENV, &[name, b"=", value]);
    }
    wire::put(&mut orders, order::DIR, &[launch.dir.as_os_str().as_bytes()]);
    wire::put(&mut orders, order::REQUEST, &[&serde_json::to_vec(call.request)?]);
    if !launch.stdin.is_empty() {
        wire::put(&mut orders, order::STDIN, &[&launch.stdin]);
    }
    if launch.merge_streams {
        wire::put(&mut orders, order::MERGE, &[]);
    }
    // In a sandbox the signal would reach only bubblewrap.
    if launch.interruptible && confined.is_empty() {
        wire::put(&mut orders, order::INTERRUPTIBLE, &[]);
    }
    wire::put(&mut orders, order::START, &[]);
    Ok(orders)
}
