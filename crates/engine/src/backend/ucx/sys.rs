//! The part of UCP that is used, as `ucp.h` declares it.
//!
//! UCX reads only the fields that a struct's mask names, and adds new ones at the end. So each
//! struct here stops after the last field that is used, and fits every version.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::loader::c_table;

pub(super) type Status = i8;
pub(super) type MemoryType = c_uint;
/// Zero for success, a negative [`Status`], or the address of a request.
pub(super) type StatusPointer = isize;

/// A configuration, context, worker, endpoint, memory handle, remote key or request.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Handle(pub(super) usize);

/// Declares constants, and lists them for the check against the headers.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub(super) const $name: $type = $value;)*
        #[cfg(test)]
        const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),*];
    };
}

constants! {
    UCS_OK: Status = 0;
    UCS_INPROGRESS: Status = 1;
    UCS_ERR_NO_MEMORY: Status = -4;
    UCS_ERR_CANCELED: Status = -16;
    UCS_ERR_LAST: Status = -100;
    UCS_THREAD_MODE_SERIALIZED: c_uint = 1;
    UCS_MEMORY_TYPE_HOST: MemoryType = 0;
    UCS_MEMORY_TYPE_CUDA: MemoryType = 1;
    UCS_MEMORY_TYPE_ROCM: MemoryType = 3;

    UCP_PARAM_FIELD_FEATURES: u64 = 1;
    UCP_PARAM_FIELD_REQUEST_INIT: u64 = 1 << 2;
    UCP_PARAM_FIELD_MT_WORKERS_SHARED: u64 = 1 << 5;
    UCP_FEATURE_RMA: u64 = 1 << 1;
    UCP_FEATURE_WAKEUP: u64 = 1 << 4;
    UCP_FEATURE_AM: u64 = 1 << 6;
    UCP_ATTR_FIELD_REQUEST_SIZE: u64 = 1;
    UCP_ATTR_FIELD_MEMORY_TYPES: u64 = 1 << 2;

    UCP_MEM_MAP_PARAM_FIELD_ADDRESS: u64 = 1;
    UCP_MEM_MAP_PARAM_FIELD_LENGTH: u64 = 1 << 1;
    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE: u64 = 1 << 4;

    UCP_WORKER_PARAM_FIELD_THREAD_MODE: u64 = 1;
    UCP_WORKER_PARAM_FIELD_FLAGS: u64 = 1 << 5;
    UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK: u64 = 1;
    UCP_WORKER_ATTR_FIELD_ADDRESS: u64 = 1 << 1;
    UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS: u64 = 1 << 2;
    UCP_WORKER_ADDRESS_FLAG_NET_ONLY: u32 = 1;
    UCP_AM_HANDLER_PARAM_FIELD_ID: u64 = 1;
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS: u64 = 1 << 1;
    UCP_AM_HANDLER_PARAM_FIELD_CB: u64 = 1 << 2;
    UCP_AM_HANDLER_PARAM_FIELD_ARG: u64 = 1 << 3;
    UCP_AM_FLAG_WHOLE_MSG: u32 = 1;
    UCP_AM_SEND_FLAG_EAGER: u32 = 1 << 1;
    UCP_AM_RECV_ATTR_FLAG_RNDV: u64 = 1 << 17;

    UCP_EP_PARAM_FIELD_REMOTE_ADDRESS: u64 = 1;
    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE: u64 = 1 << 1;
    UCP_EP_PARAM_FIELD_ERR_HANDLER: u64 = 1 << 2;
    UCP_ERR_HANDLING_MODE_PEER: c_uint = 1;
    UCP_EP_CLOSE_FLAG_FORCE: u32 = 1;

    UCP_OP_ATTR_FIELD_FLAGS: u32 = 1 << 4;
    UCP_OP_ATTR_FIELD_MEMORY_TYPE: u32 = 1 << 6;
    UCP_OP_ATTR_FIELD_MEMH: u32 = 1 << 8;
}

// Version 1.13 has neither of these.
pub(super) const UCS_MEMORY_TYPE_ZE_DEVICE: MemoryType = 7;
pub(super) const UCP_EP_ATTR_FIELD_TRANSPORTS: u64 = 1 << 3;

/// `ucp_params_t`
#[derive(Default)]
#[repr(C)]
pub(super) struct Params {
    pub(super) field_mask: u64,
    pub(super) features: u64,
    pub(super) request_size: usize,
    pub(super) request_init: Option<unsafe extern "C" fn(request: *mut u8)>,
    pub(super) unused: [u64; 2],
    pub(super) mt_workers_shared: c_int,
}

