//! Allocates on the first GPU as a framework does, without the engine.

use std::sync::Arc;

use lanebench_engine::Buffer;
use lanebench_test_drivers::{cu, make};

use super::gpu;

pub(super) const PIECE: usize = 2 << 20;

/// Undoes an allocation when dropped.
pub(super) struct Allocation {
    address: usize,
    /// Of a virtual range.
    pieces: usize,
}

fn in_context<T>(calls: impl FnOnce() -> T) -> T {
    cu!(cuInit(0));
    cu!(cuCtxPushCurrent_v2(make!(cuDevicePrimaryCtxRetain(0))));
    let outcome = calls();
    cu!(cuCtxPopCurrent_v2(0));
    outcome
}

impl Allocation {
    pub(super) fn classic(len: usize) -> Arc<Self> {
        Arc::new(Self { address: in_context(|| make!(cuMemAlloc_v2(len))), pieces: 0 })
    }

    pub(super) fn expandable(pieces: usize, shareable: bool) -> Arc<Self> {
        let (properties, access) = ([1, u32::from(shareable), 1, 0, 0, 0, 0, 0], [1u32, 0, 3]);
        in_context(|| {
            let address = make!(cuMemAddressReserve(pieces * PIECE, 0, 0, 0));
            for piece in 0..pieces {
                let physical = make!(cuMemCreate(PIECE, properties.as_ptr(), 0));
                cu!(cuMemMap(address + piece * PIECE, PIECE, 0, physical, 0));
                cu!(cuMemRelease(physical));
            }
            cu!(cuMemSetAccess(address, pieces * PIECE, access.as_ptr(), 1));
            Arc::new(Self { address, pieces })
        })
    }

    pub(super) fn tensor(self: &Arc<Self>, offset: usize, len: usize, exportable: bool) -> Buffer {
        // SAFETY: the tests keep within their allocations, and the owner keeps those alive.
        unsafe { Buffer::from_raw(gpu(0), self.address + offset, len, exportable, self.clone()) }
            .unwrap()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        in_context(|| {
            if self.pieces == 0 {
                return cu!(cuMemFree_v2(self.address));
            }
            (0..self.pieces).for_each(|piece| cu!(cuMemUnmap(self.address + piece * PIECE, PIECE)));
            cu!(cuMemAddressFree(self.address, self.pieces * PIECE));
        });
    }
}
