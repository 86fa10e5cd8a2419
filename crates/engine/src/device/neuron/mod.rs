//! AWS Trainium and Inferentia, through the Neuron runtime. Each NeuronCore is a device.
//!
//! The runtime gives a core to one process alone, and shares no memory between processes.

mod core;
mod driver;
mod memory;
mod queue;
mod sys;
#[cfg(test)]
mod tests;

use super::Provider;

pub(super) fn open() -> Provider {
    Provider::discover(|info| {
        let driver = driver::Driver::open(info)?;
        Ok((0..driver.core_count()?).map(|index| core::Core::describe(driver, index)).collect())
    })
}
