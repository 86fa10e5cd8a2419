//! A load like a model that decodes: one graph of short kernels for each step.

use std::ffi::{CStr, c_uint, c_void};
use std::ptr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use lanebench_engine::{Buffer, DeviceInfo, Location};
use lanebench_loader::cuda::{GraphApi, STREAM_CAPTURE_MODE_THREAD_LOCAL, Status};
use lanebench_loader::{Library, call};

use super::{Context, Handle, Stream};

const KERNEL: &str = concat!(include_str!("weights.ptx"), "\0");
const ENTRY: &CStr = c"read_weights";
const THREADS: c_uint = 256;
/// What one thread block reads.
const TILE: usize = 32 << 10;

/// Sixteen layers with two matrices of 4096 x 14336 in bf16: 3.8 GB.
const PRODUCTS: usize = 32;
const TILES_PER_PRODUCT: usize = 4096 * 14336 * 2 / TILE;
/// The weights leave the rest of a card's memory to the run.
const SHARE_OF_MEMORY: u64 = 8;
/// On a slower card the weights stop growing once a step takes this long.
const LONG_STEP: Duration = Duration::from_millis(2);
/// Far less than the step that is queued behind the one that is awaited.
const NAP: Duration = Duration::from_micros(50);

// Fields drop in order: the stream's work ends before its graph and weights go.
pub(crate) struct Decoder {
    stream: Stream,
    step: Step,
    /// Steps take turns at the stream's two marks.
    launched: usize,
}

#[derive(Clone, Copy)]
struct Kernel {
    api: &'static GraphApi,
    context: Context,
    function: Handle,
}

struct Step {
    kernel: Kernel,
    graph: Handle,
    weights: Buffer,
}

impl Decoder {
    pub(crate) fn new(device: &DeviceInfo) -> Result<Self> {
        let location = Location::Device(device.id);
        let context = Context::of(location)?.with_context(|| {
            format!("--beside_compute has a load for NVIDIA GPUs alone, and none for {location}")
        })?;
        let mut stream = Stream::new(context)?;
        stream.reserve(1)?;
        let room = device.memory_bytes.map_or(usize::MAX, |it| (it / SHARE_OF_MEMORY) as usize);
        let most = TILES_PER_PRODUCT.min(room / PRODUCTS / TILE);
        let (kernel, mut tiles) = (Kernel::load(context)?, 1);
        let step = Step::new(kernel, &stream, location, tiles)?;
        let mut this = Self { stream, step, launched: 0 };
        while tiles < most && this.fastest_step()? < LONG_STEP {
            tiles = most.min(4 * tiles);
            this.step = Step::new(kernel, &this.stream, location, tiles).context(
                "no room for the weights of --beside_compute; lower --total_buffer_size",
            )?;
        }
        Ok(this)
    }

    /// The bytes that each step reads.
    pub(crate) fn weights(&self) -> usize {
        self.step.weights.size()
    }

    /// Runs steps without a pause, and says when each has ended, until `goes_on` is false.
    pub(crate) fn run(&mut self, mut goes_on: impl FnMut() -> bool) -> Result<()> {
        self.launch()?;
        loop {
            self.launch()?;
            self.wait(self.launched)?;
            if !goes_on() {
                return self.wait(self.launched + 1);
            }
        }
    }

    fn fastest_step(&mut self) -> Result<Duration> {
        (0..3).try_fold(Duration::MAX, |fastest, _| {
            let began = Instant::now();
            self.launch()?;
            self.wait(self.launched + 1)?;
            Ok(fastest.min(began.elapsed()))
        })
    }

    fn launch(&mut self) -> Result<()> {
        let Step { kernel, graph, .. } = self.step;
        // SAFETY: the graph and its weights outlive the stream's work.
        unsafe { call!(kernel, cuGraphLaunch(graph, self.stream.enter()?))? };
        self.stream.record(self.launched % 2)?;
        self.launched += 1;
        Ok(())
    }

    /// Sleeps, and so leaves the cores to the row.
    fn wait(&self, turn: usize) -> Result<()> {
        while !self.stream.has_passed(turn % 2)? {
            sleep(NAP);
        }
        Ok(())
    }
}

impl Kernel {
    /// Its module lasts as long as the process.
    fn load(context: Context) -> Result<Self> {
        let api = Box::leak(Box::new(GraphApi::load(&Library::open(&["libcuda.so.1"])?)?));
        let (mut module, mut function) = Default::default();
        // SAFETY: both texts end with a NUL, and each call stores one handle.
        unsafe {
            call!(context, cuModuleLoadData(&mut module, KERNEL.as_ptr().cast()))?;
            call!(context, cuModuleGetFunction(&mut function, module, ENTRY.as_ptr()))?;
        }
        Ok(Self { api, context, function })
    }

    /// # Safety
    /// `tiles` tiles at `weights` must be device memory whenever the launch runs.
    unsafe fn launch(&self, stream: Handle, weights: usize, tiles: usize) -> Result<()> {
        // No sum of zeros.
        let (marker, tiles) = (1u32, tiles.try_into()?);
        let mut arguments: [*const c_void; 2] =
            [(&raw const weights).cast(), (&raw const marker).cast()];
        let (function, arguments) = (self.function, arguments.as_mut_ptr().cast());
        let extra = ptr::null_mut();
        // SAFETY: the call copies the kernel's two arguments, and the caller vouches for the memory.
        let status = unsafe {
            (self.context.api.cuLaunchKernel)(
                function, tiles, 1, 1, THREADS, 1, 1, 0, stream, arguments, extra,
            )
        };
        self.check("cuLaunchKernel", status)
    }

    fn check(&self, function: &str, status: Status) -> Result<()> {
        self.context.check(function, status)
    }
}

impl Step {
    /// A tiny kernel comes before each product, as a norm or an activation does.
    fn new(kernel: Kernel, stream: &Stream, location: Location, tiles: usize) -> Result<Self> {
        let weights = Buffer::allocate(location, PRODUCTS * tiles * TILE)?;
        weights.fill(0, weights.size(), 0)?;
        let (stream, [mut recorded, mut graph]) = (stream.enter()?, Default::default());
        // SAFETY: each launch stays within the weights, which are kept with the graph. The other
        // calls store one handle each, and the instance does not need the recording.
        unsafe {
            call!(kernel, cuStreamBeginCapture_v2(stream, STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
            let launched = (0..PRODUCTS).try_for_each(|product| {
                let matrix = weights.address() + product * tiles * TILE;
                kernel.launch(stream, matrix, 1)?;
                kernel.launch(stream, matrix, tiles)
            });
            launched.and(call!(kernel, cuStreamEndCapture(stream, &mut recorded)))?;
            let made = call!(kernel, cuGraphInstantiateWithFlags(&mut graph, recorded, 0));
            made.and(call!(kernel, cuGraphDestroy(recorded)))?;
        }
        Ok(Self { kernel, graph, weights })
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the graph, and the driver lets a launch of it finish.
        unsafe { (self.kernel.api.cuGraphExecDestroy)(self.graph) };
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use lanebench_test_drivers::prerequisite;

    #[test]
    fn the_kernel_assembles() {
        let Some(ptxas) = prerequisite::file("cuda/bin/ptxas") else { return };
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/worker/cuda/weights.ptx");
        let flags = ["--gpu-name=sm_90", "--warning-as-error", "--output-file=/dev/null", source];
        let output = Command::new(ptxas).args(flags).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}
