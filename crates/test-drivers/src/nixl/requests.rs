//! Requests, which complete at once, and notifications, which never come.

use std::ffi::{c_char, c_int};

use super::{List, TOKEN, functions, record};

const ERROR_INVALID_PARAMETER: c_int = -1;

functions! {
    fn nixl_capi_create_xfer_dlist(kind: c_int, list: &mut *mut List) { *list = List::create(kind) }
    fn nixl_capi_xfer_dlist_add_desc(list: &mut List, address: usize, len: usize, device: u64) {
        list.blocks.push((address, len, device));
    }
    fn nixl_capi_destroy_xfer_dlist(list: *mut List) { drop(Box::from_raw(list)) }
    fn nixl_capi_prep_xfer_dlist(
        _agent: usize, _owner: *const c_char, _list: &List, prepared: &mut usize, _options: usize,
    ) {
        *prepared = TOKEN;
    }
    fn nixl_capi_release_xfer_dlist_handle(_agent: usize, _prepared: usize) {}

    fn nixl_capi_create_xfer_req(
        _agent: usize, op: c_int, local: &List, remote: &List, _peer: *const c_char,
        request: &mut usize, _options: usize,
    ) {
        let side = |list: &List| format!("{} x {} {}", list.blocks.len(), list.kind, list.blocks[0].2);
        let op = ["READ", "WRITE"][op as usize];
        record(format!("request {op} local {} remote {}", side(local), side(remote)));
        *request = TOKEN;
    }
    fn nixl_capi_make_xfer_req(
        _agent: usize, _op: c_int, _local: usize, _local_indices: usize, _local_count: usize,
        _remote: usize, _remote_indices: usize, _remote_count: usize,
        request: &mut usize, _options: usize,
    ) {
        *request = TOKEN;
    }
    fn nixl_capi_post_xfer_req(_agent: usize, _request: usize, _options: usize) {}
    fn nixl_capi_get_xfer_status(_agent: usize, _request: usize) {}
    fn nixl_capi_release_xfer_req(_agent: usize, _request: usize) {}
    fn nixl_capi_destroy_xfer_req(_request: usize) {}

    fn nixl_capi_create_opt_args(options: &mut usize) { *options = TOKEN }
    fn nixl_capi_opt_args_set_has_notif(_options: usize, _has: bool) {}
    fn nixl_capi_opt_args_set_notif_msg(_options: usize, _data: usize, _len: usize) {}
    fn nixl_capi_destroy_opt_args(_options: usize) {}

    fn nixl_capi_create_notif_map(map: &mut usize) { *map = TOKEN }
    fn nixl_capi_get_notifs(_agent: usize, _map: usize, _options: usize) {}
    fn nixl_capi_notif_map_size(_map: usize, size: &mut usize) { *size = 0 }
    fn nixl_capi_notif_map_clear(_map: usize) {}
    fn nixl_capi_destroy_notif_map(_map: usize) {}
}

/// Exports functions that look into the map of notifications, which is always empty.
macro_rules! out_of_range {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> c_int {
            ERROR_INVALID_PARAMETER
        }
    )*};
}

out_of_range!(
    nixl_capi_notif_map_get_agent_at,
    nixl_capi_notif_map_get_notifs_size,
    nixl_capi_notif_map_get_notif
);
