//! The rules of the product, with no I/O and no clock.

#[macro_use]
mod schema;

pub mod call;
pub mod checks;
pub mod files;
pub mod gate;
pub mod input;
pub mod prompt;
pub mod spec;
pub mod step;
pub mod text;
pub mod time;
pub mod usage;
