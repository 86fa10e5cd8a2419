//! Maps a peer's region into this process.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Pid, getpid};
use serde::{Deserialize, Serialize};

use super::Request;
use crate::backend::{BackendKind, Parcel, PeerLink, RemoteMemory};
use crate::device::{Buffer, Export, WeakBuffer, device_at, device_with_uuid};
use crate::memory::{Context, DeviceId, Location, Result, bail, error, lock};
use crate::topology::Topology;

#[derive(PartialEq, Serialize, Deserialize)]
enum Exported {
    Handle {
        handle: Vec<u8>,
        offset: usize,
    },
    /// A key of [`HANDED_OVER`].
    InThisProcess(u64),
}

/// Within a process nothing needs mapping, and drivers refuse to import what they exported.
static HANDED_OVER: Mutex<Vec<(u64, WeakBuffer)>> = Mutex::new(Vec::new());

/// The owner's half.
pub(super) fn export(
    buffer: &Buffer,
    offset: usize,
    user: Location,
    borrower: Option<Pid>,
) -> Result<Parcel> {
    if borrower != Some(getpid()) {
        let Export { handle, offset, fd } =
            if offset == 0 { buffer.export()? } else { buffer.export_piece(offset)? };
        return Parcel::new(&Exported::Handle { handle, offset }, fd);
    }
    if user != buffer.location() {
        buffer.exportable_memory()?;
    }
    static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
    let key = NEXT_KEY.fetch_add(1, Ordering::Relaxed);
    lock(&HANDED_OVER).push((key, buffer.downgrade()));
    Parcel::new(&Exported::InThisProcess(key), None)
}

/// A peer's region, mapped for the queues of one device.
#[derive(Clone)]
struct Mapped {
    user: Location,
    buffer: Buffer,
}

/// Maps `remote` so that it can be copied to and from memory at `local`. Only the first call for a
/// device does any work.
pub(super) fn map(peer: &dyn PeerLink, local: Location, remote: &RemoteMemory) -> Result<Buffer> {
    let user = importer(local, remote)?;
    let ask = |offset| {
        let request = Request::Export { loan: remote.loan.id, offset, user };
        peer.call(BackendKind::Ipc, Parcel::new(&request, None)?)?.open()
    };
    let fetch = |offset| match ask(offset)? {
        (Exported::Handle { handle, offset }, fd) => Ok(Export { handle, offset, fd }),
        (Exported::InThisProcess(_), _) => {
            bail!(PeerLost, "the peer takes this process for its own")
        }
    };
    let import = |claim| {
        let buffer = if is_this_process(peer) {
            take_over(ask(0)?.0)?
        } else {
            let (device, first) = (device_at(user)?, fetch(0)?);
            let needs_namespaces = first.fd.is_none() && peer.pid().is_none();
            match Buffer::import(device, (first, &fetch), &remote.info, Box::new(claim)) {
                failed @ Err(_) if needs_namespaces => failed.context(
                    "it is in another PID namespace, which only memory that is shared by \
                     descriptor is sure to cross (with CUDA, that of the VMM API)",
                ),
                imported => imported,
            }?
        };
        Ok(Mapped { user, buffer })
    };
    let mapped = remote.loan.attachment(|mapped: &Mapped| mapped.user == user, import);
    Ok(mapped.context("the peer's memory cannot be mapped")?.buffer)
}

pub(super) fn is_this_process(peer: &dyn PeerLink) -> bool {
    peer.pid() == Some(getpid())
}

fn take_over(exported: Exported) -> Result<Buffer> {
    let mut buffers = lock(&HANDED_OVER);
    let index = buffers.iter().position(|(known, _)| exported == Exported::InThisProcess(*known));
    index
        .and_then(|index| buffers.swap_remove(index).1.upgrade())
        .ok_or_else(|| error!(PeerLost, "the peer named a buffer that this process does not have"))
}

/// The device that maps the region: the one that will copy, which is ours if we have one.
fn importer(local: Location, remote: &RemoteMemory) -> Result<Location> {
    let Location::Device(DeviceId { vendor, .. }) = remote.info.location else {
        return Ok(Location::Host);
    };
    if let Location::Device(ours) = local
        && ours.vendor != vendor
    {
        bail!(Unavailable, "{ours} cannot access {vendor} memory: the vendors differ");
    }
    match (local, device_with_uuid(vendor, remote.info.uuid)) {
        (Location::Host, Some(theirs)) => Ok(Location::Device(theirs)),
        (Location::Host, None) => bail!(Unavailable, "this process cannot see the peer's device"),
        (Location::Device(ours), Some(theirs)) if ours != theirs => {
            let verdict = Topology::system().peer_access(ours, theirs)?;
            if !verdict.access {
                bail!(Unavailable, "{ours} cannot access {theirs}: {}", verdict.reason);
            }
            Ok(local)
        }
        // A driver cannot be asked about a device that is hidden from us, but it can refuse to map.
        _ => Ok(local),
    }
}
