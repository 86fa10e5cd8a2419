//! Opens C libraries at run time, for lanebench's engine and its program. It has no stable API.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::exit)]

mod library;
mod table;

pub use library::{Library, Missing};
pub use table::c_text;
