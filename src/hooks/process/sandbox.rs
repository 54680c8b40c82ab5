//! Confines a hook's writes, and hides the data folder from it, with bubblewrap.

use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::Launch;
use crate::domain::call::Phase;
use crate::domain::input::Invalid;
use crate::domain::spec::Spec;
use crate::hooks::environment::find_program;
use crate::hooks::logs::create_private;
use crate::hooks::{Call, Hooks};

/// Its own process table keeps a hook from reading loopgate's environment and open files through `/proc`.
const BASE: [&str; 10] =
    ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-pid", "--cap-drop", "ALL"];

/// bubblewrap's path, once it has been seen to work here.
fn bubblewrap() -> Result<&'static Path, String> {
    static WORKING: OnceLock<PathBuf> = OnceLock::new();
    if let Some(program) = WORKING.get() {
        return Ok(program);
    }
    let program = find_program("bwrap", std::env::var_os("PATH").as_deref())
        .ok_or("needs Linux with bubblewrap, and `bwrap` is not on PATH; install the `bubblewrap` package")?;
    let trial = Command::new(&program).args(BASE).args(["/bin/sh", "-c", ":"]).stdin(Stdio::null()).output();
    let trial = trial.map_err(|error| format!("cannot start {}: {error}", program.display()))?;
    if !trial.status.success() {
        let said = String::from_utf8_lossy(&trial.stderr);
        return Err(format!("bubblewrap does not work here; it needs user namespaces ({})", said.trim()));
    }
    Ok(WORKING.get_or_init(|| program))
}

/// Refuses a spec whose sandbox cannot be set up on this machine.
pub fn preflight(spec: &Spec, data: &Path) -> Result<(), Invalid> {
    let Some(writable) = spec.sandbox_writable() else { return Ok(()) };
    bubblewrap().map_err(|why| Invalid::new("sandbox", why))?;
    for (index, path) in writable.iter().enumerate() {
        resolve(path, spec, data).map_err(|why| Invalid::new(&format!("sandbox.writable.{index}"), why))?;
    }
    Ok(())
}

/// The real place of a path in `writable`.
///
/// `None` for one inside the workspace: it is writable anyway, and a hook could replace it with a link to anywhere.
fn resolve(path: &Path, spec: &Spec, data: &Path) -> Result<Option<PathBuf>, String> {
    let workspace = spec.workdir.as_deref();
    let placed = match (path.strip_prefix("~"), workspace) {
        (Ok(rest), _) => dirs::home_dir().ok_or("cannot expand `~` without a home folder")?.join(rest),
        (Err(_), Some(workspace)) => workspace.join(path),
        (Err(_), None) if path.is_absolute() => path.into(),
        (Err(_), None) => return Err("must be an absolute path, or lie beside a `workdir`".into()),
    };
    let climbs = placed.components().any(|part| part == Component::ParentDir);
    // With a worktree, only a relative path means the workspace: `workdir` itself is outside it.
    let inside = workspace.is_some_and(|workspace| placed.starts_with(workspace));
    if inside && !climbs && (!spec.worktree || placed.ends_with(path) && path.is_relative()) {
        return Ok(None);
    }
    let real = placed.canonicalize().map_err(|error| format!("cannot use {}: {error}", placed.display()))?;
    if real.starts_with(data) {
        return Err(format!("{} is in loopgate's data folder, which a sandbox hides", real.display()));
    }
    Ok(Some(real))
}

/// The words to put before a command to confine it. None without a sandbox.
pub(super) fn command_line(hooks: &Hooks, call: &Call, launch: &Launch, exchange: &Path) -> io::Result<Vec<OsString>> {
    let spec = &call.site.spec;
    let Some(asked) = spec.sandbox_writable() else { return Ok(Vec::new()) };
    let refuse = |why| io::Error::other(format!("sandbox: {why}"));
    let program = bubblewrap().map_err(refuse)?;
    // One folder for the run, so that the commands of a verify list can meet at a socket in it.
    let temporary = hooks.logs().scratch(call.site.run).join("tmp");
    create_private(&temporary)?;

    // Not `launch.dir`, which for an agent's held call is wherever the agent chose.
    let held = call.request.phase == Phase::ToolCall;
    let workspace = call.dir.filter(|_| !held).or(call.site.dir.as_deref());
    let workspace = workspace.map_or_else(|| hooks.logs().scratch(call.site.run).join("work"), PathBuf::from);
    let mut writable = vec![exchange.to_owned()];
    for path in asked {
        writable.extend(resolve(path, spec, &hooks.data).map_err(refuse)?);
    }
    let existing = |path: &PathBuf| path.canonicalize().ok();
    writable.extend([&workspace].into_iter().chain(&call.site.writable).chain(&launch.writable).filter_map(existing));

    let mut mounts = vec![("--bind", Some(temporary), PathBuf::from("/tmp"))];
    mounts.extend(launch.readable.iter().filter_map(existing).map(|path| ("--ro-bind", Some(path.clone()), path)));
    mounts.extend(writable.into_iter().map(|path| ("--bind", Some(path.clone()), path)));
    mounts.push(("--tmpfs", None, hooks.data.clone()));
    // The deeper mount wins: the data folder is hidden inside a writable one, and a worktree shows inside that.
    mounts.sort_by_key(|(_, _, target)| target.components().count());

    let mut words: Vec<OsString> = vec![program.into()];
    words.extend(BASE.map(OsString::from));
    for (option, source, target) in mounts {
        let whole = target.parent().is_none();
        words.push(option.into());
        words.extend(source.into_iter().chain([target]).map(OsString::from));
        if whole {
            words.extend(["--dev", "/dev", "--proc", "/proc"].map(OsString::from));
        }
    }
    words.extend([
        "--remount-ro".into(),
        hooks.data.clone().into(),
        "--chdir".into(),
        launch.dir.canonicalize()?.into(),
    ]);
    words.extend(["--setenv", "TMPDIR", "/tmp", "--"].map(OsString::from));
    Ok(words)
}
