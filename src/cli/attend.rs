//! Staying with a run until it rests: its progress, its questions, signals, and the closing summary.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;
use tokio::signal::unix::SignalKind;
use tokio_util::sync::CancellationToken;

use super::client::{Client, has_code, is_passing};
use super::log_file::LogFile;
use super::narrate::Narrator;
use super::screen::Screen;
use super::signals::Signals;
use super::term::{self, WARN, paint};
use super::{Global, ask, exit, learning, open, question, summary, wording};
use crate::domain::run::{Stage, Status};
use crate::engine::{RunView, now};

/// How often a run that is not moving is looked at.
pub const IDLE: Duration = Duration::from_millis(250);
/// How long a run may stay queued before the likely reason is given.
const QUEUED_PATIENCE: Duration = Duration::from_secs(3);

/// How long a server or a database may be away.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Args, Default)]
#[command(next_help_heading = "Output")]
pub struct Manner {
    /// Stay for a decision that is answered elsewhere, instead of exiting 5
    #[arg(long)]
    wait: bool,
    /// Print the final run on stdout, as JSON
    #[arg(long)]
    json: bool,
    /// Keep the run and its steps in this file, as JSON
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Leave out what hooks and agents print
    #[arg(long, short)]
    quiet: bool,
}

pub struct Attendant<'a> {
    global: &'a Global,
    manner: &'a Manner,
    client: Client,
    signals: Signals,
    log: Option<LogFile>,
}

/// A run and the telling of it.
struct Following<'a> {
    global: &'a Global,
    manner: &'a Manner,
    client: Client,
    narrator: Narrator,
    log: Option<LogFile>,
    run: RunView,
}

impl<'a> Attendant<'a> {
    /// Call it before the run moves, so that no signal is missed.
    pub fn new(global: &'a Global, manner: &'a Manner, client: &Client) -> anyhow::Result<Self> {
        // The engine tells of trouble that it waits out, such as a full disk, only in its own log.
        let troubles =
            tracing_subscriber::fmt().with_env_filter("loopgate::engine=warn").without_time().with_target(false);
        _ = troubles.with_ansi(false).with_writer(std::io::stderr).try_init();
        let log = manner.log.as_deref().map(LogFile::open).transpose()?;
        Ok(Attendant { global, manner, client: client.clone(), signals: Signals::catch()?, log })
    }

    pub fn narrator(&self, run: &RunView) -> Narrator {
        Narrator::from_start(self.client.clone(), Screen::progress(), run, !self.manner.quiet)
    }

    /// Gives the run as it was left, and the exit code that stands for that.
    pub async fn attend(self, run: RunView, narrator: Narrator) -> anyhow::Result<(RunView, ExitCode)> {
        let Attendant { global, manner, client, signals, log } = self;
        // A task of its own, since printing can block for as long as a pager likes.
        let caught = CancellationToken::new();
        let pausing = tokio::spawn(pause_on_signal(signals, caught.clone(), client.clone(), run.id.clone()));
        let mut following = Following { global, manner, client, narrator, log, run };
        let signalled = tokio::select! {
            biased;
            () = caught.cancelled() => true,
            rested = following.until_rest() => rested.map(|()| caught.is_cancelled())?,
        };
        if signalled && pausing.await?? {
            following.until_paused().await?;
        }
        let Following { client, mut narrator, log, run, .. } = following;
        narrator.screen.clear();
        tell!("");
        if run.optimize.is_some() {
            learning::score_table(&client, &run.id).await?.into_iter().for_each(term::err);
            tell!("");
        }
        std::iter::once(summary::headline(&run)).chain(summary::next_steps(global, &run)).for_each(term::err);
        if manner.json {
            term::json(&run)?;
        }
        if let Some(mut log) = log {
            log.write(&client, &run).await?;
        }
        let interrupted = signalled && !run.status.has_ended();
        let code = if interrupted { exit::INTERRUPTED } else { exit::of_run(&run) };
        Ok((run, code.into()))
    }
}

