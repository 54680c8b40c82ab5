//! The commands that change a run from outside: `pause`, `cancel`, `guide`, `restore` and `rm`.

use std::process::ExitCode;

use clap::Args;
use serde_json::{Value, json};

use super::client::name;
use super::global::refuse_in_hook;
use super::{Global, exit, summary, term};
use crate::domain::files::Restored;
use crate::engine::RunView;

/// Asks for a change, and says how the run stands after it.
async fn steer(global: &Global, id: &str, route: &str, body: Value) -> anyhow::Result<ExitCode> {
    let run: RunView = global.client().await?.post(&format!("/runs/{id}/{route}"), &body).await?;
    term::out(summary::headline(&run));
    if run.requested.is_some() && run.pending.is_none() {
        say!("It stops once the approved action in flight is done; `cancel --force` does not wait for that.");
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(Args)]
pub struct Pause {
    #[arg(value_parser = name)]
    id: String,
}

impl Pause {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        steer(global, &self.id, "pause", json!({})).await
    }
}

#[derive(Args)]
pub struct Cancel {
    #[arg(value_parser = name)]
    id: String,
    /// End an approved action in flight too; its outcome is recorded as unknown
    #[arg(long)]
    force: bool,
}

impl Cancel {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        steer(global, &self.id, "cancel", json!({"force": self.force})).await
    }
}

#[derive(Args)]
pub struct Guide {
    #[arg(value_parser = name)]
    id: String,
    /// What the next iterations should know
    text: String,
}

impl Guide {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        // Guidance is recorded as a person's words.
        refuse_in_hook("guide")?;
        let path = format!("/runs/{}/guidance", self.id);
        global.client().await?.post::<RunView>(&path, &json!({"text": self.text})).await?;
        say!("The next prompt of run {} will carry it.", self.id);
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub struct Restore {
    #[arg(value_parser = name)]
    id: String,
    /// start, an iteration (from 0), or the checkpoint that an earlier restore named
    to: String,
}

impl Restore {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        refuse_in_hook("restore")?;
        let path = format!("/runs/{}/restore", self.id);
        let restored: Restored = global.client().await?.post(&path, &json!({"to": self.to})).await?;
        say!("Restored the files of run {} to {}. To undo that:", self.id, self.to);
        say!("  {}", global.command(&format!("restore {} {}", self.id, restored.undo)));
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub struct Rm {
    #[arg(value_parser = name, required = true, value_name = "ID")]
    ids: Vec<String>,
}

impl Rm {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        refuse_in_hook("rm")?;
        let (client, mut code) = (global.client().await?, ExitCode::SUCCESS);
        for id in &self.ids {
            match client.delete(&format!("/runs/{id}")).await {
                Ok(()) => say!("deleted run {id}"),
                Err(error) => code = exit::report(&error.context(format!("cannot delete {id}"))),
            }
        }
        Ok(code)
    }
}
