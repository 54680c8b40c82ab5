//! What the state machine knows of a workspace. A checkpoint is named by its git tree id.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Where a run's hooks work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// `workdir`, or the matching folder in the worktree.
    pub dir: PathBuf,
    /// The checkpoint that precedes the first hook.
    pub start: String,
    pub branch: Option<String>,
}

/// What one act did to the workspace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ActChange {
    /// The checkpoint before the act.
    pub before: String,
    /// The checkpoint after it.
    pub after: String,
    /// How many files differ between the two.
    pub changed: usize,
    /// Names all that acts have changed since the start, leaving out what only verify wrote. Null if that is nothing.
    pub edits: Option<String>,
    /// Names the part of `edits` that matches `watch`: the state behind `stalled`. Null if that is nothing.
    pub state: Option<String>,
    /// `watch` matches no file, so the state says nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unwatched: bool,
}

/// The workspace after a pass, compared with the start.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    /// The checkpoint of the files as verify left them.
    pub tree: String,
    /// Protected files that were changed or removed, and runner settings that were added.
    pub touched: Vec<String>,
    /// A unified diff of those, bounded in size.
    pub diff: String,
}

/// The result, as committed on a worktree's branch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sealed {
    /// Null for a run that works in place.
    pub commit: Option<String>,
    /// The user's untracked files that no act changed, which the commit leaves out.
    pub left_out: Vec<String>,
}

/// A restore that was carried out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Restored {
    /// The checkpoint that the files now match.
    pub to: String,
    /// The checkpoint taken just before. Restoring it undoes this restore.
    pub undo: String,
    pub by: String,
}

/// A result that was brought into its `workdir`.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Merged {
    pub branch: String,
    /// The top of the checkout, or the plain folder.
    #[schema(value_type = String)]
    pub folder: PathBuf,
    /// The files that were written or removed.
    pub files: Vec<String>,
    /// Where the checked-out branch has moved. Null for a plain folder, and if there was nothing to merge.
    pub commit: Option<String>,
    /// The result was built on uncommitted edits, which are now in the history as a commit of their own.
    pub commits_your_edits: bool,
}
