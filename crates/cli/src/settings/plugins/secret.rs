//! Text that must reach this host's ranks, but never a terminal, a file or the network.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "lanebench-secret";

/// It is never serialized, so no format can leak it. It lives in an anonymous file that child
/// processes inherit, and only that file's number is written out.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Hidden", try_from = "Hidden")]
pub(super) struct Secret {
    text: String,
    file: Arc<File>,
}

#[derive(Serialize, Deserialize)]
struct Hidden {
    hidden: RawFd,
}

impl Secret {
    pub(super) fn new(text: &str) -> io::Result<Self> {
        let mut file = File::from(memfd_create(FILE_NAME, MemfdFlags::empty())?);
        file.write_all(text.as_bytes())?;
        Ok(Self { text: text.into(), file: Arc::new(file) })
    }

    pub(super) fn reveal(&self) -> &str {
        &self.text
    }
}

impl From<Secret> for Hidden {
    fn from(secret: Secret) -> Self {
        Self { hidden: secret.file.as_raw_fd() }
    }
}

impl TryFrom<Hidden> for Secret {
    type Error = io::Error;

    fn try_from(Hidden { hidden }: Hidden) -> io::Result<Self> {
        let path = format!("/proc/self/fd/{hidden}");
        if !fs::read_link(&path)?.to_string_lossy().starts_with(&format!("/memfd:{FILE_NAME} ")) {
            return Err(io::Error::other("a secret is known only where it was given"));
        }
        Self::new(&fs::read_to_string(path)?)
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("(hidden)")
    }
}