/// `ucp_context_attr_t`
#[derive(Default)]
#[repr(C)]
pub(super) struct ContextAttr {
    pub(super) field_mask: u64,
    pub(super) request_size: usize,
    pub(super) unused: u64,
    pub(super) memory_types: u64,
}

/// `ucp_mem_map_params_t`
#[repr(C)]
pub(super) struct MemMapParams {
    pub(super) field_mask: u64,
    pub(super) address: usize,
    pub(super) length: usize,
    pub(super) unused: u64,
    pub(super) memory_type: MemoryType,
}

/// `ucp_worker_params_t`
#[repr(C)]
pub(super) struct WorkerParams {
    pub(super) field_mask: u64,
    pub(super) thread_mode: c_uint,
    pub(super) unused: [u64; 19],
    pub(super) flags: u64,
}

/// `ucp_worker_attr_t`
#[derive(Default)]
#[repr(C)]
pub(super) struct WorkerAttr {
    pub(super) field_mask: u64,
    pub(super) unused: c_uint,
    pub(super) address_flags: u32,
    pub(super) address: *mut u8,
    pub(super) address_length: usize,
}

/// `ucp_am_recv_callback_t`. The last argument points to a struct that starts with `recv_attr`.
pub(super) type AmCallback = unsafe extern "C" fn(
    arg: *const c_void,
    header: *const u8,
    header_length: usize,
    data: *const u8,
    length: usize,
    recv_attr: *const u64,
) -> Status;

/// `ucp_am_handler_param_t`
#[repr(C)]
pub(super) struct AmHandlerParam {
    pub(super) field_mask: u64,
    pub(super) id: c_uint,
    pub(super) flags: u32,
    pub(super) cb: AmCallback,
    pub(super) arg: *const c_void,
}

/// `ucp_ep_params_t`, whose `err_handler` is a struct of the last two fields.
#[repr(C)]
pub(super) struct EpParams {
    pub(super) field_mask: u64,
    pub(super) address: *const u8,
    pub(super) err_mode: c_uint,
    pub(super) err_handler: unsafe extern "C" fn(arg: *const c_void, ep: Handle, status: Status),
    pub(super) err_handler_arg: *const c_void,
}

/// `ucp_transport_entry_t`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct TransportEntry {
    pub(super) transport_name: *const c_char,
    pub(super) device_name: *const c_char,
}

/// `ucp_ep_attr_t`, whose `transports` is a struct of the last three fields.
#[repr(C)]
pub(super) struct EpAttr {
    pub(super) field_mask: u64,
    pub(super) unused: [u64; 36],
    pub(super) entries: *mut TransportEntry,
    pub(super) num_entries: c_uint,
    pub(super) entry_size: usize,
}

/// `ucp_request_param_t`
#[derive(Default)]
#[repr(C)]
pub(super) struct RequestParam {
    pub(super) op_attr_mask: u32,
    pub(super) flags: u32,
    pub(super) unused: [u64; 5],
    pub(super) memory_type: MemoryType,
    pub(super) recv_info: usize,
    pub(super) memh: Handle,
}

