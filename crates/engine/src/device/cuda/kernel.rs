//! The copy kernel of `copy.ptx`, and batches prepared for it.

use std::ffi::c_void;
use std::ptr;

use super::driver::{Driver, call};
use super::gpu::Current;
use super::lists::{List, SHORT_WORDS};
use super::sys::Handle;
use crate::device::scatter::{Grid, Scatter, TEAM};
use crate::memory::{Context, Result};

const PTX: &str = concat!(include_str!("copy.ptx"), "\0");
const THREADS_TO_FILL_A_UNIT: u32 = 1024;

#[derive(Clone, Copy)]
pub(super) struct CopyKernel {
    driver: &'static Driver,
    function: Handle,
}

pub(super) struct KernelBatch {
    pub(super) scatter: Scatter<List>,
    pub(super) grid: Grid,
}

/// How a launch tells the host that it is done.
#[derive(Clone, Copy)]
pub(super) struct Signal {
    pub(super) arrivals: usize,
    pub(super) flag: usize,
    pub(super) sequence: u32,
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
        let KernelBatch { scatter, grid: Grid { groups, threads, paced, is_solitary } } = batch;
        let (list, keep) = scatter.list.as_ref().map_or((0, 0), List::source_and_keep);
        let short = scatter.list.as_ref().and_then(List::as_short);
        let [paced, is_short] = [*paced, short.is_some()].map(u32::from);
        let working = threads / TEAM as u32;
        fn parameter<T>(value: &T) -> *mut c_void {
            ptr::from_ref(value).cast_mut().cast()
        }
        let mut parameters = [
            parameter(&list),
            parameter(&scatter.from),
            parameter(&scatter.to),
            parameter(&scatter.len),
            parameter(&scatter.unit),
            parameter(&keep),
            parameter(&signal.arrivals),
            parameter(&signal.flag),
            parameter(&signal.sequence),
            parameter(&scatter.tiles_per_entry),
            parameter(&scatter.tiles),
            parameter(&working),
            parameter(&paced),
            parameter(&is_short),
            parameter(short.unwrap_or(&[0; SHORT_WORDS])),
        ];
        let (grid, block) = (*groups, if *is_solitary { THREADS_TO_FILL_A_UNIT } else { *threads });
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
        if let Some(list) = &scatter.list {
            list.mark_launched();
        }
        Ok(())
    }
}
