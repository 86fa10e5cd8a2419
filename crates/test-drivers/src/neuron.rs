//! `libnrt.so.1`: the AWS Neuron runtime, as `nrt.h` declares it. Its copies are synchronous.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{c_char, c_int, c_uint};
use std::fs::File;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use serde::{Deserialize, Serialize};

use crate::Emulation;
use crate::driver::settings::SETTINGS;
use crate::driver::{self, Faults, Pages, Reservation, at_exit, count, violation};

/// A machine with NeuronCores. As on a real one, `nrt_init` takes cores for its process alone: those
/// in `NEURON_RT_VISIBLE_CORES`, or any `NEURON_RT_NUM_CORES` of them, or else all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NeuronConfig {
    pub cores: usize,
    pub faults: Faults,
}

impl Default for NeuronConfig {
    fn default() -> Self {
        Self { cores: 2, faults: Faults::default() }
    }
}

impl Emulation {
    /// Adds a Neuron runtime.
    pub fn neuron(self, config: NeuronConfig) -> Self {
        self.driver("libnrt.so.1", &config)
    }
}

type Status = c_uint;
const FAILURE: Status = 1;
const INVALID: Status = 2;
const RESOURCE: Status = 4;

type Handle = usize;

static CONFIG: LazyLock<NeuronConfig> = LazyLock::new(driver::config);
static RUNTIME: Mutex<Runtime> =
    Mutex::new(Runtime { cores: Vec::new(), tensors: BTreeMap::new(), last_handle: 0 });

struct Runtime {
    /// A locked file for each core that this process holds.
    cores: Vec<File>,
    tensors: BTreeMap<Handle, Tensor>,
    last_handle: Handle,
}

struct Tensor {
    core: usize,
    pages: Pages,
    addresses: Reservation,
}

impl Runtime {
    fn tensor(&self, handle: Handle) -> Result<&Tensor, Status> {
        self.tensors.get(&handle).ok_or_else(|| misuse(format!("{handle:#x} is not a tensor")))
    }

    fn bytes(&self, handle: Handle, offset: usize, len: usize) -> Result<*mut u8, Status> {
        let pages = &self.tensor(handle)?.pages;
        if offset.saturating_add(len) > pages.size() {
            return Err(misuse(format!("{len} bytes at {offset} are beyond the tensor")));
        }
        Ok(pages.bytes().wrapping_add(offset))
    }
}

fn misuse(what: String) -> Status {
    violation(format_args!("libnrt: {what}"));
    INVALID
}

fn call(name: &'static str, body: impl FnOnce(&mut Runtime) -> Result<(), Status>) -> Status {
    count(name);
    body(&mut RUNTIME.lock().unwrap()).err().unwrap_or(0)
}

extern "C" fn report_leaks() {
    for tensor in RUNTIME.try_lock().iter().flat_map(|runtime| runtime.tensors.values()) {
        violation(format_args!("leaked a tensor of {} bytes", tensor.pages.size()));
    }
}

/// The cores that this process may take, and how many of them it wants.
fn wanted_cores() -> (Range<usize>, usize) {
    let number = |text: &str| text.parse::<usize>().expect("a number in a NEURON_RT variable");
    if let Ok(visible) = env::var("NEURON_RT_VISIBLE_CORES") {
        let (first, last) = visible.split_once('-').unwrap_or((&visible, &visible));
        let range = number(first)..CONFIG.cores.min(number(last) + 1);
        return (range.clone(), range.len());
    }
    let count = env::var("NEURON_RT_NUM_CORES").map_or(CONFIG.cores, |count| number(&count));
    (0..CONFIG.cores, count.min(CONFIG.cores))
}

fn claim(core: usize) -> Option<File> {
    let file = File::create(SETTINGS.records.join(format!("neuron-core-{core}"))).ok()?;
    file.try_lock().ok().map(|()| file)
}

