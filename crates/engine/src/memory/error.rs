//! The one error type of the library.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// The result of every fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a program can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is wrong. Nothing was changed.
    InvalidInput,
    /// A library, driver, device or route does not exist on this machine.
    Unavailable,
    /// Host or device memory ran out, or something else that is rationed, such as local ports.
    OutOfMemory,
    /// A vendor library or the kernel reported a failure.
    System,
    /// The peer exited, fell silent or broke the protocol.
    PeerLost,
    /// The peer has deregistered the region.
    Revoked,
    /// The deadline passed. The work may still be running.
    TimedOut,
    /// The post was cancelled, or its lane closed.
    Cancelled,
}

/// A failure, with a message that names the cause and, where one is known, the remedy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Details {
    kind: ErrorKind,
    message: String,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self(Box::new(Details { kind, message }))
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether it only rules out what was tried.
    pub(crate) fn leaves_alternatives(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::System)
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] from the name of a kind and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::memory::Error::new($crate::memory::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`error!`].
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::memory::error!($($error)+)) };
}

pub(crate) use {bail, error};

/// Says what was being done when a failure happened.
pub(crate) trait Context<T> {
    fn context(self, action: impl Display) -> Result<T>;
}

impl<T> Context<T> for Result<T> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::new(cause.kind(), format!("{action}: {cause}")))
    }
}

impl<T> Context<T> for std::io::Result<T> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| match cause.kind() {
            std::io::ErrorKind::OutOfMemory => error!(OutOfMemory, "{action}: {cause}"),
            _ => {
                let remedy = cause.raw_os_error().map_or("", super::limits::remedy);
                error!(System, "{action}: {cause}{remedy}")
            }
        })
    }
}

impl<T> Context<T> for rustix::io::Result<T> {
    fn context(self, action: impl Display) -> Result<T> {
        self.map_err(std::io::Error::from).context(action)
    }
}
