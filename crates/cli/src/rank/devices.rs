//! Where a rank's buffers lie.

use anyhow::{Result, ensure};
use lanebench_engine::{DeviceInfo, Location};

use crate::plan::RankPlan;
use crate::settings::{Settings, format_size_roughly};

pub(super) fn locations(rank: &RankPlan, devices: &[DeviceInfo]) -> Vec<Location> {
    let location = |index| {
        devices.get(index).map_or(Location::Host, |gpu: &DeviceInfo| Location::Device(gpu.id))
    };
    (0..rank.buffers.len()).map(location).collect()
}

/// The device of each buffer, or none if the rank's memory is DRAM.
pub(super) fn find_devices(settings: &Settings, rank: &RankPlan) -> Result<Vec<DeviceInfo>> {
    let devices = rank.gpus(settings).zip(&rank.buffers).map(|(gpu, buffer)| {
        let mut id = gpu.resolve(settings.local().vram_provider)?;
        if rank.takes_a_gpu_in_turn(settings) {
            id.index %= id.vendor.probe().devices.len().max(1);
        }
        let device = id.info()?;
        let (size, capacity) = (buffer.size as u64, device.memory_bytes.unwrap_or(u64::MAX));
        ensure!(
            size <= capacity,
            "the buffer needs {}, but {} has {}; lower --total_buffer_size or the sizes",
            format_size_roughly(size),
            device.id,
            format_size_roughly(capacity)
        );
        Ok(device.clone())
    });
    devices.collect()
}
