//! Regions, peers and lanes, and the policy that all backends share.
//!
//! An agent *lends* its regions to the peers that load its metadata, and *borrows* those of the
//! peers whose metadata it loads. Two threads serve it: [`service`] moves control messages and
//! keeps the heartbeat, and [`errands`] does whatever may take long inside a driver.

mod borrowing;
mod control;
mod errands;
mod flight;
mod handle;
mod inbox;
mod lane;
mod lending;
mod link;
mod metadata;
mod options;
mod peer;
mod request;
mod service;
mod shared;
mod staging;
mod transfer;
mod window;

pub use handle::{Agent, Region, RegionId};
pub use inbox::Notification;
pub use lane::Lane;
pub use options::{AgentOptions, LaneOptions, Staging};
pub use peer::{Peer, RemoteRegion};
pub use request::{PageRow, Pages, Part, RemotePages};
pub use transfer::{Route, Ticket, Transfer};
