//! Failures, sorted by the exception that NIXL would raise.

use lanebench_engine::{Error, ErrorKind};

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// Each is the middle of an exception's name: `nixlNotFoundError`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Backend,
    Cancelled,
    InvalidParam,
    Mismatch,
    NoTelemetry,
    NotAllowed,
    NotFound,
    NotPosted,
    NotSupported,
    RemoteDisconnect,
    RepostActive,
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) status: Status,
    pub(crate) message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Cancelled => Status::Cancelled,
            ErrorKind::InvalidInput => Status::InvalidParam,
            ErrorKind::PeerLost => Status::RemoteDisconnect,
            ErrorKind::Revoked => Status::NotFound,
            _ => Status::Backend,
        };
        Self { status, message: error.to_string() }
    }
}

/// Builds a [`Failure`] from the name of a status and a format string.
macro_rules! failure {
    ($status:ident, $($message:tt)+) => {
        $crate::agent::Failure {
            status: $crate::agent::Status::$status,
            message: format!($($message)+),
        }
    };
}

/// Returns a [`failure!`].
macro_rules! bail {
    ($($failure:tt)+) => { return Err($crate::agent::failure!($($failure)+).into()) };
}

pub(crate) use {bail, failure};
