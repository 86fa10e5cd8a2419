//! Pins host memory so that GPUs can copy to and from it.

use std::ops::Range;
use std::ptr;
use std::sync::Mutex;

use super::driver::call;
use super::gpu::{Current, Gpu};
use super::sys;
use crate::device::Reach;
use crate::memory::{Result, bail, lock};

/// The driver refuses to pin a byte twice, so every GPU and buffer shares one pin on a range.
static PINS: Mutex<Vec<Pin>> = Mutex::new(Vec::new());

struct Pin {
    gpu: &'static Gpu,
    range: Range<usize>,
    users: usize,
}

/// One user's share of the pin that starts at this address.
struct Share(usize);

/// # Safety
/// The range must be host memory that outlives the result.
pub(super) unsafe fn pin(gpu: &'static Gpu, start: usize, len: usize) -> Result<Reach> {
    let (current, end) = (gpu.enter()?, start + len);
    let mut pins = lock(&PINS);
    let share = match pins.iter_mut().find(|pin| pin.range.start < end && start < pin.range.end) {
        Some(pin) if pin.range.start <= start && end <= pin.range.end => {
            pin.users += 1;
            Share(pin.range.start)
        }
        Some(_) => bail!(Unavailable, "it partly overlaps another pinned buffer"),
        None => {
            let flags = sys::MEMHOSTREGISTER_PORTABLE | sys::MEMHOSTREGISTER_DEVICEMAP;
            let pointer = ptr::with_exposed_provenance_mut(start);
            // SAFETY: the caller keeps the range mapped until the share is dropped.
            let pinned = unsafe { call!(gpu.driver, cuMemHostRegister_v2(pointer, len, flags)) };
            if let Err(refusal) = pinned {
                // The application may have pinned it already.
                let mapped = device_address(gpu, &current, end - 1)
                    .and_then(|_| device_address(gpu, &current, start));
                return mapped.map(|address| Reach { address, _guard: None }).map_err(|_| refusal);
            }
            pins.push(Pin { gpu, range: start..end, users: 1 });
            Share(start)
        }
    };
    drop(pins);
    Ok(Reach { address: device_address(gpu, &current, start)?, _guard: Some(Box::new(share)) })
}

/// Where `gpu` sees a byte of pinned host memory.
pub(super) fn device_address(gpu: &Gpu, _: &Current, host_address: usize) -> Result<usize> {
    let (mut address, pointer) = (0, ptr::with_exposed_provenance_mut(host_address));
    // SAFETY: the call looks the pointer up without following it, and stores one address.
    unsafe { call!(gpu.driver, cuMemHostGetDevicePointer_v2(&mut address, pointer, 0))? };
    Ok(address)
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut pins = lock(&PINS);
        let Some(index) = pins.iter().position(|pin| pin.range.start == self.0) else { return };
        pins[index].users -= 1;
        if pins[index].users == 0 {
            let pointer = ptr::with_exposed_provenance_mut(self.0);
            // SAFETY: `pin` registered this address, and its last user is gone.
            pins.swap_remove(index)
                .gpu
                .release(|api| unsafe { (api.cuMemHostUnregister)(pointer) });
        }
    }
}
