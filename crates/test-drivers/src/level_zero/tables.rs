//! What the library exports: functions that fill the loader's tables.

use super::abi::{SUCCESS, Status};
use super::state::CONFIG;
use super::{devices, kernels, lists, memory, pinning, queues, sharing};

/// Each entry is a slot of a table in `ze_ddi.h`. The one after `optional` is left empty by a driver
/// without extensions, and for a loader that is older than `since`. The others are in version 1.4.
macro_rules! tables {
    ($($table:ident {
        $($slot:literal: $function:path),* $(; optional $extra_slot:literal: $extra:path $(, since $version:literal)?)?
    })*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!(stringify!($table), "ProcAddrTable"))]
            extern "C" fn get(_version: u32, table: *mut *const ()) -> Status {
                fill(table, &[$(($slot, $function as _)),*]);
                $(if !CONFIG.no_extensions $(&& _version >= $version)? {
                    fill(table, &[($extra_slot, $extra as _)]);
                })?
                SUCCESS
            }
        };
    )*};
}

fn fill(table: *mut *const (), entries: &[(usize, *const ())]) {
    for &(slot, function) in entries {
        // SAFETY: the loader passes a table that has this slot.
        unsafe { table.add(slot).write(function) };
    }
}

tables! {
    zeGetGlobal { 0: devices::init }
    zeGetDriver {
        0: devices::get_drivers, 2: devices::driver_properties, 4: devices::extensions,
        5: pinning::extension_function
    }
    zeGetDevice {
        0: devices::get, 1: devices::sub_devices, 2: devices::properties,
        3: kernels::compute_properties, 5: devices::queue_groups,
        6: devices::memories, 8: devices::caches, 10: devices::external_memory, 11: devices::peer,
        12: devices::can_access_peer, 13: devices::status; optional 17: devices::pci
    }
    zeGetDeviceExp { ; optional 0: devices::fabric_vertex }
    zeGetFabricEdgeExp { ; optional 0: devices::fabric_edges }
    zeGetContext { 0: devices::create_context, 1: devices::destroy_context, 4: memory::make_resident }
    zeGetCommandQueue {
        0: queues::create, 1: queues::destroy, 2: queues::execute, 3: queues::synchronize
    }
    zeGetFence {
        0: queues::create_fence, 1: queues::destroy_fence, 2: queues::wait_for_fence,
        4: queues::reset_fence
    }
    zeGetCommandList {
        0: lists::create, 1: lists::create_immediate, 2: lists::destroy, 3: lists::close,
        4: lists::reset, 8: lists::append_copy, 9: lists::append_fill, 22: kernels::append_launch
    }
    zeGetModule { 0: kernels::create_module }
    zeGetKernel {
        0: kernels::create, 1: kernels::destroy, 3: kernels::set_group_size,
        6: kernels::set_argument, 7: kernels::set_indirect_access
    }
    zeGetMem {
        1: memory::allocate, 3: memory::free, 4: memory::properties, 5: memory::address_range,
        6: sharing::get_handle, 7: sharing::open_handle, 8: sharing::close_handle;
        optional 10: sharing::put_handle, since 0x1_0006
    }

    // Debian's loader refuses a driver that lacks any of these, even though they stay empty.
    zeGetEvent {} zeGetEventPool {} zeGetImage {}
    zeGetModuleBuildLog {} zeGetPhysicalMem {} zeGetSampler {} zeGetVirtualMem {}
    zetGetDevice {} zetGetContext {} zetGetCommandList {} zetGetKernel {} zetGetModule {}
    zetGetDebug {} zetGetMetric {} zetGetMetricGroup {} zetGetMetricQuery {}
    zetGetMetricQueryPool {} zetGetMetricStreamer {} zetGetTracerExp {}
    zesGetDevice {} zesGetDriver {} zesGetDiagnostics {} zesGetEngine {} zesGetFabricPort {}
    zesGetFan {} zesGetFirmware {} zesGetFrequency {} zesGetLed {} zesGetMemory {}
    zesGetPerformanceFactor {} zesGetPower {} zesGetPsu {} zesGetRas {} zesGetScheduler {}
    zesGetStandby {} zesGetTemperature {}
}
