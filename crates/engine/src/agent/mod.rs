//! Regions, peers and lanes, and the policy that all backends share.
//!
//! An agent *lends* its regions to the peers that load its metadata, and *borrows* those of the
//! peers whose metadata it loads. Two threads serve it: [`service`] moves control messages and
//! keeps the heartbeat, and [`errands`] does whatever may take long inside a driver. A third,
//! [`progress`], is optional.

mod borrowing;
mod control;
mod errands;
mod exit;
mod handle;
mod inbox;
mod lane;
mod lending;
mod link;
mod metadata;
mod options;
mod peer;
mod progress;
mod request;
mod roster;
mod service;
mod shared;
mod staging;
mod transfer;
mod usage;

pub use handle::{Agent, Region, RegionId};
pub use inbox::{MAX_NOTIFICATION_LEN, Notification};
pub use lane::{Closed, Ending, Lane};
pub use options::{AgentOptions, LaneOptions, Staging};
pub use peer::{Peer, RemoteRegion};
pub use request::{PageRow, Pages, Part, RemotePages};
pub use roster::{PeerEvent, PeerEvents, PeerId, PeerState};
pub use transfer::{Route, Ticket, Transfer};
