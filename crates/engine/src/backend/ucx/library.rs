//! Opens UCX, once for the process.

use std::ffi::{CStr, c_uint};
use std::fmt::{self, Display};
use std::sync::LazyLock;

use super::sys::{self, Api, Status};
use crate::backend::signals;
use crate::loader::{Library, unavailable};
use crate::memory::{Error, Result, bail, error};

/// The oldest version that works, and so the interface that is asked for.
pub(super) const OLDEST: Version = Version(1, 13, 0);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(pub(super) c_uint, pub(super) c_uint, pub(super) c_uint);

impl Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "UCX {}.{}.{}", self.0, self.1, self.2)
    }
}

pub(super) struct Ucp {
    pub(super) api: Api,
    pub(super) version: Version,
}

impl Ucp {
    pub(super) fn get() -> Result<&'static Self> {
        static UCP: LazyLock<Result<Ucp>> = LazyLock::new(Ucp::open);
        UCP.as_ref().map_err(Clone::clone)
    }

    fn open() -> Result<Self> {
        let library = signals::keeping_handlers(|| Library::open(&["libucp.so.0"]));
        let library = library.map_err(|cause| {
            error!(Unavailable, "{cause}; install UCX, or add its directory to LD_LIBRARY_PATH")
        })?;
        let api = Api::load(&library).map_err(unavailable)?;
        let mut version = Version(0, 0, 0);
        // SAFETY: the call stores three numbers.
        unsafe { (api.ucp_get_version)(&mut version.0, &mut version.1, &mut version.2) };
        if version < OLDEST {
            let path = library.path().display();
            bail!(Unavailable, "{path} is {version}; install {OLDEST} or later");
        }
        Ok(Self { api, version })
    }

    #[inline]
    pub(super) fn check(&self, status: Status, action: &str) -> Result<()> {
        if status == sys::UCS_OK { Ok(()) } else { Err(self.failure(status, action)) }
    }

    #[cold]
    pub(super) fn failure(&self, status: Status, action: &str) -> Error {
        let cause = self.describe(status);
        match status {
            sys::UCS_ERR_NO_MEMORY => error!(OutOfMemory, "UCX cannot {action}: {cause}"),
            _ => error!(System, "UCX cannot {action}: {cause}"),
        }
    }

    pub(super) fn describe(&self, status: Status) -> String {
        // SAFETY: every status, known or not, has a static C string.
        unsafe { CStr::from_ptr((self.api.ucs_status_string)(status)) }.to_string_lossy().into()
    }
}
