//! `loopgate backup` and `loopgate prune`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::Global;
use super::term;
use super::wording::count;
use crate::domain::time::Period;
use crate::engine::Role;

#[derive(Args)]
pub struct Backup {
    /// A new folder. To restore, put it in the data folder's place
    #[arg(value_name = "FOLDER")]
    to: PathBuf,
}

impl Backup {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        // A mistyped path must not give a fine backup of nothing.
        let config = global.config(Role::Client)?;
        let has_data = config.database.is_some() || config.data.join(crate::store::SQLITE_FILE).exists();
        anyhow::ensure!(has_data, "there is nothing to back up in {}", config.data.display());
        let engine = global.engine(Role::Client).await?;
        engine.back_up(&self.to).await?;
        say!("Backed up {} to {}", engine.config.data.display(), self.to.display());
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub struct Prune {
    /// Delete the runs that ended, and the wakes that were delivered, longer ago than this, such as 30d
    #[arg(long, value_name = "DURATION")]
    older_than: Period,
    /// Also delete the audit entries of deleted runs and queues that are older than this [default: keep them all]
    #[arg(long, value_name = "DURATION")]
    audit_older_than: Option<Period>,
    /// Only say what would be deleted
    #[arg(long)]
    dry_run: bool,
    /// Print the ids as JSON
    #[arg(long)]
    json: bool,
}

impl Prune {
    pub async fn run(self, global: &Global) -> anyhow::Result<ExitCode> {
        let audit_age = self.audit_older_than.map(|age| age.0);
        let pruned = global.engine(Role::Client).await?.prune(self.older_than.0, audit_age, self.dry_run).await?;
        if self.json {
            term::json(&pruned)?;
            return Ok(ExitCode::SUCCESS);
        }
        pruned.runs.iter().filter(|_| self.dry_run).for_each(|id| say!("would delete {id}"));
        pruned.spared.iter().for_each(|spared| say!("kept {}: {}", spared.id, spared.reason));
        let verb = if self.dry_run { "Would delete" } else { "Deleted" };
        say!("{verb} {} and {}", count(pruned.runs.len() as u64, "run"), count(pruned.wakes, "wake"));
        if audit_age.is_some() {
            say!("{verb} {} from the audit", count(pruned.audit_entries, "decision"));
        }
        Ok(ExitCode::SUCCESS)
    }
}
