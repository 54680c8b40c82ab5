//! Users' stories, told against the real binary.

mod agents;
mod api;
mod support;
mod vectors;
