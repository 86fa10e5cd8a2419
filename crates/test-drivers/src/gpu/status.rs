//! How a call can fail.

use std::ffi::{CStr, c_uint};

macro_rules! statuses {
    ($($variant:ident = $code:literal, $cuda:literal, $text:literal;)*) => {
        /// CUDA and HIP give these the same numbers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Status {
            $($variant = $code,)*
        }

        impl Status {
            /// The name in CUDA, and a description.
            pub(crate) fn describe(code: c_uint) -> Option<(&'static CStr, &'static CStr)> {
                match code {
                    $($code => Some(($cuda, $text)),)*
                    _ => None,
                }
            }
        }
    };
}

statuses! {
    Success = 0, c"CUDA_SUCCESS", c"no error";
    InvalidValue = 1, c"CUDA_ERROR_INVALID_VALUE", c"invalid argument";
    OutOfMemory = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"out of memory";
    NotInitialized = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"initialization error";
    NoDevice = 100, c"CUDA_ERROR_NO_DEVICE", c"no device is detected";
    InvalidDevice = 101, c"CUDA_ERROR_INVALID_DEVICE", c"invalid device ordinal";
    InvalidContext = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"invalid device context";
    NoPeerAccess = 217, c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", c"peer access is not supported";
    InvalidPtx = 218, c"CUDA_ERROR_INVALID_PTX", c"the PTX does not compile";
    InvalidHandle = 400, c"CUDA_ERROR_INVALID_HANDLE", c"invalid resource handle";
    NotFound = 500, c"CUDA_ERROR_NOT_FOUND", c"not found";
    NotReady = 600, c"CUDA_ERROR_NOT_READY", c"device not ready";
    IllegalAddress = 700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"illegal memory access";
    PeerEnabled = 704, c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", c"peer access is already enabled";
    Registered = 712, c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", c"already registered";
    NotSupported = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"operation not supported";
}

pub(crate) enum Failure {
    /// An answer that a correct program may get.
    Refused(Status),
    /// A fault of the program, recorded as a violation.
    Misuse(Status, String),
    /// The call never returns.
    Hang,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl From<std::io::Error> for Failure {
    /// The emulation's own mappings and descriptors fail only when they run out.
    fn from(_: std::io::Error) -> Self {
        Self::Refused(Status::OutOfMemory)
    }
}
