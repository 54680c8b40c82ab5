//! Users' stories, told against the real binary.

mod api;
mod support;
mod vectors;
