//! The copy kernel of `copy.ptx`, and batches prepared for it.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use super::driver::{Driver, call};
use super::gpu::Current;
use super::lists::{List, ListPool};
use super::sys::Handle;
use super::tiling::{Shape, Tiling};
use crate::device::{BlockCopy, Copies};
use crate::memory::{Context, Result, bail};

const PTX: &str = concat!(include_str!("copy.ptx"), "\0");

#[derive(Clone, Copy)]
pub(super) struct CopyKernel {
    driver: &'static Driver,
    function: Handle,
}

pub(super) struct KernelBatch {
    entries: Entries,
    pub(super) shape: Shape,
    pub(super) thread_blocks: u32,
    threads: u32,
    tiles_per_entry: u32,
}

enum Entries {
    /// Travels in the kernel's parameters.
    One(BlockCopy),
    Many(List),
}

/// How a launch tells the host that it is done. All zero if it need not.
#[derive(Clone, Copy, Default)]
pub(super) struct Signal {
    pub(super) arrivals: usize,
    pub(super) flag: usize,
    pub(super) sequence: u32,
}

impl KernelBatch {
    /// `copies` must not be empty.
    pub(super) fn new(copies: Copies<'_>, lists: &Arc<ListPool>) -> Result<Self> {
        let (mut entries, shape) =
            match copies.iter().next().filter(|_| copies.descriptors.len() == 1) {
                Some(only) => (Entries::One(only), Shape::of_one(only.len)),
                None => lists.store(copies).map(|(list, shape)| (Entries::Many(list), shape))?,
            };
        let tiling = Tiling::of(shape);
        if tiling.needs_cutting {
            let pieces: Vec<_> =
                copies.descriptors.iter().flat_map(|&block| tiling.cut(block)).collect();
            entries = Entries::Many(lists.store(Copies { descriptors: &pieces, ..copies })?.0);
        }
        let count = if let Entries::Many(list) = &entries { list.len } else { 1 };
        let Ok(thread_blocks) = i32::try_from(count.saturating_mul(tiling.tiles_per_entry)) else {
            bail!(InvalidInput, "the transfer is too large for one kernel launch; split it");
        };
        Ok(Self {
            entries,
            shape,
            thread_blocks: thread_blocks as u32,
            threads: tiling.threads as u32,
            tiles_per_entry: tiling.tiles_per_entry as u32,
        })
    }
}

impl CopyKernel {
    pub(super) fn compile(driver: &'static Driver, _: &Current) -> Result<Self> {
        let (mut module, mut function) = (Handle::default(), Handle::default());
        // SAFETY: both strings end in NUL, and each call stores one handle.
        let loaded = unsafe {
            call!(driver, cuModuleLoadData(&mut module, PTX.as_ptr().cast())).and_then(|()| {
                call!(driver, cuModuleGetFunction(&mut function, module, c"copy_blocks".as_ptr()))
            })
        };
        loaded.context("the driver cannot compile the copy kernel")?;
        Ok(Self { driver, function })
    }

    /// # Safety
    /// The batch, the memory that it names, `stream` and what `signal` points to must stay alive
    /// until the launch has finished. A batch must always go to the same stream.
    pub(super) unsafe fn launch(
        self,
        _: &Current,
        stream: Handle,
        batch: &KernelBatch,
        signal: Signal,
    ) -> Result<()> {
        let ((list, keep), only) = match &batch.entries {
            Entries::One(only) => ((0, 0), *only),
            Entries::Many(list) => (list.source_and_keep(), BlockCopy::default()),
        };
        fn parameter<T>(value: &T) -> *mut c_void {
            ptr::from_ref(value).cast_mut().cast()
        }
        let mut parameters = [
            parameter(&list),
            parameter(&only.from),
            parameter(&only.to),
            parameter(&only.len),
            parameter(&keep),
            parameter(&signal.arrivals),
            parameter(&signal.flag),
            parameter(&signal.sequence),
            parameter(&batch.tiles_per_entry),
        ];
        let (grid, block) = (batch.thread_blocks, batch.threads);
        let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the parameters match those of copy.ptx in order and size, and the call only reads
        // them. The caller keeps alive what they point to.
        unsafe {
            call!(
                self.driver,
                cuLaunchKernel(
                    self.function,
                    grid,
                    1,
                    1,
                    block,
                    1,
                    1,
                    0,
                    stream,
                    parameters,
                    extra
                )
            )?;
        }
        if let Entries::Many(list) = &batch.entries {
            list.mark_launched();
        }
        Ok(())
    }
}
