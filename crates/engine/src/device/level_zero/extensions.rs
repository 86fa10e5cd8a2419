//! Functions of Intel's driver that the loader does not offer.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use super::sys::{self, Api, Handle};
use crate::loader::Library;

#[derive(Clone, Copy)]
pub(super) struct Extensions {
    pub(super) api: &'static Api,
    pub(super) driver: Handle,
}

impl Extensions {
    /// # Safety
    /// `F` must be the function pointer type that Intel gives `name`.
    pub(super) unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the caller vouches for the type.
        self.address(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }

    /// The driver's file, which exports calls that are newer than the loader.
    pub(super) fn library(self) -> Option<Library> {
        Library::containing(self.address(c"zexDriverImportExternalPointer")?.addr())
    }

    /// The driver's own name for an object, since these functions bypass the loader.
    pub(super) fn native(self, kind: u32, handle: Handle) -> Option<Handle> {
        let mut native = Handle::default();
        // SAFETY: the call only looks the handle up, and stores one.
        let status = unsafe { self.api.zelLoaderTranslateHandle?(kind, handle, &mut native) };
        (status == sys::RESULT_SUCCESS).then_some(native)
    }

    fn address(self, name: &CStr) -> Option<*mut c_void> {
        let mut address = null_mut();
        // SAFETY: the handle is a driver, and both pointers are valid.
        let status = unsafe {
            (self.api.zeDriverGetExtensionFunctionAddress)(self.driver, name.as_ptr(), &mut address)
        };
        (status == sys::RESULT_SUCCESS && !address.is_null()).then_some(address)
    }
}
