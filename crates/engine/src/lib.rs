//! One-sided transfers between the host and GPU memory of different processes.
//!
//! An [`Agent`] registers [`Buffer`]s as [`Region`]s and exports its metadata as bytes, which the
//! application carries to another process by any means. Connecting with them gives a [`Peer`]. A
//! [`Lane`] is one thread's path to that peer: it prepares a [`Transfer`] from [`Descriptor`]s once,
//! and posts it any number of times. The peer's application takes no part, except to receive
//! notifications.
//!
//! ```
//! use std::time::Duration;
//!
//! use lanebench_engine::{Agent, Buffer, Descriptor, Location, Op};
//!
//! # fn main() -> lanebench_engine::Result<()> {
//! let timeout = Duration::from_secs(10);
//!
//! // In one process:
//! let target = Agent::new("target")?;
//! let inbox = target.register(&Buffer::allocate(Location::Host, 4096)?)?;
//! let metadata = target.metadata();
//!
//! // In another:
//! let initiator = Agent::new("initiator")?;
//! let outbox = initiator.register(&Buffer::allocate(Location::Host, 4096)?)?;
//! outbox.buffer().write(0, b"hello")?;
//!
//! let peer = initiator.connect(&metadata)?;
//! let remote = peer.region(peer.region_ids()[0])?;
//! let mut lane = peer.lane()?;
//! let block = Descriptor { local: 0, remote: 100, len: 5 };
//! let transfer = lane.prepare(Op::Write, &outbox, &remote, &[block])?;
//! let ticket = lane.post_and_notify(&transfer, b"done")?;
//! lane.wait(ticket, timeout)?;
//!
//! // Back in the first:
//! assert_eq!(target.receive(timeout, |notification| assert_eq!(notification.payload, b"done"))?, 1);
//! let mut word = [0; 5];
//! inbox.buffer().read(100, &mut word)?;
//! assert_eq!(&word, b"hello");
//! # Ok(())
//! # }
//! ```
//!
//! One transfer can span many regions: see [`Pages`] for a cache, and [`Part`] for any other list.
//!
//! For GPU memory, allocate at [`Location::Device`]; [`Vendor::detect`] finds a vendor. Vendor
//! libraries are opened at run time, and a missing one is an [`Error`], never a panic.
//!
//! Routes, fallbacks, peers and memory that is held back are reported as [`tracing`] events, never
//! from a post or a poll that succeeds.
//!
//! An item that is marked **For the benchmark** is public because the `lanebench` program needs it
//! for its yardsticks and reports. It is as stable as the rest, but no transfer calls for it.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::exit)]

// Each module imports only those above it.
mod memory;

mod loader;

mod device;

mod topology;

mod backend;

mod agent;

pub use agent::{
    Agent, AgentOptions, Closed, Ending, Lane, LaneOptions, MAX_NOTIFICATION_LEN, Notification,
    PageRow, Pages, Part, Peer, PeerEvent, PeerEvents, PeerId, PeerState, Region, RegionId,
    RemotePages, RemoteRegion, Route, Staging, Ticket, Transfer,
};
pub use backend::{BackendKind, Traffic};

pub use device::{
    AllocOptions, Buffer, DeviceInfo, GpuCopy, GpuEngine, GpuMark, GpuStream, HostMemory,
    PlainCopy, ProviderInfo, host_cache_bytes,
};
pub use loader::prepare_process;
pub use memory::{Descriptor, DeviceId, Error, ErrorKind, Location, Op, Result, Vendor};
pub use topology::{Iommu, PcieLink, PeerAccess, Placement, Topology};

/// Makes a property test repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
