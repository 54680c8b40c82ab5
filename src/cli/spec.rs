//! A spec from a file and flags, with its paths made absolute.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use serde_json::{Value, json};

use super::document::Document;
use super::exit::usage;
use super::flags::{Overrides, SpecFlags};
use crate::api::problem::Problem;
use crate::domain::input::{self, Invalid};
use crate::domain::spec::Spec;

/// What `init` writes, and `run` reads when it is given nothing else.
pub const DEFAULT_FILE: &str = "loopgate.toml";

#[derive(Args, Default)]
pub struct SpecArgs {
    /// A TOML or JSON spec, or - for stdin [default: loopgate.toml, unless --verify is given]
    #[arg(value_name = "SPEC")]
    pub file: Option<PathBuf>,
    /// Another way to give SPEC
    #[arg(long, value_name = "SPEC", conflicts_with = "file")]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub flags: SpecFlags,
}

/// A valid spec, as yet without its defaults, and where each part of it came from.
pub struct Loaded {
    pub spec: Spec,
    pub sources: Sources,
}

pub struct Sources {
    pub document: Option<Document>,
    overrides: Overrides,
}

impl SpecArgs {
    /// The file to read, if any.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_deref().or(self.config.as_deref()).or(default_file(&self.flags))
    }

    pub fn load(&self) -> anyhow::Result<Loaded> {
        load(self.path(), &self.flags)
    }
}

/// The file to read when none is named, if any.
pub fn default_file(flags: &SpecFlags) -> Option<&'static Path> {
    Some(Path::new(DEFAULT_FILE)).filter(|file| flags.verify.is_empty() && file.exists())
}

pub fn load(file: Option<&Path>, flags: &SpecFlags) -> anyhow::Result<Loaded> {
    let document = file.map(Document::open).transpose()?;
    let mut value = document.as_ref().map_or(Ok(json!({})), Document::value)?;
    let Value::Object(fields) = &mut value else {
        return Err(usage("a spec is a table, such as {\"verify\": \"make\"}"));
    };
    // Editors find the JSON Schema by it.
    fields.shift_remove("$schema");
    let sources = Sources { overrides: flags.apply(&mut value)?, document };
    if file.is_none() && value["verify"].is_null() {
        return Err(usage(
            "there is no check to run; give --verify COMMAND or a spec file, which `loopgate init` writes",
        ));
    }
    let mut spec: Spec = input::from_value(value).map_err(|invalid| sources.blame(&invalid))?;
    place(&mut spec, file)?;
    if flags.no_workdir {
        spec.workdir = None;
    }
    spec.clone().freeze().map_err(|invalid| sources.blame(&invalid))?;
    Ok(Loaded { spec, sources })
}

/// Makes paths absolute. `workdir` starts at the spec file's folder, and defaults to the current one.
pub fn place(spec: &mut Spec, file: Option<&Path>) -> anyhow::Result<()> {
    let here = std::env::current_dir().context("cannot find the current folder")?;
    // A pipe, as from `<(…)`, has no folder to speak of.
    let folder = file.filter(|file| file.is_file() && !file.starts_with("/dev")).and_then(Path::parent);
    let workdir = match &spec.workdir {
        Some(written) => here.join(folder.unwrap_or(&here)).join(from_home(written)).components().collect(),
        None => here,
    };
    spec.lessons_page = spec.lessons_page.as_deref().map(from_home);
    spec.workdir = Some(workdir);
    Ok(())
}

fn from_home(path: &Path) -> PathBuf {
    path.strip_prefix("~").ok().and_then(|rest| Some(dirs::home_dir()?.join(rest))).unwrap_or_else(|| path.into())
}

/// In TOML, a line added at the end of a file lands in its last table.
fn misplaced(invalid: &Invalid) -> Option<Invalid> {
    let is_unknown = |invalid: &Invalid| invalid.message.starts_with("unknown field");
    let [table, key] = &invalid.path[..] else { return None };
    let is_top_level = || !input::from_value::<Spec>(json!({key: null})).is_err_and(|fault| is_unknown(&fault));
    let message = format!("unknown field `{key}` here; it belongs at the top, outside `{table}`");
    (is_unknown(invalid) && is_top_level()).then(|| Invalid { message, ..invalid.clone() })
}

impl Sources {
    pub fn of_flags(overrides: Overrides) -> Sources {
        Sources { document: None, overrides }
    }

    /// The error to report: it names the flag, or points at the line.
    pub fn blame(&self, invalid: &Invalid) -> anyhow::Error {
        let in_file =
            || self.document.as_ref().map(|document| document.blame(misplaced(invalid).as_ref().unwrap_or(invalid)));
        self.overrides.blame(invalid).or_else(in_file).unwrap_or_else(|| invalid.clone().into())
    }

    /// The same for the API's refusal of the spec. Any other error stays as it is.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(Problem { pointer: Some(pointer), detail, .. }) = error.downcast_ref() else { return error };
        let path: Vec<_> = pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")).collect();
        let message = detail.strip_prefix(&format!("{}: ", path.join("."))).unwrap_or(detail).into();
        self.blame(&Invalid { path, message, syntax_at: None })
    }
}
