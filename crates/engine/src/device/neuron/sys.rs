//! The part of `libnrt` that is used, as `nrt.h`, `nrt_status.h` and `nrt_version.h` declare it for
//! version 2.0 of the API. No package of Debian or conda-forge has those headers to test against.

use std::ffi::{c_char, c_int, c_uint};

use crate::loader::c_table;

pub(super) type Status = c_uint;
/// A pointer to host memory.
pub(super) type Address = usize;

/// `nrt_tensor_t *`
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Tensor(usize);

pub(super) const SUCCESS: Status = 0;
pub(super) const RESOURCE: Status = 4;

pub(super) const FRAMEWORK_TYPE_NO_FW: c_int = 1;
pub(super) const TENSOR_PLACEMENT_DEVICE: c_int = 0;

pub(super) fn status_name(status: Status) -> Option<&'static str> {
    Some(match status {
        1 => "NRT_FAILURE",
        2 => "NRT_INVALID",
        3 => "NRT_INVALID_HANDLE",
        RESOURCE => "NRT_RESOURCE",
        5 => "NRT_TIMEOUT",
        6 => "NRT_HW_ERROR",
        13 => "NRT_UNINITIALIZED",
        14 => "NRT_CLOSED",
        _ => return None,
    })
}

/// `nrt_version_t`
#[repr(C)]
pub(super) struct Version {
    /// Major, minor, patch and maintenance.
    pub(super) numbers: [u64; 4],
    pub(super) detail: [c_char; 128],
    pub(super) git_hash: [c_char; 64],
}

c_table! {
    pub(super) struct Api {
        required {
            fn nrt_get_version(version: *mut Version, size: usize) -> Status;
            fn nrt_get_visible_vnc_count(count: *mut u32) -> Status;
            fn nrt_init(framework: c_int, version: *const c_char, layer: *const c_char) -> Status;

            fn nrt_tensor_allocate(
                placement: c_int, core: c_int, len: usize, name: *const c_char, tensor: *mut Tensor,
            ) -> Status;
            fn nrt_tensor_free(tensor: *mut Tensor);
            fn nrt_tensor_get_va(tensor: Tensor) -> usize;
            fn nrt_tensor_read(tensor: Tensor, to: Address, offset: usize, len: usize) -> Status;
            fn nrt_tensor_write(tensor: Tensor, from: Address, offset: usize, len: usize) -> Status;
            fn nrt_tensor_copy(
                from: Tensor, from_offset: usize, to: Tensor, to_offset: usize, len: usize,
            ) -> Status;
        }
    }
}
