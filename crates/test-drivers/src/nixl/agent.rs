//! Agents, plugins, registrations and metadata.

use std::ffi::{c_char, c_int};

use super::{List, NixlConfig, TOKEN, functions, record, text};
use crate::driver::config;
use crate::driver::settings::SETTINGS;

const ERROR_BACKEND: c_int = -2;

/// The start of `nixl_capi_agent_config_t`.
#[repr(C)]
struct AgentConfig {
    progress_thread: bool,
    listens: bool,
    port: c_int,
    locking: c_int,
}

/// Whether the process can read the byte at `address`, as it cannot in emulated device memory.
fn is_host_memory(address: usize) -> bool {
    use std::os::fd::AsRawFd;
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the kernel checks the address.
    unsafe { libc::write(writer.as_raw_fd(), address as *const _, 1) == 1 }
}

functions! {
    fn nixl_capi_create_configured_agent(
        _name: *const c_char, config: &AgentConfig, agent: &mut usize,
    ) {
        let AgentConfig { progress_thread, listens, locking, .. } = config;
        record(format!("agent progress_thread={progress_thread} listens={listens} locking={locking}"));
        let cloud = ["AWS_EC2_METADATA_DISABLED", "AZURE_TOKEN_CREDENTIALS"];
        for name in ["UCX_NET_DEVICES", "UCX_MODULES"].into_iter().chain(cloud) {
            record(format!("variable {name}={}", std::env::var(name).unwrap_or_default()));
        }
        *agent = TOKEN;
    }
    fn nixl_capi_destroy_agent(_agent: usize) {}

    fn nixl_capi_get_plugin_params(
        _agent: usize, _plugin: *const c_char, kinds: &mut usize, parameters: &mut usize,
    ) {
        (*kinds, *parameters) = (TOKEN, TOKEN);
    }
    fn nixl_capi_mem_list_size(_kinds: usize, size: &mut usize) { *size = 2 }
    fn nixl_capi_mem_list_get(_kinds: usize, index: usize, kind: &mut c_int) { *kind = index as c_int }
    fn nixl_capi_destroy_mem_list(_kinds: usize) {}
    fn nixl_capi_params_add(_parameters: usize, key: *const c_char, value: *const c_char) {
        record(format!("parameter {}={}", text(key), text(value)));
    }
    fn nixl_capi_destroy_params(_parameters: usize) {}
    fn nixl_capi_create_backend(
        _agent: usize, plugin: *const c_char, _parameters: usize, backend: &mut usize,
    ) {
        record(format!("backend {}", text(plugin)));
        if crate::driver::record::total(&SETTINGS.records, "nrt_init") > 0 {
            record("backend after nrt_init".into());
        }
        *backend = TOKEN;
    }
    fn nixl_capi_destroy_backend(_backend: usize) {}

    fn nixl_capi_create_reg_dlist(kind: c_int, list: &mut *mut List) { *list = List::create(kind) }
    fn nixl_capi_reg_dlist_add_desc(
        list: &mut List, address: usize, len: usize, device: u64, _key: usize, _key_len: usize,
    ) {
        list.blocks.push((address, len, device));
    }
    fn nixl_capi_destroy_reg_dlist(list: *mut List) { drop(Box::from_raw(list)) }
    fn nixl_capi_register_mem(_agent: usize, list: &List, _options: usize) {
        if list.kind == "VRAM" && config::<NixlConfig>().refuses_vram {
            return ERROR_BACKEND;
        }
        for &(address, _, device) in &list.blocks {
            let place = if is_host_memory(address) { "host" } else { "device" };
            record(format!("register {} {device} at a {place} address", list.kind));
        }
    }
    fn nixl_capi_deregister_mem(_agent: usize, _list: &List, _options: usize) {}

    fn nixl_capi_get_local_md(_agent: usize, data: &mut *mut c_char, len: &mut usize) {
        (*data, *len) = (libc::strdup(c"agent".as_ptr()), c"agent".count_bytes());
    }
    fn nixl_capi_load_remote_md(_agent: usize, data: *const c_char, len: usize, name: &mut *mut c_char) {
        *name = libc::strndup(data, len);
    }
    fn nixl_capi_invalidate_remote_md(_agent: usize, _name: *const c_char) {}
}
