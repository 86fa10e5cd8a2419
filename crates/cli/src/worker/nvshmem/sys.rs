//! NVSHMEM's host library, from `nvshmem_host.h`. The structs are version 1 of each, which every
//! release of `libnvshmem_host.so.3` takes.

use std::ffi::{c_int, c_uint};

use lanebench_loader::c_table;

use crate::worker::cuda::Handle;

pub(super) const INIT_WITH_UNIQUEID: c_uint = 1 << 3;

const fn version_1_of<T>() -> c_int {
    (1 << 16) + size_of::<T>() as c_int
}

/// `nvshmemx_uniqueid_t`: a version, and where the first PE listens.
#[repr(C, align(4))]
pub(super) struct UniqueId(pub(super) [u8; 128]);

impl UniqueId {
    pub(super) fn empty() -> Self {
        let mut bytes = [0; _];
        bytes[..size_of::<c_int>()].copy_from_slice(&version_1_of::<Self>().to_ne_bytes());
        Self(bytes)
    }
}

#[repr(C)]
struct UniqueIdArgs<'a> {
    version: c_int,
    id: &'a UniqueId,
    myrank: c_int,
    nranks: c_int,
}

#[repr(C)]
struct InitArgs<'a> {
    version: c_int,
    uid_args: UniqueIdArgs<'a>,
    content: [u8; 96],
}

#[repr(C)]
pub(super) struct InitAttr<'a> {
    version: c_int,
    mpi_comm: usize,
    args: InitArgs<'a>,
}

impl<'a> InitAttr<'a> {
    pub(super) fn new(id: &'a UniqueId, myrank: c_int, nranks: c_int) -> Self {
        let uid_args = UniqueIdArgs { version: version_1_of::<UniqueIdArgs>(), id, myrank, nranks };
        let args = InitArgs { version: version_1_of::<InitArgs>(), uid_args, content: [0; _] };
        Self { version: version_1_of::<Self>(), mpi_comm: 0, args }
    }
}

c_table! {
    pub(super) struct Api {
        required {
            fn nvshmemx_get_uniqueid(id: *mut UniqueId) -> c_int;
            fn nvshmemx_hostlib_init_attr(flags: c_uint, attributes: *mut InitAttr<'_>) -> c_int;
            fn nvshmemx_hostlib_finalize();
            fn nvshmem_malloc(size: usize) -> usize;
            fn nvshmem_free(address: usize);
            fn nvshmem_ptr(address: usize, pe: c_int) -> usize;
            fn nvshmemx_putmem_nbi_on_stream(
                to: usize, from: usize, len: usize, pe: c_int, stream: Handle,
            );
            fn nvshmemx_getmem_nbi_on_stream(
                to: usize, from: usize, len: usize, pe: c_int, stream: Handle,
            );
            fn nvshmemx_quiet_on_stream(stream: Handle);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    /// The numbers are from the headers of NVSHMEM 3.4.5, whose wheel is too large to
    /// install for this.
    #[test]
    fn the_structs_are_laid_out_as_in_the_header() {
        assert_eq!(UniqueId::empty().0[..4], 0x1_0080_i32.to_ne_bytes());
        assert_eq!([size_of::<UniqueIdArgs>(), offset_of!(UniqueIdArgs, myrank)], [24, 16]);
        assert_eq!([size_of::<InitArgs>(), offset_of!(InitArgs, uid_args)], [128, 8]);
        assert_eq!([size_of::<InitAttr>(), offset_of!(InitAttr, args)], [144, 16]);
    }
}
