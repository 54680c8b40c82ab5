//! Checkpoints, protected checks and worktrees, on the git command line.
