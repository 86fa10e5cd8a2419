//! What a row measures: a transfer library, behind one interface for the loop and the verifier.

mod cache;
mod confine;
mod cuda;
mod faulty;
mod installed;
mod lane_memory;
mod memory;
mod native;
mod nixl;
mod nvshmem;

use std::time::Duration;

use anyhow::{Result, bail};
pub(crate) use confine::confinement;
pub(crate) use cuda::Decoder;
pub(crate) use faulty::Fault;
pub(crate) use lane_memory::{lane_bytes, small_pools};
use lanebench_engine::{Buffer, Descriptor, Location, Op, PlainCopy};
use serde::{Deserialize, Serialize};

use crate::plan::{RankPlan, Slices, Stream};
use crate::result::{Link, Route};
use crate::settings::{Settings, WorkerType};
use crate::storage::{DataFile, ObjectNames};
use crate::workload::Tensor;

/// Comes before any vendor's library is opened, whose C++ runtime may be too old for the worker's.
pub(crate) fn prepare(settings: &Settings) {
    if settings.workload().transport.worker_type != WorkerType::Native {
        let named = settings.local().nixl.nixl_library.as_deref();
        let beside = named.and_then(|file| Some(std::path::absolute(file).ok()?.parent()?.into()));
        lanebench_loader::settle_cpp_runtime(
            installed::environments_lib().into_iter().chain(beside),
        );
    }
}

/// Starts the library that the settings name, for a rank whose buffers will be at `locations`.
pub(crate) fn start(
    settings: &Settings,
    rank: &RankPlan,
    locations: &[Location],
) -> Result<Box<dyn Worker>> {
    match settings.workload().transport.worker_type {
        WorkerType::Native => Ok(Box::new(native::Native::start(settings, &rank.name())?)),
        WorkerType::Nixl => Ok(Box::new(nixl::NixlWorker::start(settings, rank, locations)?)),
        WorkerType::Nvshmem => {
            Ok(Box::new(nvshmem::NvshmemWorker::start(settings, rank, locations)?))
        }
    }
}

/// One rank's instance of a library.
pub(crate) trait Worker {
    /// What the other ranks need from rank 0 before they can allocate.
    fn greeting(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    /// Called on all of the `ranks` at once, with the greeting of rank 0.
    fn join(&mut self, _greeting: &[u8], _ranks: usize) -> Result<()> {
        Ok(())
    }

    /// Whether peers get nowhere unless `receive` is called all the time.
    fn needs_polling(&self) -> bool {
        false
    }

    /// Allocates and registers the regions of the rank's next buffer.
    fn allocate(&mut self, location: Location, sizes: &[usize]) -> Result<Vec<Buffer>>;

    /// Registers a file as the rank's next region.
    fn attach(&mut self, _file: &DataFile) -> Result<()> {
        bail!("this worker cannot reach files")
    }

    /// Opens store number `index`, which is no file. Returns the host memory that stands for it as
    /// the rank's next region: see [`Lane::exchange_with_mirror`].
    fn mirror(&mut self, _index: usize, _size: usize) -> Result<Buffer> {
        bail!("this worker can reach neither volumes nor objects")
    }

    /// The objects that its lanes write.
    fn objects(&self) -> Option<ObjectNames> {
        None
    }

    /// What other ranks need to reach all the buffers.
    fn metadata(&mut self) -> Result<Vec<u8>>;

    fn connect(&mut self, rank: usize, metadata: &[u8]) -> Result<()>;

    /// Opens the lane of a stream that starts here and leads to a connected rank.
    fn lane(&mut self, stream: &Stream, slices: Slices) -> Result<Box<dyn Lane>>;

    /// Passes on the notifications that have arrived, without waiting.
    fn receive(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Result<()>;

    /// Lets go of the other ranks' memory. The lanes have been dropped.
    fn disconnect(&mut self);
}

/// What the timed loop drives: numbered slots, each of which holds a request.
pub(crate) trait Poster: Send {
    /// Builds the request of a slot, in place of any that was there. Slots are first filled in order.
    fn prepare(&mut self, slot: usize, op: Op, descriptors: &[Descriptor]) -> Result<()>;

    /// The same for whole pages, whose local and remote numbers are at hand too.
    fn prepare_pages(
        &mut self,
        slot: usize,
        op: Op,
        descriptors: &[Descriptor],
        _pages: [&[u32]; 2],
    ) -> Result<()> {
        self.prepare(slot, op, descriptors)
    }

    /// Starts a request that is not in flight. Returns true if it is complete already.
    fn post(&mut self, slot: usize, notification: Option<&[u8]>) -> Result<bool>;

    /// Whether the bytes of a posted request are at their destination. Never waits.
    fn poll(&mut self, slot: usize) -> Result<bool>;

    /// The part of the path that holds up the requests in flight, if that is known.
    fn waits_for(&self) -> Option<String> {
        None
    }

    /// Sleeps until a request may have completed, where that is better than polling. Returns false
    /// at once where it is not.
    fn rest(&mut self, _at_most: Duration) -> Result<bool> {
        Ok(false)
    }

    /// The direction of a slot's latest request, if that changes from post to post.
    fn op_of(&self, _slot: usize) -> Option<Op> {
        None
    }

    /// Registers the local memory anew, for the requests that are prepared from now on.
    fn reregister(&mut self) -> Result<()> {
        Ok(())
    }
}

/// One thread's path to another rank.
pub(crate) trait Lane: Poster {
    /// Drops the requests of all slots.
    fn clear(&mut self);

    /// Tells, once for a ring, what the numbers of its pages stand for.
    fn describe_pages(&mut self, _tensors: &[Tensor]) -> Result<()> {
        Ok(())
    }

    /// What became of the request in a slot.
    fn describe(&self, slot: usize) -> Result<Described>;

    /// What each network connection has carried so far, if the library tells.
    fn traffic(&self) -> Vec<Link> {
        Vec::new()
    }

    /// Registers a file, to which the slot's next request goes in place of the lane's own.
    fn open_file(&mut self, _slot: usize, _file: DataFile) -> Result<()> {
        bail!("this worker cannot reach files")
    }

    /// Lets go of that file and of the request, which is complete.
    fn close_file(&mut self, _slot: usize) -> Result<()> {
        Ok(())
    }

    /// If the target has a mirror, writes or reads the blocks of all slots with the mirror in place
    /// of the local buffer.
    fn exchange_with_mirror(&mut self, _op: Op, _progressed: &dyn Fn()) -> Result<()> {
        Ok(())
    }

    /// A plain copy between the two regions of a piece, if this process can address both. The
    /// spare piece has the last number.
    fn plain_copy(&mut self, piece: usize) -> Result<Option<PlainCopy>>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Described {
    pub(crate) backend: String,
    pub(crate) route: Route,
    pub(crate) merged_descriptors: usize,
}
