//! `loopgate run` and `loopgate resume`.

use std::process::ExitCode;

use clap::Args;
use serde_json::json;

use super::attend::{Attendant, Manner};
use super::client::{Client, has_code, name};
use super::exit::usage;
use super::flags::{Overrides, StopFlags, stop_flag};
use super::global::refuse_in_hook;
use super::spec::{Loaded, Sources, SpecArgs};
use super::term::{self, BOLD, paint};
use super::{Global, open, plan, summary};
use crate::domain::run::Status;
use crate::engine::{Role, RunView};

#[derive(Args)]
pub struct Run {
    /// The run's id [default: generated]
    #[arg(long, value_parser = name)]
    id: Option<String>,
    #[command(flatten)]
    spec: SpecArgs,
    #[command(flatten)]
    manner: Manner,
}

impl Run {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let mut loaded = self.spec.load()?;
        loaded.spec.id = self.id.or(loaded.spec.id);
        let log = self.manner.log.as_ref().and_then(|log| log.canonicalize().ok());
        if log.is_some() && log == self.spec.path().and_then(|spec| spec.canonicalize().ok()) {
            return Err(usage("--log would overwrite the spec; name another file"));
        }
        Ok(start(global, loaded, &self.manner).await?.1)
    }
}

/// Creates a run, and stays with it.
pub async fn start(
    global: &Global,
    Loaded { spec, sources }: Loaded,
    manner: &Manner,
) -> anyhow::Result<(RunView, ExitCode)> {
    let client = global.connect(Role::Foreground).await?;
    open::provide_page(&client).await;
    let attendant = Attendant::new(global, manner, &client)?;
    let run: RunView = client.post("/runs", &spec).await.map_err(|error| sources.explain(error))?;
    announce(global, &client, &run).await;
    if run.status.is_at_rest() {
        tell!("This run was started before, so what follows is its record.");
    }
    let narrator = attendant.narrator(&run);
    attendant.attend(run, narrator).await
}

async fn announce(global: &Global, client: &Client, run: &RunView) {
    let link = open::link_for_person(client, std::io::stderr(), format!("/ui/runs/{}", run.id)).await;
    let link = link.or_else(|| global.url().map(|_| run.url.clone())).map(|link| format!("  {link}"));
    term::err(paint(BOLD, format!("run {}", run.id)) + link.unwrap_or_default());
    plan::describe(&run.spec, global.url().is_none()).into_iter().for_each(term::err);
    tell!("");
}

#[derive(Args)]
pub struct Resume {
    #[arg(value_parser = name)]
    id: String,
    /// Something for the next iteration to know
    #[arg(long, value_name = "TEXT")]
    guidance: Option<String>,
    #[command(flatten)]
    stop: StopFlags,
    #[command(flatten)]
    manner: Manner,
}

impl Resume {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        refuse_in_hook("resume")?;
        let (client, path) = (global.connect(Role::Foreground).await?, format!("/runs/{}", self.id));
        open::provide_page(&client).await;
        let attendant = Attendant::new(global, &self.manner, &client)?;
        let mut run: RunView = client.get(&path).await?;
        let mut narrator = attendant.narrator(&run);
        narrator.skip_to(&run).await?;

        let (mut request, mut overrides) = (json!({}), Overrides::default());
        for (key, value) in self.stop.table() {
            overrides.set(&mut request, &stop_flag(&key), &["stop", &key], value)?;
        }
        if let Some(guidance) = &self.guidance {
            overrides.set(&mut request, "--guidance", &["guidance"], guidance)?;
        }
        let only_follows = run.pending.is_some()
            || matches!(run.status, Status::Succeeded | Status::Running if run.requested.is_none());
        if !only_follows || request != json!({}) {
            match client.post(&format!("{path}/resume"), &request).await {
                Ok(resumed) => run = resumed,
                Err(error) if has_code(&error, &["decision_pending"]) && request == json!({}) => {
                    // The question came after the run was read, as when its last driver has just died.
                }
                Err(error) if has_code(&error, &["limit_reached", "decision_pending"]) => {
                    run = client.get(&path).await?;
                    let code = super::exit::of_run(&run);
                    super::exit::report(&error);
                    summary::next_steps(global, &run).into_iter().for_each(term::err);
                    return Ok(code.into());
                }
                Err(error) => return Err(Sources::of_flags(overrides).explain(error)),
            }
        }
        if let Some(engine) = client.engine() {
            engine.adopt_run(&run.id).await?;
        }
        announce(global, &client, &run).await;
        run.pending.iter().for_each(|decision| narrator.screen.line(super::question::heading(decision)));
        Ok(attendant.attend(run, narrator).await?.1)
    }
}
