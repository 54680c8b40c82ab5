//! Stories that need more than Rust, sh and git. `scripts/test-external` installs it and runs them.

mod agents;
mod confinement;
mod examples;
mod metrics;
mod postgres;
mod runners;
#[path = "../stories/support/mod.rs"]
mod support;
mod syncs;
