//! Plain types and small primitives that every layer shares.

mod blocks;
mod descriptor;
mod error;
mod location;
mod random;
mod sync;
mod vector;

pub(crate) use blocks::{Blocks, Paged, Picked};
pub(crate) use descriptor::check_range;
pub use descriptor::{Descriptor, Op};
pub(crate) use error::{Context, bail, error};
pub use error::{Error, ErrorKind, Result};
pub use location::{DeviceId, Location, Vendor};
pub(crate) use location::{MemoryInfo, Uuid};
pub(crate) use random::random;
pub(crate) use sync::{Backoff, TryOnce, lock};
pub(crate) use vector::vectorised;
