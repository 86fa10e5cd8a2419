//! The part of CUDA that libraries expect of the application that calls them.

mod decoder;
mod tensors;

use std::cell::Cell;
use std::ffi::{CStr, c_int};

use anyhow::{Result, bail};
use lanebench_engine::{DeviceId, Location, Vendor};
pub(super) use lanebench_loader::cuda::Handle;
use lanebench_loader::cuda::{
    Api, ERROR_NOT_READY, EVENT_DISABLE_TIMING, STREAM_NON_BLOCKING, Status,
};
use lanebench_loader::{Library, call};

pub(crate) use self::decoder::Decoder;
pub(super) use self::tensors::tensors;

/// A GPU's primary context, which the engine allocates in too. It lasts as long as the process.
#[derive(Clone, Copy)]
pub(super) struct Context {
    api: &'static Api,
    device: c_int,
    handle: Handle,
}

impl Context {
    /// `None` unless the memory is CUDA's. The engine must have found the device.
    pub(super) fn of(location: Location) -> Result<Option<Self>> {
        let Location::Device(DeviceId { vendor: Vendor::Cuda, index }) = location else {
            return Ok(None);
        };
        let api = Box::leak(Box::new(Api::load(&Library::open(&["libcuda.so.1"])?)?));
        let (mut device, mut handle) = Default::default();
        let driver = Self { api, device, handle };
        // SAFETY: each call stores one value.
        unsafe {
            call!(driver, cuDeviceGet(&mut device, index.try_into()?))?;
            call!(driver, cuDevicePrimaryCtxRetain(&mut handle, device))?;
        }
        Ok(Some(Self { api, device, handle }))
    }

    /// Makes this the calling thread's context, as `cudaSetDevice` would.
    #[inline]
    pub(super) fn select(&self) -> Result<()> {
        thread_local!(static SELECTED: Cell<Handle> = const { Cell::new(Handle(0)) });
        if SELECTED.get() != self.handle {
            // SAFETY: the context is never released.
            unsafe { call!(self, cuCtxSetCurrent(self.handle))? };
            SELECTED.set(self.handle);
        }
        Ok(())
    }

    fn attribute(&self, which: c_int) -> Result<c_int> {
        let mut value = 0;
        // SAFETY: the call stores one integer.
        unsafe { call!(self, cuDeviceGetAttribute(&mut value, which, self.device))? };
        Ok(value)
    }

    fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut name = c"an unknown error".as_ptr();
        // SAFETY: the call stores a pointer to a static string, or null.
        unsafe {
            if (self.api.cuGetErrorName)(status, &mut name) != 0 {
                bail!("{function}: error {status}");
            }
            bail!("{function}: {}", CStr::from_ptr(name).to_string_lossy())
        }
    }
}

/// A stream, with numbered marks that tell how far it has come.
pub(super) struct Stream {
    context: Context,
    handle: Handle,
    events: Vec<Handle>,
}

impl Stream {
    pub(super) fn new(context: Context) -> Result<Self> {
        context.select()?;
        let mut handle = Handle::default();
        // SAFETY: the call stores one handle.
        unsafe { call!(context, cuStreamCreate(&mut handle, STREAM_NON_BLOCKING))? };
        Ok(Self { context, handle, events: Vec::new() })
    }

    /// Lets the calling thread use the stream.
    pub(super) fn enter(&self) -> Result<Handle> {
        self.context.select().map(|()| self.handle)
    }

    /// Makes sure that `mark` and all lower ones exist.
    pub(super) fn reserve(&mut self, mark: usize) -> Result<()> {
        self.enter()?;
        while self.events.len() <= mark {
            let mut event = Handle::default();
            // SAFETY: the call stores one handle.
            unsafe { call!(self.context, cuEventCreate(&mut event, EVENT_DISABLE_TIMING))? };
            self.events.push(event);
        }
        Ok(())
    }

    /// Puts `mark` behind the work that is queued.
    pub(super) fn record(&self, mark: usize) -> Result<()> {
        // SAFETY: the event and the stream live as long as `self`.
        unsafe { call!(self.context, cuEventRecord(self.events[mark], self.handle)) }
    }

    pub(super) fn has_passed(&self, mark: usize) -> Result<bool> {
        // SAFETY: the event lives as long as `self`.
        match unsafe { (self.context.api.cuEventQuery)(self.events[mark]) } {
            ERROR_NOT_READY => Ok(false),
            status => self.context.check("cuEventQuery", status).map(|()| true),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let api = self.context.api;
        // SAFETY: nothing else holds the handles, and the driver lets queued work finish.
        unsafe {
            self.events.iter().for_each(|&event| _ = (api.cuEventDestroy_v2)(event));
            (api.cuStreamDestroy_v2)(self.handle);
        }
    }
}
