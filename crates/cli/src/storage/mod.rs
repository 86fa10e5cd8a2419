//! The storage that a run reads and writes, and what it leaves behind there: nothing.

mod cache;
mod data_file;
mod objects;
mod s3;
mod shelf;
mod tls;
mod user_files;

pub(crate) use cache::{Counters, describe};
pub(crate) use data_file::DataFile;
pub(crate) use objects::{ObjectNames, ObjectRemoval};
pub(crate) use shelf::Shelf;
pub(crate) use user_files::fit_to_user_files;
