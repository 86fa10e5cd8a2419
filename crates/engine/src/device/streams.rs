//! The application's GPU streams, and points in them that a transfer can wait for.

use std::fmt;
use std::sync::Arc;

use super::device_at;
use crate::memory::{Birthplace, DeviceId, Homebound, Location, Result, Vendor, bail};

/// One GPU's calls on streams and events, which are the vendor's handles.
pub(crate) trait Streams: Sync {
    fn device(&self) -> DeviceId;

    /// Makes an event, and records it in a stream.
    ///
    /// # Safety
    /// The stream must be alive and this GPU's.
    unsafe fn record(&self, stream: usize) -> Result<usize>;

    /// # Safety
    /// Both must be alive. The stream must be this GPU's, and the event its vendor's.
    unsafe fn wait(&self, stream: usize, event: usize) -> Result<()>;

    /// # Safety
    /// The event must be alive and this GPU's.
    unsafe fn has_passed(&self, event: usize) -> Result<bool>;

    /// Waits for the event that have been queued still hold.
    ///
    /// # Safety
    /// The event must come from `record`, and not be used again.
    unsafe fn destroy(&self, event: usize);
}

fn streams_of(device: DeviceId) -> Result<&'static dyn Streams> {
    match device_at(Location::Device(device))?.streams() {
        Some(streams) => Ok(streams),
        None => bail!(
            Unavailable,
            "only CUDA and HIP streams can be ordered with a transfer; synchronise {device} instead"
        ),
    }
}

/// A CUDA or HIP stream, for [`Lane::post_after`](crate::Lane::post_after) and
/// [`Lane::hold`](crate::Lane::hold).
#[derive(Clone, Copy)]
pub struct GpuStream {
    streams: &'static dyn Streams,
    handle: usize,
    birthplace: Birthplace,
}

impl GpuStream {
    /// Wraps a `cudaStream_t` or `hipStream_t`, such as PyTorch's `cuda_stream`. Zero is the default
    /// stream.
    ///
    /// # Safety
    /// `handle` must be a stream of the device's primary context, whenever the result is used.
    pub unsafe fn from_raw(device: DeviceId, handle: usize) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Self::of(streams_of(device)?, handle) })
    }

    /// # Safety
    /// As for [`from_raw`](Self::from_raw).
    pub(super) unsafe fn of(streams: &'static dyn Streams, handle: usize) -> Self {
        Self { streams, handle, birthplace: Birthplace::here() }
    }

    /// The point after all the work that the stream has been given so far.
    pub fn mark(&self) -> Result<GpuMark> {
        self.birthplace.check()?;
        // SAFETY: whoever wrapped the stream vouches for it.
        let handle = unsafe { self.streams.record(self.handle)? };
        Ok(GpuMark::of(Event { streams: self.streams, handle, is_ours: true }))
    }

    pub(crate) fn vendor(&self) -> Vendor {
        self.streams.device().vendor
    }

    pub(crate) fn wait_for(&self, mark: &GpuMark) -> Result<()> {
        if self.vendor() != mark.vendor() {
            bail!(InvalidInput, "a stream cannot wait for another vendor's event");
        }
        // SAFETY: both handles are alive, and of one vendor.
        unsafe { self.streams.wait(self.handle, mark.0.handle) }
    }
}

impl fmt::Debug for GpuStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "GpuStream({:#x} on {})", self.handle, self.streams.device())
    }
}

/// A point in a [`GpuStream`]. Any number of posts may wait for it.
#[derive(Clone)]
pub struct GpuMark(Arc<Homebound<Event>>);

struct Event {
    streams: &'static dyn Streams,
    handle: usize,
    is_ours: bool,
}

impl GpuMark {
    /// Wraps a `cudaEvent_t` or `hipEvent_t` that has been recorded.
    ///
    /// # Safety
    /// `handle` must be an event of the device's primary context, whenever the result is used and
    /// until the posts that wait for it have ended.
    pub unsafe fn from_event(device: DeviceId, handle: usize) -> Result<Self> {
        if handle == 0 {
            bail!(InvalidInput, "the event is null; PyTorch makes one only when it is recorded");
        }
        Ok(Self::of(Event { streams: streams_of(device)?, handle, is_ours: false }))
    }

    fn of(event: Event) -> Self {
        Self(Arc::new(event.into()))
    }

    pub(crate) fn vendor(&self) -> Vendor {
        self.0.streams.device().vendor
    }

    pub(crate) fn has_passed(&self) -> Result<bool> {
        // SAFETY: the event is ours and alive, or its owner vouches for it.
        unsafe { self.0.streams.has_passed(self.0.handle) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.is_ours {
            // SAFETY: `record` made the event, and nothing else has its handle.
            unsafe { self.streams.destroy(self.handle) };
        }
    }
}

impl fmt::Debug for GpuMark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "GpuMark({:#x} on {})", self.0.handle, self.0.streams.device())
    }
}
