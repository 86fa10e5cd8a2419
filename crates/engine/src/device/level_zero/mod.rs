//! Intel GPUs, through Level Zero.

mod describe;
mod driver;
mod engines;
mod extensions;
mod fd_bundle;
mod gpu;
mod kernel;
mod lent_fd;
mod memory;
mod pinning;
mod queue;
mod sharing;
mod slot;
mod status;
mod stream;
mod sys;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ptr::null_mut;

use self::driver::Driver;
use self::gpu::Gpu;
use self::status::{call, list};
use self::sys::{Api, ComponentVersion, Handle};
use super::{DeviceInfo, Provider, ProviderInfo};
use crate::loader::{Installation, c_text, unavailable};
use crate::memory::{DeviceId, ErrorKind, Result, Vendor};

pub(super) fn open() -> Provider {
    Provider::discover(discover)
}

fn discover(info: &mut ProviderInfo) -> Result<Vec<(DeviceInfo, Gpu)>> {
    let installation = Installation::get();
    info.searched = installation.searched();
    info.notes = installation.notes();
    let loader = installation.open_loader()?;
    info.library = Some(loader.path().into());
    let api: &Api = Box::leak(Box::new(Api::load(&loader).map_err(unavailable)?));

    // SAFETY: the call takes no pointer. No flag asks for every kind of device.
    let (started, drivers) = installation.with_drivers(|| unsafe { call!(api, zeInit(0)) })?;
    info.drivers.clone_from(&drivers.loaded);
    info.notes.extend_from_slice(&drivers.failures);
    // SAFETY: `list` passes room for as many handles as it counts.
    let handles = started.and_then(|()| list(|n, to| unsafe { call!(api, zeDriverGet(n, to)) }));
    let gpus = match handles {
        Ok(handles) => {
            info.version = loader_version(api);
            enumerate(api, &handles, &mut info.notes)
        }
        // This is how the loader says that no driver has a device.
        Err(failure) if failure.kind() == ErrorKind::Unavailable => Vec::new(),
        Err(failure) => return Err(failure),
    };
    if gpus.is_empty() { Err(installation.no_gpu(&drivers)) } else { Ok(gpus) }
}

/// A device that has not been looked at yet.
struct Candidate {
    driver: &'static Driver,
    handle: Handle,
    parent: Option<DeviceId>,
}

/// Lists every driver's GPUs, then their sub-devices, so that the first ids do not overlap. What
/// cannot be used becomes a note, and does not hide the rest.
fn enumerate(
    api: &'static Api,
    drivers: &[Handle],
    notes: &mut Vec<String>,
) -> Vec<(DeviceInfo, Gpu)> {
    let mut candidates = VecDeque::new();
    for (index, &handle) in drivers.iter().enumerate() {
        let driver: &Driver = Box::leak(Box::new(Driver::new(api, handle, index)));
        // SAFETY: `list` passes room for as many handles as it counts.
        match list(|n, to| unsafe { call!(api, zeDeviceGet(handle, n, to)) }) {
            Ok(devices) => candidates.extend(devices.into_iter().map(|handle| Candidate {
                driver,
                handle,
                parent: None,
            })),
            Err(failure) => notes.push(format!("driver {index} lists no device: {failure}")),
        }
    }
    let mut gpus = Vec::new();
    while let Some(candidate) = candidates.pop_front() {
        let id = DeviceId { vendor: Vendor::LevelZero, index: gpus.len() };
        let parts = candidate.driver.tiles_of(candidate.handle);
        match describe::gpu(&candidate, id, parts.len() > 1) {
            Ok(gpu) => {
                gpus.push(gpu);
                let part = |handle| Candidate { handle, parent: Some(id), ..candidate };
                candidates.extend(parts.into_iter().map(part));
            }
            Err(reason) => notes.push(reason.to_string()),
        }
    }
    for (info, gpu) in &gpus {
        gpu.driver.add_device(info.id.index, gpu.handle);
    }
    gpus
}

fn loader_version(api: &Api) -> Option<String> {
    let get = api.zelLoaderGetVersions?;
    let mut count = 0;
    // SAFETY: without an array, the call only stores the count.
    unsafe { get(&mut count, null_mut()) };
    let blank = ComponentVersion { name: [0; _], specification: 0, version: [0; _] };
    let mut components = vec![blank; count];
    // SAFETY: the array holds `count` components.
    unsafe { get(&mut count, components.as_mut_ptr()) };
    let [major, minor, patch] = components.iter().find(|it| c_text(&it.name) == "loader")?.version;
    Some(format!("{major}.{minor}.{patch}"))
}
