//! Opens C libraries at run time, for lanebench's engine and its program. It has no stable API.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::exit)]

mod cpp_runtime;
pub mod cuda;
mod ld_conf;
mod library;
mod search_path;
mod table;

pub use cpp_runtime::settle_cpp_runtime;
pub use library::{Library, Missing};
pub use search_path::{BUILT_IN, Place, SearchPath};
pub use table::c_text;
