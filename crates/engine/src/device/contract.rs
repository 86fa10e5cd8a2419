//! What a provider implements.
//!
//! Providers are thin and trust their arguments: ranges are checked, and lifetimes upheld, once in
//! [`Buffer`](super::Buffer) and the agent. Every call may come from any thread, and leaves that
//! thread's current device as it found it.

use std::any::Any;
use std::ops::Range;
use std::os::fd::OwnedFd;

use super::{AllocOptions, Buffer, CopyOptions, DeviceInfo, GpuStream, ProviderInfo, Streams};
use crate::memory::{Blocks, ErrorKind, Location, Op, Result, bail, check_range};

/// The outcome of opening a vendor's library. It is made once and lives as long as the process.
pub(crate) struct Provider {
    pub(crate) info: ProviderInfo,
    /// One for each of `info.devices`.
    pub(crate) devices: Vec<&'static dyn Device>,
}

impl Provider {
    /// Runs `discover`, which records in the info what it learns on the way, so that a failure
    /// still shows how far it came.
    pub(crate) fn discover<D: Device + 'static>(
        discover: impl FnOnce(&mut ProviderInfo) -> Result<Vec<(DeviceInfo, D)>>,
    ) -> Self {
        let mut provider = Self { info: ProviderInfo::default(), devices: Vec::new() };
        match discover(&mut provider.info) {
            Err(problem) => {
                provider.info.has_failed = problem.kind() != ErrorKind::Unavailable;
                provider.info.problem = Some(problem.to_string());
            }
            Ok(found) if found.is_empty() => {
                provider.info.problem = Some("the driver reports no device".into());
            }
            Ok(found) => {
                for (info, device) in found {
                    provider.info.devices.push(info);
                    provider.devices.push(Box::leak(Box::new(device)));
                }
            }
        }
        let ProviderInfo { library, problem, .. } = &provider.info;
        let devices = provider.devices.len();
        tracing::debug!(?library, devices, problem, "looked for a vendor's devices");
        provider
    }
}

/// The host, or one accelerator.
pub(crate) trait Device: Send + Sync {
    fn location(&self) -> Location;

    /// Its position in its driver's own list, where that may differ from the index of its id.
    fn ordinal(&self) -> Option<usize> {
        None
    }

