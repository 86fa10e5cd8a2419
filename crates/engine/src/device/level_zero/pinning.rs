//! Pins host memory, through an extension of Intel's driver.
//!
//! A device can copy any host memory, but the driver then pins or stages it anew for each copy.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Mutex;

use super::extensions::Extensions;
use super::sys::{self, Address, FindPointer, Handle, ImportPointer, ReleasePointer};
use crate::memory::lock;

/// A pin serves all of a driver's devices. The driver neither counts users nor allows an overlap.
pub(super) struct Pinner {
    driver: Handle,
    import: ImportPointer,
    release: ReleasePointer,
    find: FindPointer,
    ranges: Mutex<Ranges>,
}

/// A copy goes through whichever pin holds its bytes, even one that was made later for another
/// buffer. So a pin stays while any range in use overlaps it.
#[derive(Default)]
struct Ranges {
    pinned: Vec<Range<Address>>,
    used: Vec<Range<Address>>,
}

impl Pinner {
    /// `None` if the driver lacks the extension.
    pub(super) fn of(extensions: Extensions) -> Option<Self> {
        // SAFETY: each type is the one that Intel gives the name.
        unsafe {
            Some(Self {
                driver: extensions.native(sys::LOADER_HANDLE_DRIVER, extensions.driver)?,
                import: extensions.function(c"zexDriverImportExternalPointer")?,
                release: extensions.function(c"zexDriverReleaseImportedPointer")?,
                find: extensions.function(c"zexDriverGetHostPointerBaseAddress")?,
                ranges: Mutex::default(),
            })
        }
    }

    /// Pins `range` if it can. If not, copies are only slower.
    ///
    /// # Safety
    /// The range must be host memory that outlives the result.
    pub(super) unsafe fn pin(&'static self, range: Range<Address>) -> Pin {
        let mut ranges = lock(&self.ranges);
        // Importing what the application has pinned would succeed, and releasing would take its pin.
        // SAFETY: the caller vouches for the range, and the base address is optional.
        let imported = unsafe {
            !overlaps_any(&range, &ranges.pinned)
                && (self.find)(self.driver, range.start, null_mut()) != sys::RESULT_SUCCESS
                && (self.import)(self.driver, range.start, range.len()) == sys::RESULT_SUCCESS
        };
        ranges.pinned.extend(imported.then(|| range.clone()));
        ranges.used.push(range.clone());
        Pin { pinner: self, range }
    }
}

fn overlaps_any(range: &Range<Address>, others: &[Range<Address>]) -> bool {
    others.iter().any(|other| other.start < range.end && range.start < other.end)
}

/// One use of a range.
pub(super) struct Pin {
    pinner: &'static Pinner,
    range: Range<Address>,
}

impl Drop for Pin {
    fn drop(&mut self) {
        let Ranges { pinned, used } = &mut *lock(&self.pinner.ranges);
        if let Some(index) = used.iter().position(|range| *range == self.range) {
            used.swap_remove(index);
        }
        for unused in pinned.extract_if(.., |pin| !overlaps_any(pin, used)) {
            // SAFETY: the range was imported at this address, and has no user left.
            unsafe { (self.pinner.release)(self.pinner.driver, unused.start) };
        }
    }
}
