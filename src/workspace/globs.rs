//! The globs of `watch`, `protect` and `copy`, read as in a `.gitignore`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use globset::{GlobBuilder, GlobSet};

use crate::domain::checks::protect::join_plainly;

/// Matches paths that are relative to the workspace's root.
pub struct Globs {
    wanted: GlobSet,
    unwanted: GlobSet,
    /// The part of each wanted glob before its first wildcard.
    stems: Vec<PathBuf>,
}

impl Globs {
    /// The globs are relative to `workdir`, which is the folder `prefix` of the root.
    pub fn new(globs: &[String], workdir: &Path, prefix: &Path) -> Result<Globs> {
        let (mut wanted, mut unwanted, mut stems) = (GlobSet::builder(), GlobSet::builder(), Vec::new());
        let base = PathBuf::from(globset::escape(&prefix.to_string_lossy()));
        for glob in globs {
            let (set, glob) = match glob.strip_prefix('!') {
                Some(glob) => (&mut unwanted, glob),
                None => (&mut wanted, glob.as_str()),
            };
            let at_any_depth = !glob.trim_end_matches('/').contains('/') && glob != ".";
            let glob = Path::new(glob).strip_prefix(workdir).unwrap_or(Path::new(glob.trim_start_matches('/')));
            let whole = join_plainly(&if at_any_depth { base.join("**") } else { base.clone() }, glob);
            // The second form is for a glob that names a folder.
            for form in [whole.clone(), whole.join("**")] {
                set.add(GlobBuilder::new(&form.to_string_lossy()).literal_separator(true).build()?);
            }
            let literal = glob.iter().take_while(|part| !part.to_string_lossy().contains(['*', '?', '[', '{']));
            stems.push(join_plainly(prefix, &literal.collect::<PathBuf>()));
        }
        stems.retain(|stem| !stem.starts_with(".."));
        Ok(Globs { wanted: wanted.build()?, unwanted: unwanted.build()?, stems })
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.wanted.is_match(path) && !self.unwanted.is_match(path)
    }

    pub fn stems(&self) -> &[PathBuf] {
        &self.stems
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_read_as_in_a_gitignore() {
        for (glob, inside, outside) in [
            ("*.py", "app[1]/a/b.py", "b.py"),
            ("src/*.py", "app[1]/src/b.py", "app[1]/src/a/b.py"),
            ("./src/", "app[1]/src/a/b.py", "app[1]/lib/src/b.py"),
            ("/home/app[1]/src", "app[1]/src/b.py", "app[1]/b.py"),
            ("../lib", "lib/b.py", "app[1]/lib/b.py"),
            (".", "app[1]/b.py", "app[1]/b.log"),
        ] {
            let globs =
                Globs::new(&[glob.into(), "!*.log".into()], Path::new("/home/app[1]"), Path::new("app[1]")).unwrap();
            assert!(globs.matches(Path::new(inside)) && !globs.matches(Path::new(outside)), "{glob}");
        }
    }
}
