//! Asks a driver what a device is.

use super::Candidate;
use super::engines::Engines;
use super::gpu::Gpu;
use super::status::{call, check, list, output};
use super::sys::{self, Api, DeviceProperties, Handle, IpVersion};
use crate::device::DeviceInfo;
use crate::loader::c_text;
use crate::memory::{Context, DeviceId, Result, bail};

/// Describes a GPU, or says why the device cannot serve as one.
pub(super) fn gpu(candidate: &Candidate, id: DeviceId, tiled: bool) -> Result<(DeviceInfo, Gpu)> {
    let &Candidate { driver, handle, parent } = candidate;
    let api = driver.api;
    // A driver that does not know this extension leaves it zero.
    let mut ip = IpVersion::default();
    let mut properties = DeviceProperties { pNext: (&raw mut ip).cast(), ..Default::default() };
    // SAFETY: the handle is a device, and the chain outlives the call.
    unsafe { call!(api, zeDeviceGetProperties(handle, &mut properties)) }
        .context(format_args!("a device of driver {} is not used", driver.index))?;
    let name = c_text(&properties.name);
    match properties.r#type {
        sys::DEVICE_TYPE_GPU => {}
        sys::DEVICE_TYPE_VPU => bail!(Unavailable, "{name} is an NPU, never used as device memory"),
        _ => bail!(Unavailable, "{name} is not a GPU, and never used as device memory"),
    }
    let engines = Engines::of(api, handle).context(format_args!("{name} is not used"))?;

    // SAFETY: the handle is a device, and `list` and `output` pass room for what is stored.
    let (memories, caches, external) = unsafe {
        (
            list(|n, to| call!(api, zeDeviceGetMemoryProperties(handle, n, to))),
            list(|n, to| call!(api, zeDeviceGetCacheProperties(handle, n, to))),
            output(|to| call!(api, zeDeviceGetExternalMemoryProperties(handle, to))),
        )
    };
    let memory_bytes = memories.iter().flatten().map(|memory| memory.totalSize).sum();
    let exports = external.map_or(0, |external| external.memoryAllocationExportTypes);
    let exports_dma_bufs = exports & sys::EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF != 0;
    let info = DeviceInfo {
        id,
        name,
        uuid: properties.uuid,
        driver: driver.index,
        parent,
        generation: generation(ip.ipVersion),
        memory_bytes: Some(memory_bytes).filter(|&bytes| bytes > 0),
        cache_bytes: caches.iter().flatten().map(|cache| cache.cacheSize as u64).max(),
        pci_address: pci_address(api, handle),
        integrated: properties.flags & sys::DEVICE_PROPERTY_FLAG_INTEGRATED != 0,
        dma_buf: exports_dma_bufs && !tiled,
        engines: engines.0.iter().map(|engine| engine.kind).collect(),
    };
    let gpu = Gpu {
        driver,
        handle,
        id,
        card: parent.unwrap_or(id),
        engines,
        usual_max_allocation: properties.maxMemAllocSize,
        exports_dma_bufs,
        tiled,
        immediate_list: Default::default(),
        module: Default::default(),
        lane_seats: Default::default(),
        plain_seats: Default::default(),
    };
    Ok((info, gpu))
}

/// Intel's architecture and release, without the revision: `12.55` is Arc A770.
fn generation(ip_version: u32) -> Option<String> {
    (ip_version != 0).then(|| format!("{}.{}", ip_version >> 22, (ip_version >> 14) & 0xff))
}

fn pci_address(api: &Api, device: Handle) -> Option<String> {
    let get = api.zeDevicePciGetPropertiesExt?;
    // SAFETY: the handle is a device, and `output` passes room for the properties.
    let pci = output(|to| check("zeDevicePciGetPropertiesExt", unsafe { get(device, to) })).ok()?;
    let [domain, bus, slot, function] = pci.address;
    Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"))
}
