//! Events that order the application's streams with ours.

use super::driver::call;
use super::gpu::Gpu;
use super::sys::{self, Handle};
use crate::device::Streams;
use crate::memory::{DeviceId, Result};

impl Streams for Gpu {
    fn device(&self) -> DeviceId {
        self.id()
    }

    unsafe fn record(&self, stream: usize) -> Result<usize> {
        let (_current, mut event) = (self.enter()?, Handle::default());
        // SAFETY: the first call stores one handle, and the caller vouches for the stream.
        unsafe {
            call!(self.driver, cuEventCreate(&mut event, sys::EVENT_DISABLE_TIMING))?;
            call!(self.driver, cuEventRecord(event, Handle(stream)))
                .inspect_err(|_| self.destroy(event.0))?;
        }
        Ok(event.0)
    }

    unsafe fn wait(&self, stream: usize, event: usize) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the caller vouches for both handles.
        unsafe { call!(self.driver, cuStreamWaitEvent(Handle(stream), Handle(event), 0)) }
    }

    unsafe fn has_passed(&self, event: usize) -> Result<bool> {
        let _current = self.enter()?;
        // SAFETY: the caller vouches for the event.
        self.driver
            .is_ready("cuEventQuery", unsafe { (self.driver.api.cuEventQuery)(Handle(event)) })
    }

    unsafe fn destroy(&self, event: usize) {
        // SAFETY: the caller gives the event up.
        self.release(|api| unsafe { (api.cuEventDestroy_v2)(Handle(event)) });
    }
}
