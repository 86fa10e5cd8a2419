//! `libnvshmem_host.so.3`, on top of the emulated CUDA driver. PEs meet through files.
//!
//! A put or get starts only at the next quiet on its stream, so data that is not waited for never
//! arrives. Overlapping calls, and any setting that would let NVSHMEM use a NIC, are violations.

mod cuda;

use std::ffi::{c_int, c_uint};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use std::{env, fs, thread};

use self::cuda::{CUDA, IpcHandle, check};
use crate::Emulation;
use crate::driver::settings::SETTINGS;
use crate::driver::{at_exit, count, violation};

impl Emulation {
    /// Adds NVSHMEM, which needs [`cuda`](Self::cuda) too.
    pub fn nvshmem(self) -> Self {
        self.driver("libnvshmem_host.so.3", &())
    }
}

/// `nvshmemx_uniqueid_t`
#[repr(C)]
struct UniqueId {
    version: c_int,
    first_process: u32,
}

/// The start of `nvshmemx_init_attr_t`, with the structs within it spelled out.
#[repr(C)]
struct InitAttr<'a> {
    version: c_int,
    mpi_comm: usize,
    args_version: c_int,
    padding: c_int,
    id_version: c_int,
    id: &'a UniqueId,
    pe: c_int,
    pes: c_int,
}

struct Pe {
    /// Names the team's files. Zero unless the library has started.
    team: u32,
    index: usize,
    count: usize,
    /// For each allocation, where every PE's copy is mapped, and its size.
    heaps: Vec<(Vec<usize>, usize)>,
    /// Stream, destination, source and length.
    pending: Vec<(usize, usize, usize, usize)>,
}

static PE: Mutex<Pe> =
    Mutex::new(Pe { team: 0, index: 0, count: 0, heaps: Vec::new(), pending: Vec::new() });

fn enter(function: &'static str) -> MutexGuard<'static, Pe> {
    count(function);
    PE.try_lock().unwrap_or_else(|_| {
        violation(format_args!("{function} was called during another call"));
        PE.lock().unwrap()
    })
}

impl Pe {
    /// Waits until every PE has come to `step`, and returns what each brought.
    fn gather(&self, step: &str, bytes: &[u8]) -> Vec<Vec<u8>> {
        let path = |pe| -> PathBuf { SETTINGS.records.join(format!("{step}-{}-{pe}", self.team)) };
        let draft = path(self.index).with_added_extension("draft");
        fs::write(&draft, bytes).and_then(|()| fs::rename(draft, path(self.index))).unwrap();
        let wait_for = |pe| loop {
            match fs::read(path(pe)) {
                Ok(bytes) => return bytes,
                Err(_) => thread::sleep(Duration::from_millis(1)),
            }
        };
        (0..self.count).map(wait_for).collect()
    }

    fn translate(&self, address: usize, len: usize, pe: c_int) -> usize {
        let within = |(copies, size): &(Vec<usize>, usize)| {
            let offset = address.wrapping_sub(copies[self.index]);
            (offset < *size && offset + len <= *size).then(|| copies[pe as usize] + offset)
        };
        self.heaps.iter().find_map(within).unwrap_or_else(|| {
            violation(format_args!("{len} bytes at {address:#x} are not symmetric memory"));
            0
        })
    }
}

extern "C" fn check_finalized() {
    if PE.try_lock().is_ok_and(|pe| pe.team != 0) {
        violation("NVSHMEM was not finalized");
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_get_uniqueid(id: &mut UniqueId) -> c_int {
    id.first_process = std::process::id();
    (id.version != 0x1_0080).into()
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_hostlib_init_attr(flags: c_uint, attributes: &InitAttr) -> c_int {
    let mut state = enter("nvshmemx_hostlib_init_attr");
    let &InitAttr { version, args_version, id_version, id, pe, pes, .. } = attributes;
    if (flags, version, args_version, id_version) != (8, 0x1_0090, 0x1_0080, 0x1_0018) {
        return 1;
    }
    for (name, local) in [
        ("NVSHMEM_REMOTE_TRANSPORT", "none"),
        ("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo"),
        ("NVSHMEM_DISABLE_NCCL", "1"),
    ] {
        if env::var(name).as_deref() != Ok(local) {
            violation(format_args!("{name} is not {local}"));
        }
    }
    (state.team, state.index, state.count) = (id.first_process, pe as usize, pes as usize);
    state.gather("start", &[]);
    at_exit(check_finalized);
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_hostlib_finalize() {
    let mut state = enter("nvshmemx_hostlib_finalize");
    state.gather("end", &[]);
    state.team = 0;
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_malloc(size: usize) -> usize {
    let mut state = enter("nvshmem_malloc");
    let (mut own, mut handle) = (0, IpcHandle([0; _]));
    if (CUDA.allocate)(&mut own, size) != 0 {
        return 0;
    }
    check((CUDA.export)(&mut handle, own));
    let number = state.heaps.len();
    if state
        .gather(&format!("size{number}"), &size.to_ne_bytes())
        .iter()
        .any(|other| *other != size.to_ne_bytes())
    {
        violation("the PEs allocate different sizes");
    }
    let handles = state.gather(&format!("heap{number}"), &handle.0).into_iter().enumerate();
    let map = |(pe, handle): (usize, Vec<u8>)| {
        let mut address = own;
        if pe != state.index {
            check((CUDA.open)(&mut address, IpcHandle(handle.try_into().unwrap()), 1));
        }
        address
    };
    let copies = handles.map(map).collect();
    state.heaps.push((copies, size));
    own
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_free(address: usize) {
    let mut state = enter("nvshmem_free");
    let Some(at) = state.heaps.iter().position(|(copies, _)| copies[state.index] == address) else {
        return violation(format_args!("{address:#x} was not allocated"));
    };
    let peers = state.heaps.remove(at).0.into_iter().filter(|&heap| heap != address);
    peers.for_each(|heap| check((CUDA.close)(heap)));
    let (step, which) = (format!("free{}", state.heaps.len()), at.to_ne_bytes());
    if state.gather(&step, &which).iter().any(|other| *other != which) {
        violation("the PEs free their memory in different orders");
    }
    check((CUDA.free)(address));
}

#[unsafe(no_mangle)]
extern "C" fn nvshmem_ptr(address: usize, pe: c_int) -> usize {
    enter("nvshmem_ptr").translate(address, 0, pe)
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_putmem_nbi_on_stream(
    to: usize,
    from: usize,
    len: usize,
    pe: c_int,
    on: usize,
) {
    let mut state = enter("nvshmemx_putmem_nbi_on_stream");
    let to = state.translate(to, len, pe);
    state.pending.push((on, to, from, len));
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_getmem_nbi_on_stream(
    to: usize,
    from: usize,
    len: usize,
    pe: c_int,
    on: usize,
) {
    let mut state = enter("nvshmemx_getmem_nbi_on_stream");
    let from = state.translate(from, len, pe);
    state.pending.push((on, to, from, len));
}

#[unsafe(no_mangle)]
extern "C" fn nvshmemx_quiet_on_stream(stream: usize) {
    let mut state = enter("nvshmemx_quiet_on_stream");
    for (_, to, from, len) in state.pending.extract_if(.., |copy| copy.0 == stream) {
        check((CUDA.copy)(to, from, len, stream));
    }
}
