//! The loaded library, and memory on its symmetric heap.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use lanebench_engine::{Descriptor, Op};

use super::sys::{self, Api, InitAttr, UniqueId};
use crate::worker::{cuda, installed};

const MORE: &str = "it logs more with NVSHMEM_DEBUG=INFO";

/// The library allows one call at a time.
pub(super) struct Nvshmem(Mutex<Api>);

impl Nvshmem {
    pub(super) fn open() -> Result<&'static Self> {
        let library =
            installed::open("libnvshmem_host.so.3", &["nvidia/nvshmem/lib"]).map_err(|cause| {
                anyhow!(
                    "NVSHMEM was not found: {cause}; run `pip install nvidia-nvshmem-cu12` in the \
                     active virtual or conda environment, or add its directory to LD_LIBRARY_PATH"
                )
            })?;
        Ok(Box::leak(Box::new(Self(Mutex::new(Api::load(&library)?)))))
    }

    fn api(&self) -> MutexGuard<'_, Api> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts to listen for the other PEs, and returns what they need to find this one.
    pub(super) fn unique_id(&self) -> Result<Vec<u8>> {
        let mut id = UniqueId::empty();
        // SAFETY: the call fills the struct.
        let status = unsafe { (self.api().nvshmemx_get_uniqueid)(&mut id) };
        ensure!(status == 0, "NVSHMEM cannot listen for its peers (status {status}; {MORE})");
        Ok(id.0.into())
    }

    /// All PEs call this at once, each with its GPU selected.
    pub(super) fn join(&'static self, id: &[u8], pe: usize, pes: usize) -> Result<Team> {
        let id = UniqueId(id.try_into().context("rank 0 sent a malformed NVSHMEM id")?);
        let mut attributes = InitAttr::new(&id, pe.try_into()?, pes.try_into()?);
        let flags = sys::INIT_WITH_UNIQUEID;
        // SAFETY: the attributes and the id outlive the call.
        let status = unsafe { (self.api().nvshmemx_hostlib_init_attr)(flags, &mut attributes) };
        ensure!(status == 0, "NVSHMEM did not start (status {status}; {MORE})");
        Ok(Team(self))
    }
}

/// This process's place among the PEs. All of them drop theirs at once.
pub(super) struct Team(&'static Nvshmem);

impl Team {
    /// All PEs call this at once, with the same size.
    pub(super) fn allocate(self: &Arc<Self>, size: usize) -> Result<Symmetric> {
        // SAFETY: the library has started.
        let address = unsafe { (self.0.api().nvshmem_malloc)(size) };
        ensure!(
            address != 0,
            "NVSHMEM cannot allocate {size} bytes; lower --total_buffer_size, or raise \
             NVSHMEM_SYMMETRIC_SIZE"
        );
        Ok(Symmetric { team: self.clone(), address, size })
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        // SAFETY: all symmetric memory has been freed, since it held this value.
        unsafe { (self.0.api().nvshmemx_hostlib_finalize)() };
    }
}

/// Memory that every PE has. Its local address also names the others' copies.
pub(super) struct Symmetric {
    team: Arc<Team>,
    pub(super) address: usize,
    pub(super) size: usize,
}

impl Symmetric {
    /// Where the copy of `pe` is mapped, if this GPU reaches it directly.
    pub(super) fn mapping_of(&self, pe: c_int) -> Option<usize> {
        // SAFETY: the address is symmetric.
        let address = unsafe { (self.team.0.api().nvshmem_ptr)(self.address, pe) };
        (address != 0).then_some(address)
    }

    /// Queues the blocks, and then a wait until they are at their destination.
    ///
    /// # Safety
    /// The blocks' offsets are addresses within memory of this team, and `stream` is alive and in
    /// the thread's context.
    pub(super) unsafe fn queue(
        &self,
        op: Op,
        blocks: &[Descriptor],
        pe: c_int,
        stream: cuda::Handle,
    ) {
        let api = self.team.0.api();
        let transfer = match op {
            Op::Read => api.nvshmemx_getmem_nbi_on_stream,
            Op::Write => api.nvshmemx_putmem_nbi_on_stream,
        };
        for block in blocks {
            let (from, to) = op.source_and_destination(block.local, block.remote);
            // SAFETY: the caller vouches for the block and the stream.
            unsafe { transfer(to, from, block.len, pe, stream) };
        }
        // SAFETY: the caller vouches for the stream.
        unsafe { (api.nvshmemx_quiet_on_stream)(stream) };
    }
}

impl Drop for Symmetric {
    fn drop(&mut self) {
        // SAFETY: the buffers and lanes that used the memory held this value.
        unsafe { (self.team.0.api().nvshmem_free)(self.address) };
    }
}
