//! NVIDIA GPUs, through the driver API.

mod driver;
mod engines;
mod gpu;
mod kernel;
mod lists;
mod memory;
mod pin;
mod queue;
mod scratch;
mod streams;
#[cfg(test)]
mod tests;
mod vmm;

use lanebench_loader::cuda as sys;

use super::Provider;

pub(super) fn open() -> Provider {
    Provider::discover(|info| {
        let driver = driver::Driver::open(info)?;
        (0..driver.device_count()?).map(|index| gpu::Gpu::describe(driver, index)).collect()
    })
}
