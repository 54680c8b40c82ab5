//! A durable control plane for agent loops: gather, act, verify, repeat.
//!
//! Imports point one way: `cli` → `api`, `ui` → `engine` → `store`, `hooks`, `workspace` → `telemetry` → `domain`.

pub mod api;
pub mod cli;
pub mod domain;
pub mod engine;
pub mod hooks;
pub mod store;
pub mod telemetry;
pub mod ui;
pub mod workspace;