impl Following<'_> {
    async fn until_rest(&mut self) -> anyhow::Result<()> {
        let (mut shown, mut queued_since) = (None, None);
        loop {
            self.look().await?;
            let (run, screen) = (&self.run, &mut self.narrator.screen);
            match (run.status, &run.pending) {
                (Status::Paused, Some(decision)) if std::io::stdin().is_terminal() => {
                    screen.clear();
                    let path = format!("/ui/{}", decision.path());
                    if let Some(link) = open::link_for_person(&self.client, std::io::stderr(), path).await {
                        term::err(wording::field("on the page", link));
                    }
                    if !ask::ask(&self.client, decision).await? {
                        return Ok(());
                    }
                }
                (Status::Paused, pending) => {
                    if let Some(decision) = pending.as_ref().filter(|decision| shown.as_ref() != Some(&decision.key)) {
                        question::describe(decision).into_iter().for_each(|line| screen.line(line));
                        let commands =
                            question::commands(self.global, decision).into_iter().filter(|_| self.manner.wait);
                        summary::commented(commands).into_iter().for_each(|line| screen.line(line));
                        shown = Some(decision.key.clone());
                    }
                    if !self.manner.wait {
                        return Ok(());
                    }
                    tokio::time::sleep(IDLE).await;
                }
                (status, _) if status.has_ended() => return Ok(()),
                (Status::Queued, _) => {
                    let (since, told) = queued_since.get_or_insert((now(), false));
                    if now().since(*since) > QUEUED_PATIENCE && !std::mem::replace(told, true) {
                        screen.line(paint(term::DIM, format!("· {}", why_queued(run, &self.client))));
                    }
                }
                _ => queued_since = None,
            }
        }
    }

    async fn look(&mut self) -> anyhow::Result<()> {
        self.run = look(&self.client, &mut self.narrator, &self.run).await?;
        if !self.run.status.is_at_rest() || self.manner.wait {
            self.narrator.screen.status(&activity(&self.run));
        }
        if let Some(log) = &mut self.log {
            // The run matters more than its copy, and the last write reports any trouble that lasts.
            _ = log.refresh(&self.client, &self.run).await;
        }
        Ok(())
    }

    async fn until_paused(&mut self) -> anyhow::Result<()> {
        if std::io::stderr().is_terminal() {
            // The terminal has echoed ^C, with no line end.
            self.narrator.screen.clear();
            tell!("");
        }
        let is_pausing = |run: &RunView| run.status == Status::Running && run.requested.is_some();
        self.look().await?;
        if is_pausing(&self.run) {
            let notice =
                "An approved action is running, and the run pauses once it is done. Ctrl-C again leaves at once.";
            self.narrator.screen.line(paint(WARN, notice));
        }
        while is_pausing(&self.run) {
            self.look().await?;
        }
        Ok(())
    }
}

/// Says whether it asked for a pause. Ctrl-C always does. Other signals mean only that this process must
/// go, so a run that is driven elsewhere goes on.
async fn pause_on_signal(
    mut signals: Signals,
    caught: CancellationToken,
    client: Client,
    id: String,
) -> anyhow::Result<bool> {
    let signal = signals.next().await;
    signals.exit_on_next();
    caught.cancel();
    if signal != SignalKind::interrupt() && client.engine().is_none_or(|engine| engine.active_runs() == 0) {
        return Ok(false);
    }
    match client.post::<RunView>(&format!("/runs/{id}/pause"), &json!({})).await {
        Err(error) if !has_code(&error, &["run_ended"]) => Err(error.context(format!("run {id} could not be paused"))),
        _ => Ok(true),
    }
}

/// The run a moment later, with all that is new told. It outlasts a server's restart.
pub async fn look(client: &Client, narrator: &mut Narrator, run: &RunView) -> anyhow::Result<RunView> {
    let is_lively = run.status != Status::Waiting && client.engine().is_some();
    let path = format!("/runs/{}?wait={}", run.id, if is_lively { "100ms" } else { "250ms" });
    let (mut has_warned, started) = (false, Instant::now());
    loop {
        let attempt = async {
            let run = client.get(&path).await?;
            narrator.catch_up(&run).await.map(|()| run)
        };
        match attempt.await {
            Err(error) if is_passing(&error) && started.elapsed() < OUTAGE_PATIENCE => {
                if !std::mem::replace(&mut has_warned, true) {
                    narrator.screen.line(paint(WARN, "warning: ") + format!("{error:#}; still trying"));
                }
                tokio::time::sleep(IDLE).await;
            }
            result => return result,
        }
    }
}

fn why_queued(run: &RunView, client: &Client) -> String {
    match (&run.resume_command, client.engine()) {
        (Some(command), None) => {
            format!("queued: the run needs the shell it started in; run `{command}` on that machine")
        }
        _ => "queued: it waits for its turn, as runs in one folder or with one concurrency_key do".into(),
    }
}

fn activity(run: &RunView) -> String {
    let doing = match (run.status, run.stage) {
        (Status::Paused, _) => "waiting for a person".into(),
        (Status::Running, Some(Stage::Prepare | Stage::Setup)) => "getting ready".into(),
        (Status::Running, Some(Stage::Passed | Stage::ConfirmFinish | Stage::Finish)) => "finishing".into(),
        (Status::Running, _) if run.spec.verify_first == Some(true) && run.baseline_passed.is_none() => {
            "baseline".into()
        }
        (Status::Running, Some(stage @ (Stage::Episode | Stage::Reflect))) => {
            let reflecting = if stage == Stage::Reflect { ": reflect" } else { "" };
            format!("episode {}{reflecting}", run.episodes.unwrap_or_default())
        }
        (
            Status::Running,
            Some(stage @ (Stage::Gather | Stage::Measure | Stage::Act | Stage::Verify | Stage::Review)),
        ) => {
            format!("iteration {}: {stage}", run.iterations)
        }
        (Status::Running, _) => format!("iteration {}", run.iterations),
        (status, _) => status.to_string(),
    };
    [doing].into_iter().chain(wording::spending(run.tokens_used, run.cost_usd)).collect::<Vec<_>>().join(", ")
}
