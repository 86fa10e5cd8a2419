//! Turns the caller's addresses into buffers, after checking that they are what they claim.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::{FromRawFd, RawFd};
use std::sync::Arc;

use lanebench_engine::{Buffer, DeviceId, Location};

use super::book::{Extent, Kind};
use super::{Result, bail, failure};

/// Keeps memory alive, if the caller gave an object for that. It is dropped once neither the engine
/// nor a peer can touch the memory.
pub(crate) type Owner = Arc<dyn Send + Sync>;

/// The buffers of one list.
#[derive(Default)]
pub(super) struct Adopter {
    writable: Option<Vec<Range<usize>>>,
}

impl Adopter {
    pub(super) fn adopt(&mut self, extent: &Extent, owner: Owner) -> Result<Buffer> {
        let Extent { kind, address, len, .. } = *extent;
        let Some(end) = address.checked_add(len) else {
            bail!(InvalidParam, "{extent} go past the last address");
        };
        let location = match kind {
            Kind::File => return file(extent, end),
            Kind::Vram => Location::Device(DeviceId::holding(address, len)?),
            Kind::Dram if self.is_writable(address..end)? => Location::Host,
            Kind::Dram => bail!(InvalidParam, "{extent} are not writable memory of this process"),
        };
        // SAFETY: the range was just found to be memory at `location`. Either `owner` keeps it so,
        // or the caller does until deregistration has returned, as NIXL's interface demands.
        Ok(unsafe { Buffer::from_raw(location, address, len, true, owner) }?)
    }

    fn is_writable(&mut self, wanted: Range<usize>) -> Result<bool> {
        let ranges = match &mut self.writable {
            Some(ranges) => ranges,
            unread => unread.insert(writable_ranges()?),
        };
        let first = ranges.partition_point(|range| range.end <= wanted.start);
        Ok(ranges.get(first).is_some_and(|it| it.start <= wanted.start && wanted.end <= it.end))
    }
}

/// In rising order, with neighbours joined.
fn writable_ranges() -> Result<Vec<Range<usize>>> {
    let maps = fs::read("/proc/self/maps")
        .map_err(|cause| failure!(Backend, "cannot read /proc/self/maps: {cause}"))?;
    let parse = |line: &str| {
        let (range, permissions) = line.split_once(' ')?;
        let (start, end) = range.split_once('-').filter(|_| permissions.starts_with("rw"))?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    };
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for range in String::from_utf8_lossy(&maps).lines().filter_map(parse) {
        match ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => ranges.push(range),
        }
    }
    Ok(ranges)
}

/// A file from its start to `end`. NIXL's writes make a file longer and the engine's do not, so a
/// short one grows now.
fn file(extent: &Extent, end: usize) -> Result<Buffer> {
    let refuse = |cause| failure!(InvalidParam, "cannot register {extent}: {cause}");
    let descriptor = RawFd::try_from(extent.device).unwrap_or(-1);
    // SAFETY: the call checks the number, and what it returns is a new descriptor that nobody owns.
    let file = match unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) } {
        -1 => return Err(refuse(std::io::Error::last_os_error())),
        // SAFETY: as above.
        copy => unsafe { File::from_raw_fd(copy) },
    };
    let metadata = file.metadata().map_err(refuse)?;
    if extent.len == 0 {
        return Ok(Buffer::from_file(file, metadata.len() as usize)?);
    }
    if metadata.is_file() && metadata.len() < end as u64 {
        file.set_len(end as u64).map_err(refuse)?;
    }
    Ok(Buffer::from_file(file, end)?)
}
