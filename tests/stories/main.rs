//! Users' stories, told against the real binary.

mod access;
mod agents;
mod api;
mod checks;
mod cli;
mod faults;
mod git_settings;
mod hidden_edits;
mod keeping;
mod learning;
mod limits;
mod merging;
mod page;
mod pushes;
mod queues;
mod runs;
mod support;
mod telemetry;
mod upgrades;
mod vectors;
mod wakes;
mod workers;
mod workspaces;
