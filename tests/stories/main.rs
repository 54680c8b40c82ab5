//! Users' stories, told against the real binary.

mod agents;
mod api;
mod checks;
mod cli;
mod faults;
mod keeping;
mod learning;
mod queues;
mod runs;
mod support;
mod telemetry;
mod vectors;
mod workspaces;
