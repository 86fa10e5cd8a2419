//! The machine behind both the CUDA and the HIP library, whose APIs mirror each other.
//!
//! A *card* is a GPU as every process knows it. An *ordinal* is its number in one process.

mod call;
mod config;
mod devices;
mod memory;
mod status;
mod streams;
mod vmm;

use std::collections::{BTreeMap, HashSet};

pub(crate) use call::{LAST_FAILURE, Out, c_functions, call, misuse, refuse};
pub(crate) use config::CONFIG;
pub use config::{GpuConfig, Stall};
pub(crate) use memory::{IpcHandle, Window};
pub(crate) use status::{Failure, Outcome, Status};
pub(crate) use streams::Halt;
pub(crate) use vmm::GRANULARITY;

use crate::driver::{AddressMap, Reservation};

/// Names a stream, an event, a module or physical memory. None is ever used twice.
pub(crate) type Handle = usize;

/// One process's state.
#[derive(Default)]
pub(crate) struct Gpu {
    /// The card of each ordinal. Empty until the driver has started.
    cards: Vec<usize>,
    /// Each thread's stack of current cards.
    current: BTreeMap<libc::pthread_t, Vec<usize>>,
    /// Pairs of a card and a peer whose memory it has mapped.
    enabled_peers: HashSet<(usize, usize)>,
    lost_cards: HashSet<usize>,
    regions: AddressMap<memory::Region>,
    reservations: AddressMap<Reservation>,
    physical: BTreeMap<Handle, vmm::Physical>,
    streams: BTreeMap<Handle, streams::Stream>,
    events: BTreeMap<Handle, streams::Event>,
    /// Work has hung or failed, so the application may be right to free nothing.
    wedged: bool,
    last_handle: Handle,
}

impl Gpu {
    pub(crate) fn new_handle(&mut self) -> Handle {
        self.last_handle += 0x10;
        self.last_handle
    }

    /// What the application should have released by now.
    fn leaks(&self) -> Vec<String> {
        let mut leaks = Vec::new();
        for (_, len, region) in self.regions.iter() {
            leaks.push(format!("{len} bytes of {}", region.describe()));
        }
        leaks.extend(self.reservations.iter().map(|(_, len, _)| format!("{len} reserved bytes")));
        leaks.extend(self.physical.keys().map(|_| "a handle on physical memory".into()));
        leaks.extend(self.events.keys().map(|_| "an event".into()));
        // An application may keep one stream for each card until it exits.
        let mut with_stream = HashSet::new();
        let spare = self.streams.values().filter(|stream| !with_stream.insert(stream.card));
        leaks.extend(spare.map(|stream| format!("a stream on card {}", stream.card)));
        leaks
    }
}
