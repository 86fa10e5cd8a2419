//! The loaded library, with its status codes turned into errors.

use super::sys::{self, Api, Status, Version};
use crate::device::ProviderInfo;
use crate::loader::{Library, call, unavailable};
use crate::memory::{Error, ErrorKind, Result, TryOnce, error};

pub(super) struct Driver {
    pub(super) api: Api,
    started: TryOnce<()>,
}

impl Driver {
    pub(super) fn open(info: &mut ProviderInfo) -> Result<&'static Self> {
        let candidates = ["libnrt.so.1", "/opt/aws/neuron/lib/libnrt.so.1"];
        let library = Library::search(&candidates, &mut info.searched)
            .map_err(|cause| error!(Unavailable, "{cause}; it comes with the AWS Neuron SDK"))?;
        info.library = Some(library.path().into());
        let driver =
            Self { api: Api::load(&library).map_err(unavailable)?, started: TryOnce::new() };

        let mut version = Version { numbers: [0; _], detail: [0; _], git_hash: [0; _] };
        // SAFETY: the call stores at most the given number of bytes.
        if unsafe { call!(driver, nrt_get_version(&mut version, size_of::<Version>())) }.is_ok() {
            info.version = Some(version.numbers.map(|number| number.to_string()).join("."));
        }
        Ok(Box::leak(Box::new(driver)))
    }

    pub(super) fn core_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the call stores one integer, and may precede `nrt_init`.
        unsafe { call!(self, nrt_get_visible_vnc_count(&mut count)) }
            .map_err(|cause| error!(Unavailable, "{cause}; check the driver with neuron-ls"))?;
        Ok(count as usize)
    }

    /// Takes the visible cores from all other processes until exit, so it waits for the first
    /// allocation.
    pub(super) fn start(&self) -> Result<()> {
        let (framework, name) = (sys::FRAMEWORK_TYPE_NO_FW, c"lanebench".as_ptr());
        // SAFETY: both strings are static and end in NUL.
        let start = || unsafe { call!(self, nrt_init(framework, name, name)) };
        self.started.get_or_try_init(start).copied().map_err(|cause| {
            error!(
                Unavailable,
                "{cause}; if another process holds the cores, give each its own with \
                 NEURON_RT_NUM_CORES or NEURON_RT_VISIBLE_CORES"
            )
        })
    }

    #[inline]
    pub(super) fn check(&self, function: &str, status: Status) -> Result<()> {
        let kind = match status {
            sys::SUCCESS => return Ok(()),
            sys::RESOURCE => ErrorKind::OutOfMemory,
            _ => ErrorKind::System,
        };
        let name = sys::status_name(status).unwrap_or("unknown status");
        Err(Error::new(kind, format!("{function}: {name} ({status})")))
    }
}
