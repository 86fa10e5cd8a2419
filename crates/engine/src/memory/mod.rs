//! Plain types and small primitives that every layer shares.

mod blocks;
mod descriptor;
mod error;
mod fork;
pub(crate) mod limits;
mod location;
mod patience;
mod random;
mod sync;
mod vector;
mod waker;

pub(crate) use blocks::{Blocks, Paged, Picked};
pub(crate) use descriptor::check_range;
pub use descriptor::{Descriptor, Op};
pub(crate) use error::{Context, bail, error};
pub use error::{Error, ErrorKind, Result};
pub(crate) use fork::{Birthplace, Homebound};
pub use location::{DeviceId, Location, Vendor};
pub(crate) use location::{MemoryInfo, Uuid};
pub(crate) use patience::Patience;
pub(crate) use random::random;
pub(crate) use sync::{Backoff, TryOnce, lock, try_lock};
pub(crate) use vector::vectorised;
pub(crate) use waker::{Waker, await_news, duplicate};
