//! Device memory, which is a tensor or a part of one.

use super::core::{Core, NOT_SHARED};
use super::driver::Driver;
use super::sys::{Address, Tensor};
use crate::device::{Export, Memory};
use crate::loader::call;
use crate::memory::{Result, bail};

/// A fill is written from a host buffer of at most this size.
const FILL_BYTES: usize = 2 << 20;

/// A byte of a tensor.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) tensor: Tensor,
    pub(super) offset: usize,
}

/// Where a copy goes.
#[derive(Clone, Copy)]
pub(super) enum Path {
    FromHost(Address, Place),
    ToHost(Place, Address),
    Within(Place, Place),
}

impl Path {
    /// Copies `len` bytes from `from` bytes into the source to `to` bytes into the destination.
    ///
    /// # Safety
    /// Both ranges must be valid until the call returns.
    pub(super) unsafe fn copy(
        self,
        driver: &Driver,
        from: usize,
        to: usize,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the ranges, and each call is synchronous.
        unsafe {
            match self {
                Self::FromHost(host, Place { tensor, offset }) => {
                    call!(driver, nrt_tensor_write(tensor, host + from, offset + to, len))
                }
                Self::ToHost(Place { tensor, offset }, host) => {
                    call!(driver, nrt_tensor_read(tensor, host + to, offset + from, len))
                }
                Self::Within(source, target) => {
                    let (from, to) = (source.offset + from, target.offset + to);
                    call!(driver, nrt_tensor_copy(source.tensor, from, target.tensor, to, len))
                }
            }
        }
    }
}

pub(super) struct NeuronMemory {
    pub(super) core: &'static Core,
    pub(super) address: usize,
    pub(super) start: Place,
    pub(super) owned: bool,
}

impl Memory for NeuronMemory {
    fn address(&self) -> usize {
        self.address
    }

    unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let path = Path::FromHost(bytes.as_ptr().expose_provenance(), self.start);
        // SAFETY: the caller checked the range.
        unsafe { path.copy(self.core.driver, 0, offset, bytes.len()) }
    }

    unsafe fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let path = Path::ToHost(self.start, bytes.as_mut_ptr().expose_provenance());
        // SAFETY: the caller checked the range.
        unsafe { path.copy(self.core.driver, offset, 0, bytes.len()) }
    }

    unsafe fn fill(&self, offset: usize, len: usize, byte: u8) -> Result<()> {
        let bytes = vec![byte; len.min(FILL_BYTES)];
        // SAFETY: each piece lies within the range that the caller checked.
        (0..len).step_by(FILL_BYTES).try_for_each(|done| unsafe {
            self.write(offset + done, &bytes[..FILL_BYTES.min(len - done)])
        })
    }

    fn export(&self) -> Result<Export> {
        bail!(Unavailable, "{NOT_SHARED}")
    }
}

impl Drop for NeuronMemory {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: the core allocated the memory for this value alone.
            unsafe { self.core.free(self.address) };
        }
    }
}
