//! `libnixl_capi.so`, as a stand-in that records what it is told and moves nothing. It shows what
//! would reach plugins and kinds of memory that the real NIXL cannot serve without hardware.

mod agent;
mod requests;

use std::ffi::{CStr, c_char};
use std::fs::{self, File};
use std::io::Write;

use serde::{Deserialize, Serialize};

use crate::driver::settings::SETTINGS;
use crate::{Emulation, Installed};

const LOG: &str = "nixl-calls";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NixlConfig {
    /// Registering VRAM fails, as with a plugin that was built without the GPU's API.
    pub refuses_vram: bool,
}

impl Emulation {
    /// Adds a NIXL that has every plugin.
    pub fn nixl(self, config: NixlConfig) -> Self {
        self.driver("libnixl_capi.so", &config)
    }
}

impl Installed {
    /// What NIXL was told in all processes, as lines such as `parameter KEY=VALUE`.
    pub fn nixl_calls(&self) -> Vec<String> {
        let log = fs::read_to_string(self.directory().join(LOG)).unwrap_or_default();
        log.lines().map(String::from).collect()
    }
}

fn record(line: String) {
    let log = File::options().append(true).create(true).open(SETTINGS.records.join(LOG));
    log.unwrap().write_all((line + "\n").as_bytes()).unwrap();
}

/// # Safety
/// `text` is a C string.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller says so.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// Exports functions that succeed unless their body returns a status.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        /// # Safety
        /// The arguments are as NIXL's header asks.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> std::ffi::c_int {
            $crate::driver::count(stringify!($name));
            #[allow(unused_unsafe)]
            // SAFETY: the caller vouches for the arguments.
            let () = unsafe { $body };
            0
        }
    )*};
}
use functions;

/// Any object that has no state. It is never followed.
const TOKEN: usize = 1;

/// A list of descriptors.
struct List {
    kind: &'static str,
    /// Address, length and device.
    blocks: Vec<(usize, usize, u64)>,
}

impl List {
    fn create(kind: i32) -> *mut Self {
        let kind = ["DRAM", "VRAM", "BLOCK", "OBJECT", "FILE"][kind as usize];
        Box::into_raw(Box::new(Self { kind, blocks: Vec::new() }))
    }
}
