//! Decides which memory UCX is given. What is refused here, the agent stages.

use super::context::Context;
use super::library::Version;
use super::sys::{self, MemoryType};
use super::transports::Transports;
use crate::device::Buffer;
use crate::memory::{Location, Result, Vendor, bail};

/// Earlier versions need the device's context to be current on every thread that calls them.
const FINDS_CUDA_CONTEXTS: Version = Version(1, 19, 0);
/// Earlier versions share CUDA's virtual memory only by fabric handle, and otherwise copy it.
const SHARES_BY_DESCRIPTOR: Version = Version(1, 22, 0);

/// UCX's name for a vendor's memory, and for its transport between that vendor's devices.
fn terms(vendor: Vendor) -> Option<(MemoryType, &'static str)> {
    match vendor {
        Vendor::Cuda => Some((sys::UCS_MEMORY_TYPE_CUDA, "cuda_ipc")),
        Vendor::Rocm => Some((sys::UCS_MEMORY_TYPE_ROCM, "rocm_ipc")),
        Vendor::LevelZero => Some((sys::UCS_MEMORY_TYPE_ZE_DEVICE, "ze_ipc")),
        Vendor::Neuron => None,
    }
}

/// The type to register `buffer` as, if this UCX can handle it.
pub(super) fn memory_type(context: &Context, buffer: &Buffer) -> Result<MemoryType> {
    let Location::Device(device) = buffer.location() else { return Ok(sys::UCS_MEMORY_TYPE_HOST) };
    let (vendor, version) = (device.vendor, context.ucp.version);
    let Some((memory_type, _)) = terms(vendor).filter(|(known, _)| context.knows(*known)) else {
        bail!(Unavailable, "this build of {version} has no support for {vendor} memory");
    };
    if vendor == Vendor::Cuda && version < FINDS_CUDA_CONTEXTS {
        bail!(Unavailable, "{vendor} memory needs {FINDS_CUDA_CONTEXTS} or later, not {version}");
    }
    buffer.check_exportable_by_address()?;
    Ok(memory_type)
}

/// Whether UCX can map `buffer` in another process. An RDMA NIC needs none of this.
pub(super) fn check_shareable(version: Version, buffer: &Buffer) -> Result<()> {
    let Location::Device(device) = buffer.location() else { return Ok(()) };
    let is_virtual = buffer.export()?.fd.is_some() && device.vendor == Vendor::Cuda;
    if is_virtual && version < SHARES_BY_DESCRIPTOR {
        bail!(
            Unavailable,
            "without RDMA, CUDA's virtual memory needs {SHARES_BY_DESCRIPTOR} or later, not {version}"
        );
    }
    Ok(())
}

/// Over other transports UCX copies device memory through the host in small steps. That is slower
/// than staging, and the route would pass for direct.
pub(super) fn check_direct(
    transports: &Transports,
    local: Location,
    remote: Location,
) -> Result<()> {
    let between_devices = match (local, remote) {
        (Location::Host, Location::Host) => return Ok(()),
        (Location::Device(ours), Location::Device(theirs)) if ours.vendor == theirs.vendor => {
            terms(ours.vendor).is_some_and(|(_, transport)| transports.has(transport))
        }
        _ => false,
    };
    if !between_devices && !transports.has_rdma() {
        bail!(Unavailable, "UCX cannot reach device memory directly over {transports}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use lanebench_test_drivers::{Emulation, GpuConfig};

    use super::*;
    use crate::AllocOptions;

    #[test]
    fn virtual_memory_suits_any_nic_but_needs_a_recent_version_without_one() {
        Emulation::new().cuda(GpuConfig::default()).run(|_| {
            let gpu = Location::Device("cuda:0".parse().unwrap());
            for (vmm, minor, is_shared) in [(false, 21, true), (true, 21, false), (true, 22, true)]
            {
                let options = AllocOptions { vmm, ..AllocOptions::default() };
                let buffer = Buffer::allocate_with(gpu, 1, &options).unwrap();
                buffer.check_exportable_by_address().unwrap();
                assert_eq!(check_shareable(Version(1, minor, 0), &buffer).is_ok(), is_shared);
            }
        });
    }

    #[test]
    fn device_memory_needs_rdma_or_its_vendors_transport_on_both_sides() {
        let place = |name: &str| name.parse().map_or(Location::Host, Location::Device);
        for (lane, local, remote, direct) in [
            ("tcp/lo", "host", "host", true),
            ("tcp/lo", "cuda:0", "cuda:1", false),
            ("sysv/memory", "host", "level-zero:0", false),
            ("cuda_ipc/cuda", "cuda:0", "cuda:1", true),
            ("cuda_ipc/cuda", "cuda:0", "host", false),
            ("cuda_ipc/cuda", "cuda:0", "rocm:0", false),
            ("cuda_ipc/cuda", "rocm:0", "rocm:1", false),
            ("dc_mlx5/mlx5_0:1", "host", "rocm:0", true),
        ] {
            let verdict =
                check_direct(&Transports::new(vec![lane.into()]), place(local), place(remote));
            assert_eq!(verdict.is_ok(), direct, "{local} to {remote} over {lane}");
        }
    }
}
