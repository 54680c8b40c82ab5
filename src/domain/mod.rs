//! The rules of the product, with no I/O and no clock.

#[macro_use]
mod schema;
#[macro_use]
mod words;

pub mod call;
pub mod checks;
pub mod csv;
pub mod decision;
pub mod event;
pub mod files;
pub mod gate;
pub mod input;
pub mod job;
mod median;
pub mod named;
mod nesting;
pub mod notice;
pub mod optimize;
pub mod prompt;
pub mod question;
pub mod queue;
pub mod recipient;
pub mod reflexion;
pub mod refusal;
pub mod run;
pub mod spec;
pub mod step;
pub mod text;
pub mod time;
pub mod token;
pub mod usage;
pub mod wake;
pub mod wording;