    /// Allocates `len` bytes, which is never zero. Their contents are unspecified.
    fn allocate(&'static self, len: usize, options: &AllocOptions) -> Result<Box<dyn Memory>>;

    /// The allocation of this device that holds `address`, which may be anything. It starts nothing
    /// on a device that has none.
    fn allocation_holding(&self, _address: usize) -> Result<Option<Range<usize>>> {
        Ok(None)
    }

    /// Wraps memory that the caller allocated, without taking it over.
    ///
    /// # Safety
    /// The range must be this device's memory, and stay so until the result is dropped.
    unsafe fn adopt(&'static self, address: usize, len: usize) -> Result<Box<dyn Memory>>;

    /// Maps `len` bytes that another process exported, for this device's queues. They may live on
    /// another device of the same vendor.
    fn import(&'static self, export: Export, len: usize) -> Result<Box<dyn Memory>>;

    /// Like [`import`](Self::import), for memory that may consist of several allocations. `rest`
    /// fetches the one that holds a later byte, so that few descriptors are open at a time.
    fn import_pieces(
        &'static self,
        first: Export,
        len: usize,
        _rest: &dyn Fn(usize) -> Result<Export>,
    ) -> Result<Box<dyn Memory>> {
        self.import(first, len)
    }

    /// Lets this device's queues copy to and from memory of this process that lives elsewhere: pins
    /// host memory, or maps that of another device for which `ask_peer` said yes.
    ///
    /// # Safety
    /// `memory` must be `len` bytes at `location`, and outlive the result.
    unsafe fn reach(
        &'static self,
        memory: &dyn Memory,
        location: Location,
        len: usize,
    ) -> Result<Reach>;

    /// Asks whether this device can access the memory of the vendor's device `index`, which is
    /// another device of the same driver.
    fn ask_peer(&self, _index: usize) -> Result<PeerAnswer> {
        Ok(PeerAnswer::default())
    }

    /// Runs `work` with the device current, for a library that asks the driver about its memory.
    fn with_context(&self, work: &mut dyn FnMut()) -> Result<()> {
        work();
        Ok(())
    }

    fn streams(&'static self) -> Option<&'static dyn Streams> {
        None
    }

    /// Opens a queue for one thread.
    fn queue(&'static self, options: CopyOptions) -> Result<Box<dyn Queue>>;
}

impl dyn Device {
    /// [`Device::with_context`], for work that has a result.
    pub(crate) fn in_context<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut outcome = None;
        self.with_context(&mut || outcome = Some(work()))?;
        outcome.unwrap_or_else(|| bail!(System, "the device did not run the work"))
    }
}

/// What a driver says of one ordered pair of devices.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PeerAnswer {
    pub(crate) access: bool,
    pub(crate) atomics: Option<bool>,
    /// Whether a fabric (Xe Link, NVLink, XGMI) joins the two.
    pub(crate) fabric: Option<bool>,
}

/// An allocation or a mapping, released on drop. Its calls return once the bytes have arrived, and
/// are never given an empty range.
pub(crate) trait Memory: Any + Send + Sync {
    /// Where it starts, for the queues of its own device.
    fn address(&self) -> usize;

    /// # Safety
    /// `bytes.len()` bytes at `offset` must lie within the memory.
    unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()>;

    /// # Safety
    /// `bytes.len()` bytes at `offset` must lie within the memory.
    unsafe fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()>;

    /// # Safety
    /// `len` bytes at `offset` must lie within the memory.
    unsafe fn fill(&self, offset: usize, len: usize, byte: u8) -> Result<()>;

    /// Describes the memory for [`Device::import`] in another process. May be called many times.
    fn export(&self) -> Result<Export>;

    /// Describes the allocation that holds the byte at `offset`, which lies within the memory.
    fn export_piece(&self, _offset: usize) -> Result<Export> {
        bail!(Unavailable, "this kind of memory is shared in one piece")
    }

    /// A new dma-buf descriptor that the caller owns, and the offset of the memory within it.
    fn dma_buf(&self) -> Result<(OwnedFd, usize)> {
        bail!(Unavailable, "this kind of memory cannot be exported as a dma-buf")
    }

    /// Fails if a library that exports the memory by itself, given its address, would get other
    /// bytes.
    fn check_exportable_by_address(&self) -> Result<()> {
        Ok(())
    }
}

/// A handle on memory, on its way to another process.
pub(crate) struct Export {
    /// Only the provider knows what these mean.
    pub(crate) handle: Vec<u8>,
    /// Where the memory starts within what the handle names.
    pub(crate) offset: usize,
    /// Owned by this value, and passed over a Unix socket.
    pub(crate) fd: Option<OwnedFd>,
}

impl Export {
    /// Where its `len` bytes start, once the allocation that the handle names has been mapped.
    pub(crate) fn address_in(&self, (base, size): (usize, usize), len: usize) -> Result<usize> {
        if check_range(self.offset, len, size).is_err() {
            bail!(
                PeerLost,
                "the peer's device memory does not hold {len} bytes at {}",
                self.offset
            );
        }
        Ok(base + self.offset)
    }
}

/// A device's access to memory that is not its own.
pub(crate) struct Reach {
    /// Where the memory starts, for the device's queues.
    pub(crate) address: usize,
    /// Ends the access when dropped.
    pub(crate) _guard: Option<Box<dyn Send + Sync>>,
}

/// One thread's stream of copies. Batches finish in the order of their submission.
pub(crate) trait Queue: Send {
    /// Why it is slower than it could be, for the reason of a route.
    fn caveat(&self) -> Option<&str> {
        None
    }

    /// Holds a trial of the ways to copy to `remote`, if it needs one, and says what came of it.
    fn try_out(&mut self, _link: Link, _remote: &Buffer) -> Result<Option<String>> {
        Ok(None)
    }

    /// What a trial during [`Self::prepare`] has found against the kernel, for the route's reason.
    fn objection(&self, _link: Link) -> Option<&str> {
        None
    }

    /// The one stream on which all its batches run. It must not be kept beyond the queue.
    fn stream(&self) -> Option<GpuStream> {
        None
    }

    /// Does all the work that can be done before submission. `copies` may be empty.
    fn prepare(&mut self, copies: Copies<'_>) -> Result<Box<dyn Batch>>;

    /// Starts a batch, without allocating. It may be submitted again at any time, even while it runs.
    ///
    /// # Safety
    /// `batch` must come from this queue. It, and the memory that it names, must stay alive until
    /// it has finished.
    unsafe fn submit(&mut self, batch: &dyn Batch) -> Result<Submitted>;

    /// How many `Queued` batches have finished since the last call, their bytes being at the
    /// destination. Never blocks.
    fn reap(&mut self) -> Result<usize>;

    /// Copies the way a simple program would, with one library call for each block and then one
    /// wait. Measured beside transfers as their limit.
    ///
    /// # Safety
    /// The memory that `copies` names must stay alive until the call returns.
    unsafe fn copy_plainly(&mut self, copies: Copies<'_>) -> Result<()>;
}

/// Prepared copies. It may outlive its queue.
pub(crate) trait Batch: Any + Send + Sync {
    /// What will move the bytes, for the name of the route: `memcpy`, `cuda-kernel`.
    fn method(&self) -> &str;

    /// What was learnt only while it was prepared, for the reason of the route.
    fn remark(&self) -> Option<&str> {
        None
    }
}

impl dyn Batch {
    /// Recovers the type that a queue or backend prepared.
    #[inline]
    pub(crate) fn downcast<T: Batch>(&self) -> Result<&T> {
        match (self as &dyn Any).downcast_ref() {
            Some(batch) => Ok(batch),
            None => bail!(InvalidInput, "the transfer was prepared for another route"),
        }
    }
}

/// What became of submitted work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Submitted {
    /// The bytes are at the destination.
    Done,
    /// It is running, and will be reported as finished.
    Queued,
    /// Nothing was started. Try again once earlier work has finished.
    Full,
}

/// What the bytes of a batch cross.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    /// Both ends are in the memory of the queue's device.
    Within,
    /// One end is on another device.
    Peer,
    FromHost,
    ToHost,
}

/// What one batch copies.
#[derive(Clone, Copy)]
pub(crate) struct Copies<'a> {
    pub(crate) op: Op,
    pub(crate) link: Link,
    pub(crate) spans: &'a [Span<'a>],
}

/// The blocks between one pair of buffers, with the addresses of those.
pub(crate) struct Span<'a> {
    pub(crate) local: Range<usize>,
    pub(crate) remote: Range<usize>,
    pub(crate) blocks: Blocks<'a>,
}

impl Copies<'_> {
    pub(crate) fn count(self) -> usize {
        self.spans.iter().map(|span| span.blocks.count()).sum()
    }

    #[inline]
    pub(crate) fn iter(self) -> impl Iterator<Item = BlockCopy> {
        self.spans.iter().flat_map(move |span| {
            span.blocks.iter().map(move |block| {
                let (local, remote) =
                    (span.local.start + block.local, span.remote.start + block.remote);
                let (from, to) = self.op.source_and_destination(local, remote);
                BlockCopy { from, to, len: block.len }
            })
        })
    }

    pub(crate) fn collect(self) -> Box<[BlockCopy]> {
        let mut blocks = Vec::with_capacity(self.count());
        self.iter().for_each(|block| blocks.push(block));
        blocks.into()
    }
}

/// One copy between addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BlockCopy {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) len: usize,
}
