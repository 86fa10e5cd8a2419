//! Finds and opens C libraries at run time.

mod level_zero;

pub(crate) use lanebench_loader::{Library, Missing, c_table, c_text, call};
pub(crate) use level_zero::Installation;
pub use level_zero::prepare_process;

use crate::memory::{Error, error};

/// Not a `From`, which would make the loader's type a part of the public API.
pub(crate) fn unavailable(cause: Missing) -> Error {
    error!(Unavailable, "{cause}")
}
