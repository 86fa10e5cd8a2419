//! Finds and opens C libraries at run time.

mod library;
mod table;

pub(crate) use library::Library;
pub(crate) use table::c_table;
