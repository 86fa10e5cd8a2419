//! Events that order the application's streams with ours.

use super::gpu::Gpu;
use super::sys::{self, Handle};
use crate::device::Streams;
use crate::loader::call;
use crate::memory::{DeviceId, Result};

impl Streams for Gpu {
    fn device(&self) -> DeviceId {
        self.id()
    }

    unsafe fn record(&self, stream: usize) -> Result<usize> {
        let mut event = Handle::default();
        // SAFETY: the first call stores one handle, and the caller vouches for the stream.
        self.within(|driver| unsafe {
            call!(driver, hipEventCreateWithFlags(&mut event, sys::EVENT_DISABLE_TIMING))?;
            call!(driver, hipEventRecord(event, Handle(stream)))
                .inspect_err(|_| self.destroy(event.0))
        })?;
        Ok(event.0)
    }

    unsafe fn wait(&self, stream: usize, event: usize) -> Result<()> {
        // SAFETY: the caller vouches for both handles.
        self.within(|driver| unsafe {
            call!(driver, hipStreamWaitEvent(Handle(stream), Handle(event), 0))
        })
    }

    unsafe fn has_passed(&self, event: usize) -> Result<bool> {
        // SAFETY: the caller vouches for the event.
        let status = unsafe { (self.driver.api.hipEventQuery)(Handle(event)) };
        self.driver.check_unless("hipEventQuery", status, sys::ERROR_NOT_READY)
    }

    unsafe fn destroy(&self, event: usize) {
        // SAFETY: the caller gives the event up.
        let _ = self.within(|driver| unsafe { call!(driver, hipEventDestroy(Handle(event))) });
    }
}
