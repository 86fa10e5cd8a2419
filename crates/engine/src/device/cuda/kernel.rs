//! The copy kernel of `copy.ptx`, and batches prepared for it.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use super::driver::{Driver, call};
use super::entries::{Format, Survey};
use super::gpu::Current;
use super::lists::{List, ListPool};
use super::sys::Handle;
use super::tiling::{Shape, Tiling};
use crate::device::Copies;
use crate::memory::{Context, Result, bail};

const PTX: &str = concat!(include_str!("copy.ptx"), "\0");

#[derive(Clone, Copy)]
pub(super) struct CopyKernel {
    driver: &'static Driver,
    function: Handle,
}

pub(super) struct KernelBatch {
    /// What the entries' offsets count from.
    from: usize,
    to: usize,
    entries: Entries,
    pub(super) shape: Shape,
    pub(super) thread_blocks: u32,
    threads: u32,
    tiles_per_entry: u32,
}

enum Entries {
    /// A block that starts at `from` and `to` travels in the kernel's parameters.
    One {
        len: usize,
    },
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
        let Copies { op, mut local, mut remote, descriptors: blocks, .. } = copies;
        let (mut entries, shape) = if let [only] = blocks {
            (local, remote) = (local + only.local, remote + only.remote);
            (Entries::One { len: only.len }, Survey::of(blocks).shape())
        } else {
            let list = lists.store(op, blocks)?;
            let shape = list.survey.shape();
            (Entries::Many(list), shape)
        };
        let tiling = Tiling::of(shape);
        // Cutting at most doubles the list.
        let mut count = shape.count * (1 + usize::from(tiling.needs_cutting));
        if count.saturating_mul(tiling.tiles_per_entry) > i32::MAX as usize {
            bail!(InvalidInput, "the transfer is too large for one kernel launch; split it");
        }
        if tiling.needs_cutting {
            let pieces: Vec<_> = blocks.iter().flat_map(|&block| tiling.cut(block)).collect();
            (entries, count) = (Entries::Many(lists.store(op, &pieces)?), pieces.len());
        }
        let (from, to) = op.source_and_destination(local, remote);
        Ok(Self {
            from,
            to,
            entries,
            shape,
            thread_blocks: (count * tiling.tiles_per_entry) as u32,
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
        let ((list, keep), only_len, unit) = match &batch.entries {
            Entries::One { len } => ((0, 0), *len, 0u64),
            Entries::Many(list) => match list.survey.format() {
                Format::Wide => (list.source_and_keep(), 0, 0),
                Format::Packed { unit_bits } => (list.source_and_keep(), 0, 1 << unit_bits),
            },
        };
        fn parameter<T>(value: &T) -> *mut c_void {
            ptr::from_ref(value).cast_mut().cast()
        }
        let mut parameters = [
            parameter(&list),
            parameter(&batch.from),
            parameter(&batch.to),
            parameter(&only_len),
            parameter(&unit),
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
