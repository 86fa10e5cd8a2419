//! NIXL's C API, from `src/bindings/rust/wrapper.h`. It is the same from NIXL 1.0 to 1.4, and
//! is tested with 1.5.1.

use std::ffi::{c_char, c_int, c_uint, c_void};

use lanebench_loader::c_table;

pub(super) type Status = c_int;
/// A pointer to any of the opaque types.
pub(super) type Raw = usize;

pub(super) const NULL: Raw = 0;

pub(super) const SUCCESS: Status = 0;
pub(super) const IN_PROGRESS: Status = 1;

pub(super) const DRAM: c_int = 0;
pub(super) const VRAM: c_int = 1;
pub(super) const BLOCK: c_int = 2;
pub(super) const OBJECT: c_int = 3;
pub(super) const FILE: c_int = 4;

pub(super) const READ: c_int = 0;
pub(super) const WRITE: c_int = 1;

pub(super) const SYNC_NONE: c_int = 0;
pub(super) const SYNC_READER_WRITER: c_int = 2;

#[derive(Default)]
#[repr(C)]
pub(super) struct AgentConfig {
    pub(super) enable_prog_thread: bool,
    pub(super) enable_listen_thread: bool,
    pub(super) listen_port: c_int,
    pub(super) thread_sync: c_int,
    pub(super) num_workers: c_uint,
    pub(super) pthr_delay_us: u64,
    pub(super) lthr_delay_us: u64,
    pub(super) capture_telemetry: bool,
}

c_table! {
    pub(super) struct Api {
        required {
            fn nixl_capi_create_configured_agent(
                name: *const c_char, config: *const AgentConfig, agent: *mut Raw,
            ) -> Status;
            fn nixl_capi_destroy_agent(agent: Raw) -> Status;

            fn nixl_capi_get_plugin_params(
                agent: Raw, plugin: *const c_char, kinds: *mut Raw, params: *mut Raw,
            ) -> Status;
            fn nixl_capi_mem_list_size(kinds: Raw, size: *mut usize) -> Status;
            fn nixl_capi_mem_list_get(kinds: Raw, index: usize, kind: *mut c_int) -> Status;
            fn nixl_capi_destroy_mem_list(kinds: Raw) -> Status;
            fn nixl_capi_params_add(params: Raw, key: *const c_char, value: *const c_char) -> Status;
            fn nixl_capi_destroy_params(params: Raw) -> Status;
            fn nixl_capi_create_backend(
                agent: Raw, plugin: *const c_char, params: Raw, backend: *mut Raw,
            ) -> Status;
            fn nixl_capi_destroy_backend(backend: Raw) -> Status;

            fn nixl_capi_create_reg_dlist(kind: c_int, list: *mut Raw) -> Status;
            fn nixl_capi_reg_dlist_add_desc(
                list: Raw, address: usize, len: usize, device: u64, key: *const u8, key_len: usize,
            ) -> Status;
            fn nixl_capi_destroy_reg_dlist(list: Raw) -> Status;
            fn nixl_capi_register_mem(agent: Raw, list: Raw, options: Raw) -> Status;
            fn nixl_capi_deregister_mem(agent: Raw, list: Raw, options: Raw) -> Status;

            fn nixl_capi_get_local_md(agent: Raw, data: *mut *mut c_void, len: *mut usize) -> Status;
            fn nixl_capi_load_remote_md(
                agent: Raw, data: *const u8, len: usize, name: *mut *mut c_char,
            ) -> Status;
            fn nixl_capi_invalidate_remote_md(agent: Raw, name: *const c_char) -> Status;

            fn nixl_capi_create_xfer_dlist(kind: c_int, list: *mut Raw) -> Status;
            fn nixl_capi_xfer_dlist_add_desc(
                list: Raw, address: usize, len: usize, device: u64,
            ) -> Status;
            fn nixl_capi_destroy_xfer_dlist(list: Raw) -> Status;
            fn nixl_capi_prep_xfer_dlist(
                agent: Raw, owner: *const c_char, list: Raw, prepared: *mut Raw, options: Raw,
            ) -> Status;
            fn nixl_capi_release_xfer_dlist_handle(agent: Raw, prepared: Raw) -> Status;

            fn nixl_capi_create_xfer_req(
                agent: Raw, op: c_int, local: Raw, remote: Raw, peer: *const c_char,
                request: *mut Raw, options: Raw,
            ) -> Status;
            fn nixl_capi_make_xfer_req(
                agent: Raw, op: c_int,
                local: Raw, local_indices: *const c_int, local_count: usize,
                remote: Raw, remote_indices: *const c_int, remote_count: usize,
                request: *mut Raw, options: Raw,
            ) -> Status;
            fn nixl_capi_post_xfer_req(agent: Raw, request: Raw, options: Raw) -> Status;
            fn nixl_capi_get_xfer_status(agent: Raw, request: Raw) -> Status;
            fn nixl_capi_release_xfer_req(agent: Raw, request: Raw) -> Status;
            fn nixl_capi_destroy_xfer_req(request: Raw) -> Status;

            fn nixl_capi_create_opt_args(options: *mut Raw) -> Status;
            fn nixl_capi_opt_args_set_has_notif(options: Raw, has: bool) -> Status;
            fn nixl_capi_opt_args_set_notif_msg(options: Raw, data: *const u8, len: usize) -> Status;
            fn nixl_capi_destroy_opt_args(options: Raw) -> Status;

            fn nixl_capi_create_notif_map(map: *mut Raw) -> Status;
            fn nixl_capi_get_notifs(agent: Raw, map: Raw, options: Raw) -> Status;
            fn nixl_capi_notif_map_size(map: Raw, size: *mut usize) -> Status;
            fn nixl_capi_notif_map_get_agent_at(
                map: Raw, index: usize, sender: *mut *const c_char,
            ) -> Status;
            fn nixl_capi_notif_map_get_notifs_size(
                map: Raw, sender: *const c_char, size: *mut usize,
            ) -> Status;
            fn nixl_capi_notif_map_get_notif(
                map: Raw, sender: *const c_char, index: usize, data: *mut *const u8, len: *mut usize,
            ) -> Status;
            fn nixl_capi_notif_map_clear(map: Raw) -> Status;
            fn nixl_capi_destroy_notif_map(map: Raw) -> Status;
        }
    }
}
