//! The state machine against a simulated world, with no I/O and no waiting.

mod episodes;
mod properties;
mod stories;
mod world;
