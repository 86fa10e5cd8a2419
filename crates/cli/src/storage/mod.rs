//! The storage that a run reads and writes, and what it leaves behind there: nothing.

mod cache;
mod data_file;
mod objects;
mod s3;
mod user_files;

use std::hash::{BuildHasher, RandomState};

pub(crate) use cache::{Counters, describe};
pub(crate) use data_file::DataFile;
pub(crate) use objects::{ObjectNames, ObjectRemoval};
pub(crate) use user_files::fit_to_user_files;

/// Differs from call to call, and from process to process.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}
