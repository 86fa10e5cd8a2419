//! Finds and opens C libraries at run time.

mod level_zero;

pub(crate) use lanebench_loader::{Library, c_table, c_text, call};
pub(crate) use level_zero::Installation;
pub use level_zero::prepare_process;
