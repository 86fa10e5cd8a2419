//! Finds and opens C libraries at run time.

mod level_zero;
mod library;
mod table;

pub(crate) use level_zero::Installation;
pub use level_zero::prepare_process;
pub(crate) use library::Library;
pub(crate) use table::{c_table, c_text, call};