#[unsafe(no_mangle)]
extern "C" fn nrt_get_version(numbers: &mut [u64; 4], size: usize) -> Status {
    call("nrt_get_version", |_| {
        if size != 224 {
            return Err(misuse(format!("{size} is not the size of nrt_version_t")));
        }
        *numbers = [2, 28, 1, 0];
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nrt_get_visible_vnc_count(count: &mut u32) -> Status {
    call("nrt_get_visible_vnc_count", |_| {
        CONFIG.faults.print_banner();
        *count = wanted_cores().1 as u32;
        if CONFIG.cores == 0 { Err(FAILURE) } else { Ok(()) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn nrt_init(framework: c_int, version: *const c_char, layer: *const c_char) -> Status {
    call("nrt_init", |runtime| {
        const NO_FRAMEWORK: c_int = 1;
        if framework != NO_FRAMEWORK || version.is_null() || layer.is_null() {
            return Err(misuse("nrt_init got a wrong argument".into()));
        }
        if !runtime.cores.is_empty() {
            return Err(misuse("the runtime was started twice".into()));
        }
        let (candidates, wanted) = wanted_cores();
        let cores: Vec<_> = candidates.filter_map(claim).take(wanted).collect();
        if cores.is_empty() || cores.len() < wanted {
            return Err(FAILURE);
        }
        runtime.cores = cores;
        at_exit(report_leaks);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nrt_tensor_allocate(
    placement: c_int,
    core: c_int,
    len: usize,
    _name: *const c_char,
    handle: &mut Handle,
) -> Status {
    CONFIG.faults.delay_allocation();
    call("nrt_tensor_allocate", |runtime| {
        const ON_DEVICE: c_int = 0;
        let core = core as usize;
        if placement != ON_DEVICE || core >= runtime.cores.len() || len == 0 {
            return Err(misuse(format!("cannot place {len} bytes at {placement} on core {core}")));
        }
        let on_core = runtime.tensors.values().filter(|tensor| tensor.core == core);
        let total = on_core.map(|tensor| tensor.pages.size()).fold(len, usize::saturating_add);
        if !CONFIG.faults.has_room_for(total) {
            return Err(RESOURCE);
        }
        let (Ok(pages), Ok(addresses)) = (Pages::new(len), Reservation::new(len, 4096)) else {
            return Err(RESOURCE);
        };
        runtime.last_handle += 0x10;
        *handle = runtime.last_handle;
        runtime.tensors.insert(*handle, Tensor { core, pages, addresses });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nrt_tensor_free(handle: &mut Handle) {
    call("nrt_tensor_free", |runtime| {
        runtime.tensor(*handle)?;
        runtime.tensors.remove(&std::mem::take(handle));
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn nrt_tensor_get_va(handle: Handle) -> usize {
    RUNTIME.lock().unwrap().tensor(handle).map_or(0, |tensor| tensor.addresses.address())
}

#[unsafe(no_mangle)]
extern "C" fn nrt_tensor_read(handle: Handle, to: *mut u8, offset: usize, len: usize) -> Status {
    call("nrt_tensor_read", |runtime| {
        // SAFETY: the tensor's range is checked, and the caller passes room for `len` bytes.
        unsafe { to.copy_from(runtime.bytes(handle, offset, len)?, len) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nrt_tensor_write(
    handle: Handle,
    from: *const u8,
    offset: usize,
    len: usize,
) -> Status {
    call("nrt_tensor_write", |runtime| {
        // SAFETY: the tensor's range is checked, and the caller passes `len` bytes.
        unsafe { from.copy_to(runtime.bytes(handle, offset, len)?, len) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn nrt_tensor_copy(
    from: Handle,
    from_offset: usize,
    to: Handle,
    to_offset: usize,
    len: usize,
) -> Status {
    call("nrt_tensor_copy", |runtime| {
        if runtime.tensor(from)?.core != runtime.tensor(to)?.core {
            return Err(misuse("a copy between the tensors of two cores".into()));
        }
        let from = runtime.bytes(from, from_offset, len)?;
        // SAFETY: both ranges are checked.
        unsafe { from.copy_to(runtime.bytes(to, to_offset, len)?, len) };
        Ok(())
    })
}
