//! `libfabric.so.1`: one provider with the rules of an RDMA NIC, between endpoints of one process.
//!
//! Breaking a rule that [`Libfabric`] turns on is a violation. Operations run only while their target
//! polls, and complete out of order. Each registration counts as an event such as
//! `iface 3 device 1 dma-buf on mlx5_0`, or `... address on ...`. Device memory moves only if it was
//! registered as a dma-buf. The module `quirks` has what only one provider does.

#![allow(clippy::missing_safety_doc, reason = "the C functions have libfabric's contracts")]

mod discovery;
mod objects;
mod quirks;
mod regions;
// The engine's tests check these declarations against the real headers.
#[allow(dead_code)]
#[path = "../../../engine/src/backend/libfabric/sys.rs"]
mod sys;
mod traffic;

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::{Emulation, prerequisite};

const SONAME: &str = "libfabric.so.1";

static CONFIG: LazyLock<Libfabric> = LazyLock::new(crate::driver::config);

/// What the library and its provider are like.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Libfabric {
    pub version: (u32, u32),
    pub provider: String,
    pub domains: Vec<String>,
    /// It is listed, but cannot be opened.
    pub broken_domain: Option<String>,
    /// The `FI_MR_` bits.
    pub mr_mode: c_int,
    pub key_bytes: usize,
    pub max_message: usize,
    pub max_blocks: usize,
    pub queue_depth: usize,
    /// Whether it claims `FI_HMEM`.
    pub device_memory: bool,
    /// The kinds of device memory that it really registers.
    pub interfaces: Vec<c_int>,
    pub dma_buf: bool,
    /// The access that a region needs for a peer to write to it.
    pub access_to_write: u64,
    /// Reads and writes of this many bytes end in an error completion.
    pub failing_len: Option<usize>,
    /// Its endpoints open, but serve nothing.
    pub silent_domain: Option<String>,
    /// Its endpoints serve one operation in this many polls.
    pub slow_domain: Option<(String, usize)>,
    /// Whether the NIC reaches device memory. Without, efa copies it: the event `copy through host`.
    pub gpu_direct: bool,
    /// Whether CUDA memory is taken to be virtual, and so to refuse `SYNC_MEMOPS`.
    pub virtual_memory: bool,
}

/// The rules are those of each provider's manual page, and the limits small enough to be met.
impl Libfabric {
    pub fn verbs() -> Self {
        let rules = sys::MR_LOCAL | sys::MR_VIRT_ADDR | sys::MR_ALLOCATED | sys::MR_PROV_KEY;
        Self {
            version: (2, 3),
            provider: "verbs;ofi_rxm".into(),
            domains: vec!["mlx5_0".into(), "mlx5_1".into()],
            broken_domain: None,
            mr_mode: rules | sys::MR_HMEM,
            key_bytes: 4,
            max_message: 100_000,
            max_blocks: 1,
            queue_depth: 24,
            device_memory: true,
            interfaces: vec![sys::HMEM_CUDA, sys::HMEM_ROCR, sys::HMEM_ZE, sys::HMEM_NEURON],
            dma_buf: true,
            access_to_write: sys::REMOTE_WRITE,
            failing_len: None,
            silent_domain: None,
            slow_domain: None,
            gpu_direct: true,
            virtual_memory: false,
        }
    }

    /// As in 1.22 to 2.1 on a NIC without remote writes, where the target fetches the bytes.
    pub fn efa() -> Self {
        let access_to_write = sys::REMOTE_WRITE | sys::RECV;
        let domains = vec!["rdmap16s27-rdm".into(), "rdmap32s27-rdm".into()];
        Self { provider: "efa".into(), domains, max_blocks: 3, access_to_write, ..Self::verbs() }
    }

    /// Offsets, the application's keys, and regions that are bound to an endpoint.
    pub fn cxi() -> Self {
        let (domains, mr_mode) = (vec!["cxi0".into()], sys::MR_ENDPOINT | sys::MR_ALLOCATED);
        Self { provider: "cxi".into(), domains, mr_mode, ..Self::verbs() }
    }

    fn requires(&self, mode: c_int) -> bool {
        self.mr_mode & mode != 0
    }
}

/// The directories of the real libraries that are installed: Debian's 1.17 and conda-forge's 2.x.
pub fn packaged() -> Vec<PathBuf> {
    let debian = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let files = [&debian, "libfabric/lib"].map(|it| prerequisite::file(&format!("{it}/{SONAME}")));
    files.iter().flatten().filter_map(|file| file.parent()).map(Path::to_owned).collect()
}

/// The directory of a real library with support for device memory, which no package has.
pub fn device_enabled() -> Option<PathBuf> {
    let directory = std::env::var_os("LANEBENCH_TEST_LIBFABRIC_HMEM");
    if directory.is_none() {
        prerequisite::skip("a device-enabled libfabric in LANEBENCH_TEST_LIBFABRIC_HMEM");
    }
    directory.map(PathBuf::from)
}

impl Emulation {
    /// Adds the stand-in.
    pub fn libfabric(self, config: &Libfabric) -> Self {
        self.driver(SONAME, config).env("FI_PROVIDER", &config.provider)
    }

    /// Adds the real library in `directory`, confined to one provider and to loopback.
    pub fn real_libfabric(self, directory: &Path, provider: &str) -> Self {
        let confined = self.env("FI_PROVIDER", provider).env("FI_TCP_IFACE", "lo");
        confined.env("LD_LIBRARY_PATH", directory)
    }
}
