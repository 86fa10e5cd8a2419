use std::mem::offset_of;

use lanebench_test_drivers::{check_header, prerequisite};

use crate::device::level_zero::sys::{self, ComponentVersion, IpcHandle};

/// Current headers use `bool` without declaring it. Debian's predates the extension, which is given
/// here as version 1.17 declares it.
const PRELUDE: &str = "
    #include <stdbool.h>
    #include <loader/ze_loader.h>
    #ifndef ZE_DEVICE_IP_VERSION_EXT_NAME
    #define ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT 0x1000f
    typedef struct { ze_structure_type_t stype; const void *pNext; uint32_t ipVersion; }
        ze_device_ip_version_ext_t;
    #endif";

#[test]
fn constants_and_layouts_match_the_header() {
    let Some(include) = prerequisite::file("/usr/include/level_zero") else { return };
    let constants = sys::CONSTANTS.iter().map(|&(name, value)| (name, value as usize));
    let others = [
        ("ZEL_HANDLE_DRIVER", sys::LOADER_HANDLE_DRIVER as usize),
        ("ZEL_HANDLE_DEVICE", sys::LOADER_HANDLE_DEVICE as usize),
        ("ZEL_HANDLE_CONTEXT", sys::LOADER_HANDLE_CONTEXT as usize),
        ("sizeof(ze_bool_t)", size_of::<u8>()),
        ("sizeof(ze_ipc_mem_handle_t)", size_of::<IpcHandle>()),
        ("sizeof(zel_component_version_t)", size_of::<ComponentVersion>()),
        (
            "offsetof(zel_component_version_t, component_lib_version)",
            offset_of!(ComponentVersion, version),
        ),
    ];
    let facts = constants.chain(sys::LAYOUTS.iter().copied()).chain(others);
    let facts: Vec<_> = facts.map(|(fact, value)| (fact.replace("r#", ""), value as i64)).collect();
    check_header(&include, PRELUDE, &facts);
}
