//! What every emulated driver is made of. This code runs inside an installed shared library.

mod deferred;
mod faults;
mod memory;
pub(crate) mod record;
pub(crate) mod settings;

pub use deferred::Deferred;
pub use faults::{BusFault, Faults, PeerFault, hang};
pub use memory::{AddressMap, Pages, PagesName, Reservation};
pub use record::{at_exit, count, violation};
pub use settings::config;
