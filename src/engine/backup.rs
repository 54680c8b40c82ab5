//! A copy of the data folder, made while it is in use. The copy is a data folder itself.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Engine, now};
use crate::hooks::logs::unless_missing;
use crate::store::{Store, Tx};
use crate::workspace;

impl Engine {
    /// `to` must not exist. It appears only once the copy is whole.
    pub async fn back_up(&self, to: &Path) -> Result<()> {
        let to = std::path::absolute(to)?;
        ensure!(to.symlink_metadata().is_err(), "{} exists; name a new folder", to.display());
        let parent = to.parent().unwrap_or(&to);
        let parent = parent.canonicalize().with_context(|| format!("there is no folder {}", parent.display()))?;
        ensure!(!parent.starts_with(&self.config.data), "a backup cannot be kept inside the data folder");
        let draft = tempfile::Builder::new()
            .prefix(".loopgate-backup-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(&parent)?;

        // The database first: the files only grow, so they then hold all that it refers to.
        self.store.copy_to(draft.path()).await?;
        hold_approved_runs_in(draft.path()).await?;
        let data = self.config.data.clone();
        tokio::task::spawn_blocking(move || {
            copy_files(&data, draft.path())?;
            flush(draft.path())?;
            fs::rename(draft.path(), &to)?;
            _ = draft.keep();
            Ok(File::open(parent)?.sync_all()?)
        })
        .await?
    }
}

async fn hold_approved_runs_in(copy: &Path) -> Result<()> {
    let store = Store::open(copy, None).await?;
    hold_approved_runs(store.begin().await?).await?;
    store.shrink().await?;
    store.close().await;
    Ok(())
}

/// Does for a PostgreSQL dump, when it is first opened, what [`Engine::back_up`] does for its copy.
pub(super) async fn hold_approved_runs_if_restored(store: &Store) -> Result<()> {
    if !store.read().await?.may_be_restored().await? {
        return Ok(());
    }
    let mut tx = store.begin().await?;
    if tx.mark_as_original().await? { hold_approved_runs(tx).await } else { Ok(()) }
}

async fn hold_approved_runs(mut tx: Tx) -> Result<()> {
    let now = now();
    for key in tx.moving_runs().await? {
        let Some(mut run) = tx.run_by_key(key).await? else { continue };
        run.hold_in_backup(now)?;
        if let Some(append) = run.take_append(now) {
            tx.append(&[&append]).await?;
        }
    }
    Ok(tx.commit().await?)
}

fn copy_files(data: &Path, to: &Path) -> Result<()> {
    for name in ["token", "logs", "scratch", "worktrees"] {
        copy(&data.join(name), &to.join(name))?;
    }
    for entry in unless_missing(fs::read_dir(data.join("checkpoints")))?.into_iter().flatten() {
        let name = Path::new("checkpoints").join(entry?.file_name());
        let _still = unless_missing(workspace::hold_still(&data.join(&name)))?;
        copy(&data.join(&name), &to.join(&name))?;
    }
    Ok(())
}

/// Hooks go on working meanwhile, so anything may vanish.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let copying = || -> io::Result<Vec<_>> {
        let kind = from.symlink_metadata()?.file_type();
        if kind.is_dir() {
            fs::create_dir_all(to)?;
            return fs::read_dir(from)?.map(|entry| Ok(entry?.file_name())).collect();
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
        } else if kind.is_file() {
            fs::copy(from, to)?;
        }
        Ok(Vec::new())
    };
    let names = unless_missing(copying()).with_context(|| format!("cannot copy {}", from.display()))?;
    names.into_iter().flatten().try_for_each(|name| copy(&from.join(&name), &to.join(&name)))
}

#[cfg(target_os = "linux")]
fn flush(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(folder)?)?)
}

#[cfg(not(target_os = "linux"))]
fn flush(_: &Path) -> io::Result<()> {
    rustix::fs::sync();
    Ok(())
}
