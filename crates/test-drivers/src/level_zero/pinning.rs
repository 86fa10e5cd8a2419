//! Intel's extensions, and among them the pinning of host memory.

use std::ffi::{CStr, c_char};

use super::abi::{self, Handle, Status};
use super::sharing;
use super::state::{CONFIG, check_driver, enter, misuse, require};

pub(super) extern "C" fn extension_function(
    driver: Handle,
    name: *const c_char,
    function: &mut *const (),
) -> Status {
    enter("zeDriverGetExtensionFunctionAddress", |_| {
        check_driver(driver)?;
        // SAFETY: the API has the name end in a NUL.
        *function = match unsafe { CStr::from_ptr(name) }.to_bytes() {
            _ if CONFIG.no_extensions => return Err(abi::INVALID_ARGUMENT),
            b"zexDriverImportExternalPointer" => import as _,
            b"zexDriverReleaseImportedPointer" => release as _,
            b"zexDriverGetHostPointerBaseAddress" => base_address as _,
            b"zexMemGetIpcHandles" => sharing::get_handles as _,
            b"zexMemOpenIpcHandles" => sharing::open_handles as _,
            _ => return Err(abi::INVALID_ARGUMENT),
        };
        Ok(())
    })
}

extern "C" fn import(driver: Handle, address: usize, size: usize) -> Status {
    enter("zexDriverImportExternalPointer", |state| {
        check_driver(driver)?;
        require(!state.allocations.overlaps(address, size), "device memory is pinned")?;
        require(!state.pins.overlaps(address, size), "host memory is pinned twice")?;
        state.pins.insert(address, size, ());
        Ok(())
    })
}

extern "C" fn release(driver: Handle, address: usize) -> Status {
    enter("zexDriverReleaseImportedPointer", |state| {
        check_driver(driver)?;
        let pin = state.pins.find(address, 1).ok_or_else(|| misuse("the memory is not pinned"))?;
        let (start, size, ()) = pin;
        require(!state.is_in_use(start, size), "memory is unpinned while submitted work names it")?;
        state.pins.remove(start);
        Ok(())
    })
}

extern "C" fn base_address(driver: Handle, address: usize, base: Option<&mut usize>) -> Status {
    enter("zexDriverGetHostPointerBaseAddress", |state| {
        check_driver(driver)?;
        *base.unwrap_or(&mut 0) = state.pins.find(address, 1).ok_or(abi::INVALID_ARGUMENT)?.0;
        Ok(())
    })
}
