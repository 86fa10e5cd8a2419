//! What every vendor's copy kernel is given, and when it is used.
//!
//! A kernel reads a list of *entries*, each of which is one block. An entry is cut into *tiles*, and
//! each team of [`TEAM`] threads copies one tile after another, so any number of teams will do.

mod grid;
mod list;
mod portable;
mod tiling;
mod trial;

pub(super) use grid::Grid;
pub(super) use list::Scatter;
#[cfg(test)]
pub(super) use portable::tests::check_kernel;
pub(super) use portable::{KERNEL_NAME, Launch};
pub(super) use trial::Trials;

/// The threads that copy a tile together: a warp.
pub(super) const TEAM: usize = 32;
/// Eight 16-byte words for each thread, all of which are loaded before any is stored.
const TILE_BYTES: usize = TEAM * 8 * 16;
