//! The receiving side of a lane, as TCP, UCX and libfabric share it.
//!
//! A target's application never polls for transfers, so [`Threads`] answer them. Notifications wait
//! for the application in a [`mailbox`]. Memory that a library can reach on a peer's behalf is
//! [`Exposed`], and outlasts that peer's threads.

mod caps;
mod exposed;
pub(super) mod mailbox;
#[cfg(test)]
pub(super) mod tests;
mod threads;

pub(super) use exposed::Exposed;
pub(super) use threads::{Duty, DutyId, Threads};
