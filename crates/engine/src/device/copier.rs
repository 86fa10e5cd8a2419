//! Copies between two buffers of this process.

use std::fmt;
use std::ops::Range;

use super::{Buffer, Copies, Device, GpuCopy, Link, Queue, Span, device_at};
use crate::memory::{Blocks, Descriptor, Homebound, Location, Op, Result, Uuid, bail, check_range};

/// The device that copies between two buffers, and their addresses as it sees them. The addresses
/// are valid as long as the buffers.
pub(crate) struct Bridge {
    pub(crate) device: &'static dyn Device,
    local: Range<usize>,
    remote: Range<usize>,
    link_of_write: Link,
    /// The other GPU, if the link leads to one.
    pub(super) peer: Option<Uuid>,
}

impl Bridge {
    /// The local buffer's device does the copying, unless only the remote one is on a device.
    pub(crate) fn between(local: &Buffer, remote: &Buffer) -> Result<Self> {
        let (copier, link_of_write) = match (local.location(), remote.location()) {
            (Location::File, _) | (_, Location::File) => {
                bail!(Unavailable, "only the POSIX backend copies to and from a file")
            }
            (Location::Host, Location::Host) => (Location::Host, Link::Within),
            (Location::Host, device) => (device, Link::FromHost),
            (device, Location::Host) => (device, Link::ToHost),
            (Location::Device(ours), Location::Device(theirs)) => {
                if ours != theirs && !ours.ask_peer(theirs)?.is_some_and(|answer| answer.access) {
                    bail!(Unavailable, "{ours} has no direct access to {theirs}");
                }
                let same_card = local.info().uuid == remote.info().uuid;
                (local.location(), if same_card { Link::Within } else { Link::Peer })
            }
        };
        let device = device_at(copier)?;
        let range = |buffer: &Buffer| buffer.address_for(device).map(|at| at..at + buffer.size());
        let peer = (link_of_write == Link::Peer).then(|| remote.info().uuid);
        Ok(Self { device, local: range(local)?, remote: range(remote)?, link_of_write, peer })
    }

    /// `blocks` must lie within the two buffers.
    #[inline]
    pub(crate) fn span<'a>(&self, blocks: Blocks<'a>) -> Span<'a> {
        Span { local: self.local.clone(), remote: self.remote.clone(), blocks }
    }

    /// `spans` must come from bridges that are [like](Self::is_like) this one.
    #[inline]
    pub(crate) fn copies<'a>(&self, op: Op, spans: &'a [Span<'a>]) -> Copies<'a> {
        Copies { op, link: self.link(op), spans }
    }

    #[inline]
    pub(crate) fn link(&self, op: Op) -> Link {
        match (op, self.link_of_write) {
            (Op::Read, Link::FromHost) => Link::ToHost,
            (Op::Read, Link::ToHost) => Link::FromHost,
            (_, link) => link,
        }
    }

    /// Whether one batch can serve both.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.device.location(), self.link_of_write, self.peer)
            == (other.device.location(), other.link_of_write, other.peer)
    }
}

/// **For the benchmark.** Copies between two buffers the way a simple program would: `memcpy`, or
/// one driver call for each block and then a wait. No agent takes part, so its speed is a yardstick
/// for transfers.
pub struct PlainCopy {
    queue: Homebound<Box<dyn Queue>>,
    bridge: Bridge,
    local: Buffer,
    remote: Buffer,
}

impl PlainCopy {
    /// Prepares to copy between `local` and `remote`, which may be the same buffer.
    pub fn between(local: &Buffer, remote: &Buffer) -> Result<Self> {
        let bridge = Bridge::between(local, remote)?;
        let queue = bridge.device.queue(GpuCopy::Engine.into())?.into();
        Ok(Self { queue, bridge, local: local.clone(), remote: remote.clone() })
    }

    /// Copies the blocks, none of which may be empty, and returns once they have arrived. Where
    /// a destination overlaps a source or another destination, it gets unspecified bytes.
    pub fn copy(&mut self, op: Op, descriptors: &[Descriptor]) -> Result<()> {
        for descriptor in descriptors {
            check_range(descriptor.local, descriptor.len, self.local.size())?;
            check_range(descriptor.remote, descriptor.len, self.remote.size())?;
            if descriptor.len == 0 {
                bail!(InvalidInput, "a plain copy takes no empty descriptor");
            }
        }
        let spans = [self.bridge.span(Blocks::Listed(descriptors))];
        // SAFETY: the ranges were checked against the buffers, which `self` keeps alive.
        unsafe { self.queue.copy_plainly(self.bridge.copies(op, &spans)) }
    }
}

impl fmt::Debug for PlainCopy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("PlainCopy").field(&self.local).field(&self.remote).finish()
    }
}
