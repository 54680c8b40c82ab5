//! Stories that need more than Rust, sh and git. `scripts/test-external` installs it and runs them.

#[path = "../stories/support/mod.rs"]
mod support;
