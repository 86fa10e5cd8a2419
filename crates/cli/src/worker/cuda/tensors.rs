//! Allocates as a framework does, without the engine, which then only sees addresses.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use lanebench_engine::{Buffer, Location};
use lanebench_loader::{call, cuda as sys};

use super::Context;
use crate::settings::CallerMemory;

/// What PyTorch aligns its tensors to.
const ALIGNMENT: usize = 512;
/// The allocations within PyTorch's expandable segments, for small tensors and for large ones.
const SMALL_PIECE: usize = 2 << 20;
const LARGE_PIECE: usize = 20 << 20;

/// Buffers of these sizes, which all lie in one range of addresses.
pub(in crate::worker) fn tensors(
    kind: CallerMemory,
    location: Location,
    sizes: &[usize],
) -> Result<Vec<Buffer>> {
    let context = Context::of(location)?
        .with_context(|| format!("--caller_memory works with CUDA alone, not with {location}"))?;
    let gap = if kind == CallerMemory::OddTensors { 3 } else { ALIGNMENT };
    let total = sizes.iter().map(|size| gap + size).sum();
    let memory = match kind {
        CallerMemory::Expandable => Allocation::expandable(context, total),
        _ => Allocation::classic(context, total),
    };
    let memory = Arc::new(memory.context(format!("cannot allocate {total} bytes on {location}"))?);
    let mut end = memory.address;
    let tensor = |&size: &usize| {
        end += gap + size;
        // SAFETY: the range lies within the allocation, which the buffer keeps alive.
        Ok(unsafe { Buffer::from_raw(location, end - size, size, true, memory.clone())? })
    };
    sizes.iter().map(tensor).collect()
}

/// Dropping it undoes the steps that were taken.
struct Allocation {
    context: Context,
    address: usize,
    range: Option<VirtualRange>,
}

struct VirtualRange {
    len: usize,
    piece: usize,
    /// How many pieces.
    mapped: usize,
}

impl Allocation {
    fn classic(context: Context, len: usize) -> Result<Self> {
        context.select()?;
        let mut address = 0;
        // SAFETY: the call stores one address.
        unsafe { call!(context, cuMemAlloc_v2(&mut address, len))? };
        Ok(Self { context, address, range: None })
    }

    fn expandable(context: Context, len: usize) -> Result<Self> {
        context.select()?;
        let piece = if len > LARGE_PIECE { LARGE_PIECE } else { SMALL_PIECE };
        let (len, mut address) = (len.next_multiple_of(piece), 0);
        let location = sys::MemLocation { kind: sys::MEM_LOCATION_TYPE_DEVICE, id: context.device };
        let rdma =
            context.attribute(sys::DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)?;
        let properties = sys::MemAllocationProp {
            kind: sys::MEM_ALLOCATION_TYPE_PINNED,
            requested_handle_types: sys::MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            location,
            gpu_direct_rdma_capable: u8::from(rdma == 1),
            ..Default::default()
        };
        // SAFETY: the call stores one address.
        unsafe { call!(context, cuMemAddressReserve(&mut address, len, 0, 0, 0))? };
        let mut this = Self { context, address, range: None };
        let range = this.range.insert(VirtualRange { len, piece, mapped: 0 });
        for at in (address..address + len).step_by(piece) {
            let mut physical = 0;
            // SAFETY: the piece lies within the reservation, and its mapping outlives the handle.
            unsafe {
                call!(context, cuMemCreate(&mut physical, piece, &properties, 0))?;
                let mapped = call!(context, cuMemMap(at, piece, 0, physical, 0));
                range.mapped += usize::from(mapped.is_ok());
                call!(context, cuMemRelease(physical)).and(mapped)?;
            }
        }
        let access = sys::MemAccessDesc { location, flags: sys::MEM_ACCESS_FLAGS_PROT_READWRITE };
        // SAFETY: the whole range is mapped, and the call reads one description.
        unsafe { call!(context, cuMemSetAccess(address, len, &access, 1))? };
        Ok(this)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (api, _) = (self.context.api, self.context.select());
        // SAFETY: every buffer within the memory held this value.
        unsafe {
            let Some(VirtualRange { len, piece, mapped }) = self.range else {
                (api.cuMemFree_v2)(self.address);
                return;
            };
            (0..mapped).for_each(|at| _ = (api.cuMemUnmap)(self.address + at * piece, piece));
            (api.cuMemAddressFree)(self.address, len);
        }
    }
}
