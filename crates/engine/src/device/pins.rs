//! Pins host memory so that GPUs can copy to and from it.

use std::ops::Range;
use std::sync::Mutex;

use super::Reach;
use crate::memory::{Result, bail, lock};

/// A GPU whose pins serve all of its vendor's GPUs.
pub(super) trait Pinner: Sync {
    /// # Safety
    /// The range must be host memory that stays mapped until it is unregistered.
    unsafe fn register(&self, start: usize, len: usize) -> Result<()>;

    /// # Safety
    /// A range must have been registered at `start`, and no work may use it any more.
    unsafe fn unregister(&self, start: usize);

    /// Where this GPU's queues find a byte of host memory. Fails unless the byte is pinned.
    fn pinned_address(&self, host_address: usize) -> Result<usize>;
}

/// One vendor's pins. A driver does not pin a byte twice, so every GPU and buffer shares one pin on
/// a range.
pub(super) struct Pins(Mutex<Vec<Pin>>);

struct Pin {
    gpu: &'static dyn Pinner,
    range: Range<usize>,
    users: usize,
}

/// One user's share of the pin that starts at an address.
struct Share(&'static Pins, usize);

impl Pins {
    pub(super) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// # Safety
    /// The range must be host memory that outlives the result.
    pub(super) unsafe fn pin(
        &'static self,
        gpu: &'static dyn Pinner,
        start: usize,
        len: usize,
    ) -> Result<Reach> {
        let (mut pins, end) = (lock(&self.0), start + len);
        let overlapping =
            pins.iter_mut().find(|pin| pin.range.start < end && start < pin.range.end);
        let mut pages = (start..end).step_by(rustix::param::page_size()).chain([end - 1]);
        let share = match overlapping {
            Some(pin) if pin.range.start <= start && end <= pin.range.end => {
                pin.users += 1;
                Some(Share(self, pin.range.start))
            }
            Some(_) => bail!(Unavailable, "it partly overlaps another pinned buffer"),
            // The application has pinned it already.
            None if pages.all(|byte| gpu.pinned_address(byte).is_ok()) => None,
            None => {
                // SAFETY: the caller keeps the range mapped until the share is dropped.
                unsafe { gpu.register(start, len)? };
                pins.push(Pin { gpu, range: start..end, users: 1 });
                Some(Share(self, start))
            }
        };
        drop(pins);
        let address = gpu.pinned_address(start)?;
        Ok(Reach { address, _guard: share.map(|share| Box::new(share) as _) })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let (mut pins, start) = (lock(&self.0.0), self.1);
        let Some(index) = pins.iter().position(|pin| pin.range.start == start) else { return };
        pins[index].users -= 1;
        if pins[index].users == 0 {
            // SAFETY: `pin` registered this address, and its last user is gone.
            unsafe { pins.swap_remove(index).gpu.unregister(start) };
        }
    }
}
