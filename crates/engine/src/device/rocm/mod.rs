//! AMD GPUs, through HIP's runtime API.

mod driver;
mod gpu;
mod memory;
mod queue;
mod sys;
#[cfg(test)]
mod tests;

use super::Provider;

pub(super) fn open() -> Provider {
    Provider::discover(|info| {
        let driver = driver::Driver::open(info)?;
        (0..driver.device_count()?).map(|ordinal| gpu::Gpu::describe(driver, ordinal)).collect()
    })
}
