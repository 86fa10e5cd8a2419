//! Pins host memory, through an extension of Intel's driver.
//!
//! A device can copy any host memory, but the driver then pins or stages it anew for each copy.

use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Mutex;

use super::sys::{self, Address, Api, FindPointer, Handle, ImportPointer, ReleasePointer};
use crate::memory::lock;

/// A pin serves all of a driver's devices. The driver neither counts users nor allows an overlap.
pub(super) struct Pinner {
    /// The driver's own handle: its extensions are called without the loader in between.
    driver: Handle,
    import: ImportPointer,
    release: ReleasePointer,
    find: FindPointer,
    pinned: Mutex<Vec<Pinned>>,
}

struct Pinned {
    range: Range<Address>,
    users: usize,
}

impl Pinner {
    /// `None` if the driver lacks the extension.
    pub(super) fn of(api: &Api, driver: Handle) -> Option<Self> {
        let function = |name: &CStr| {
            let mut address = null_mut();
            // SAFETY: the handle is a driver, and both pointers are valid.
            let status = unsafe {
                (api.zeDriverGetExtensionFunctionAddress)(driver, name.as_ptr(), &mut address)
            };
            (status == sys::RESULT_SUCCESS && !address.is_null()).then_some(address)
        };
        let import = function(c"zexDriverImportExternalPointer")?;
        let release = function(c"zexDriverReleaseImportedPointer")?;
        let find = function(c"zexDriverGetHostPointerBaseAddress")?;
        let mut native = Handle::default();
        // SAFETY: the handle is a driver, and each type is the one that Intel gives the name.
        unsafe {
            let status =
                api.zelLoaderTranslateHandle?(sys::LOADER_HANDLE_DRIVER, driver, &mut native);
            (status == sys::RESULT_SUCCESS).then(|| Self {
                driver: native,
                import: transmute::<*mut c_void, ImportPointer>(import),
                release: transmute::<*mut c_void, ReleasePointer>(release),
                find: transmute::<*mut c_void, FindPointer>(find),
                pinned: Mutex::default(),
            })
        }
    }

    /// Pins `range` if it can. If not, copies are only slower.
    ///
    /// # Safety
    /// The range must be host memory that outlives the result.
    pub(super) unsafe fn pin(&'static self, range: Range<Address>) -> Pin {
        let mut pinned = lock(&self.pinned);
        let mut starts = Vec::new();
        // Copies will go through these earlier pins, which must therefore stay.
        for earlier in pinned.iter_mut() {
            if earlier.range.start < range.end && range.start < earlier.range.end {
                earlier.users += 1;
                starts.push(earlier.range.start);
            }
        }
        // Importing what the application has pinned would succeed, and releasing would take its pin.
        // SAFETY: the caller vouches for the range, and the base address is optional.
        let imported = unsafe {
            starts.is_empty()
                && (self.find)(self.driver, range.start, null_mut()) != sys::RESULT_SUCCESS
                && (self.import)(self.driver, range.start, range.len()) == sys::RESULT_SUCCESS
        };
        if imported {
            starts.push(range.start);
            pinned.push(Pinned { range, users: 1 });
        }
        Pin { pinner: self, starts }
    }
}

/// One use of some pinned ranges.
pub(super) struct Pin {
    pinner: &'static Pinner,
    starts: Vec<Address>,
}

impl Drop for Pin {
    fn drop(&mut self) {
        lock(&self.pinner.pinned).retain_mut(|pinned| {
            pinned.users -= usize::from(self.starts.contains(&pinned.range.start));
            if pinned.users == 0 {
                // SAFETY: the range was imported at this address, and has no user left.
                unsafe { (self.pinner.release)(self.pinner.driver, pinned.range.start) };
            }
            pinned.users > 0
        });
    }
}