c_table! {
    pub(super) struct Api {
        required {
            fn ucs_status_string(status: Status) -> *const c_char;
            fn ucp_get_version(major: *mut c_uint, minor: *mut c_uint, release: *mut c_uint);

            fn ucp_config_read(
                prefix: *const c_char, file: *const c_char, config: *mut Handle,
            ) -> Status;
            fn ucp_config_modify(config: Handle, name: *const c_char, value: *const c_char) -> Status;
            fn ucp_config_release(config: Handle);
            fn ucp_init_version(
                major: c_uint, minor: c_uint, params: *const Params, config: Handle,
                context: *mut Handle,
            ) -> Status;
            fn ucp_context_query(context: Handle, attr: *mut ContextAttr) -> Status;
            fn ucp_context_print_info(context: Handle, stream: *mut libc::FILE);
            fn ucp_cleanup(context: Handle);

            fn ucp_mem_map(context: Handle, params: *const MemMapParams, memh: *mut Handle) -> Status;
            fn ucp_mem_unmap(context: Handle, memh: Handle) -> Status;
            fn ucp_rkey_pack(
                context: Handle, memh: Handle, packed: *mut *mut u8, len: *mut usize,
            ) -> Status;
            fn ucp_rkey_buffer_release(packed: *mut u8);
            fn ucp_ep_rkey_unpack(ep: Handle, packed: *const u8, rkey: *mut Handle) -> Status;
            fn ucp_rkey_destroy(rkey: Handle);

            fn ucp_worker_create(
                context: Handle, params: *const WorkerParams, worker: *mut Handle,
            ) -> Status;
            fn ucp_worker_destroy(worker: Handle);
            fn ucp_worker_query(worker: Handle, attr: *mut WorkerAttr) -> Status;
            fn ucp_worker_release_address(worker: Handle, address: *mut u8);
            fn ucp_worker_set_am_recv_handler(worker: Handle, param: *const AmHandlerParam) -> Status;
            fn ucp_worker_progress(worker: Handle) -> c_uint;
            fn ucp_worker_get_efd(worker: Handle, fd: *mut c_int) -> Status;
            fn ucp_worker_arm(worker: Handle) -> Status;

            fn ucp_ep_create(worker: Handle, params: *const EpParams, ep: *mut Handle) -> Status;
            fn ucp_ep_query(ep: Handle, attr: *mut EpAttr) -> Status;
            fn ucp_ep_print_info(ep: Handle, stream: *mut libc::FILE);
            fn ucp_ep_flush_nbx(ep: Handle, param: *const RequestParam) -> StatusPointer;
            fn ucp_ep_close_nbx(ep: Handle, param: *const RequestParam) -> StatusPointer;

            fn ucp_put_nbx(
                ep: Handle, local: usize, len: usize, remote: u64, rkey: Handle,
                param: *const RequestParam,
            ) -> StatusPointer;
            fn ucp_get_nbx(
                ep: Handle, local: usize, len: usize, remote: u64, rkey: Handle,
                param: *const RequestParam,
            ) -> StatusPointer;
            fn ucp_am_send_nbx(
                ep: Handle, id: c_uint, header: *const u8, header_length: usize, data: *const u8,
                length: usize, param: *const RequestParam,
            ) -> StatusPointer;
            fn ucp_request_check_status(request: Handle) -> Status;
            fn ucp_request_free(request: Handle);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use lanebench_test_drivers::{check_header, prerequisite};

    use super::*;

    /// The offset of each field, under its name in C where that differs.
    macro_rules! offsets {
        ($($rust:ident = $c:ident { $($field:ident $(= $($path:ident).+)?),* })*) => {
            [$($((
                format!(
                    "offsetof({}, {})",
                    stringify!($c),
                    [$(stringify!($($path).+),)? stringify!($field)][0],
                ),
                offset_of!($rust, $field) as i64,
            ),)*)*]
        };
    }

    fn check(directory: &str, more: &[(String, i64)]) {
        let Some(header) = prerequisite::file(&format!("{directory}/ucp/api/ucp.h")) else {
            return;
        };
        let mut facts = Vec::from(offsets! {
            Params = ucp_params_t { features, request_init, mt_workers_shared }
            ContextAttr = ucp_context_attr_t { request_size, memory_types }
            MemMapParams = ucp_mem_map_params_t { address, length, memory_type }
            WorkerParams = ucp_worker_params_t { thread_mode, flags }
            WorkerAttr = ucp_worker_attr_t { address_flags, address, address_length }
            AmHandlerParam = ucp_am_handler_param_t { id, flags, cb, arg }
            EpParams = ucp_ep_params_t {
                address, err_mode, err_handler = err_handler.cb, err_handler_arg = err_handler.arg
            }
            RequestParam = ucp_request_param_t { flags, memory_type, memh }
        });
        let others = [
            ("sizeof(ucs_status_t)", size_of::<Status>() as i64),
            ("sizeof(ucs_memory_type_t)", size_of::<MemoryType>() as i64),
            ("offsetof(ucp_am_recv_param_t, recv_attr)", 0),
        ];
        facts.extend(CONSTANTS.iter().chain(&others).map(|&(name, value)| (name.into(), value)));
        facts.extend_from_slice(more);
        check_header(header.ancestors().nth(3).unwrap(), "#include <ucp/api/ucp.h>", &facts);
    }

    #[test]
    fn agrees_with_the_oldest_headers() {
        check("/usr/include", &[]);
    }

    #[test]
    fn agrees_with_the_newest_headers() {
        let mut more = Vec::from(offsets! {
            TransportEntry = ucp_transport_entry_t { transport_name, device_name }
            EpAttr = ucp_ep_attr_t {
                entries = transports.entries,
                num_entries = transports.num_entries,
                entry_size = transports.entry_size
            }
        });
        more.push(("UCS_MEMORY_TYPE_ZE_DEVICE".into(), UCS_MEMORY_TYPE_ZE_DEVICE.into()));
        more.push(("UCP_EP_ATTR_FIELD_TRANSPORTS".into(), UCP_EP_ATTR_FIELD_TRANSPORTS as i64));
        check("ucx/include", &more);
    }
}
