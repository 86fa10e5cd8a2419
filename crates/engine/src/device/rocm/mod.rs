//! AMD GPUs, through HIP's runtime API.

mod driver;
mod gpu;
mod kernel;
mod memory;
mod queue;
mod streams;
mod sys;
#[cfg(test)]
mod tests;

use super::Provider;
use crate::memory::Result;

pub(super) fn open() -> Provider {
    Provider::discover(|info| {
        let driver = driver::Driver::open(info)?;
        let all = (0..driver.device_count()?).map(|ordinal| gpu::Gpu::describe(driver, ordinal));
        let mut all = all.collect::<Result<Vec<_>>>()?;
        // Older versions of HIP give every partition of a card PCI function 0, and so one identity.
        for index in (0..all.len()).rev() {
            let twins = all[..index].iter().filter(|(it, _)| it.uuid == all[index].0.uuid).count();
            if twins > 0 {
                // Identities are otherwise ASCII.
                all[index].0.uuid[0] = 0x80 | twins as u8;
            }
        }
        Ok(all)
    })
}
