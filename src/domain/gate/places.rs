//! Whose a path is: the agent's, the user's or loopgate's. Paths are compared as text.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::word::{COMPUTED, FRESH_TEMP};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Places {
    /// The folder in which the agent works. It may lie inside `data`.
    pub workspace: PathBuf,
    /// The folder that the spec names. It is `workspace` too, unless that is a worktree.
    pub users_folder: Option<PathBuf>,
    /// loopgate's data folder.
    pub data: PathBuf,
    pub home: Option<PathBuf>,
    /// Folders for temporary files.
    pub temp: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Workspace,
    Temp,
    Data,
    Elsewhere,
    /// It is computed.
    Unknown,
}

impl Places {
    /// The absolute path, without `.` and `..`, that `path` names when seen from `start`.
    pub fn resolve(&self, start: &Path, path: &Path) -> Option<PathBuf> {
        let text = path.to_string_lossy();
        let whole = match path.strip_prefix("~") {
            _ if text.starts_with(COMPUTED) => return None,
            Ok(rest) => self.home.as_ref()?.join(rest),
            // Another user's home.
            Err(_) if text.starts_with('~') => Path::new("/").join(path),
            Err(_) => start.join(path),
        };
        let mut resolved = PathBuf::new();
        for component in whole.components() {
            match component {
                Component::ParentDir => drop(resolved.pop()),
                Component::CurDir => {}
                other => resolved.push(other),
            }
        }
        Some(resolved)
    }

    pub fn place_of(&self, path: Option<&Path>) -> Place {
        let Some(path) = path else { return Place::Unknown };
        // Either folder may lie in the other; the inner one counts.
        let in_data = path.starts_with(&self.data);
        if path.starts_with(&self.workspace) && (!in_data || self.workspace.starts_with(&self.data)) {
            Place::Workspace
        } else if in_data {
            Place::Data
        } else if path.starts_with(FRESH_TEMP) || self.temp.iter().any(|temp| self.is_throwaway(path, temp)) {
            Place::Temp
        } else {
            Place::Elsewhere
        }
    }

    /// Whether the agent works among the user's own files.
    pub fn in_place(&self) -> bool {
        self.users_folder.as_ref() == Some(&self.workspace)
    }

    /// Where the user's own folders lie in `temp`, what lies around them is no throwaway; nor is all of `temp`.
    fn is_throwaway(&self, path: &Path, temp: &Path) -> bool {
        let Some(top) = path.strip_prefix(temp).ok().and_then(|rest| rest.iter().next()) else { return false };
        let beside_it = |kept: &PathBuf| kept.parent() == Some(temp) || kept.starts_with(temp.join(top));
        let named = !top.to_string_lossy().starts_with(['*', COMPUTED]);
        named && !self.users_folder.iter().chain(&self.home).chain([&self.data]).any(beside_it)
    }
}
