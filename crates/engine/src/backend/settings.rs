//! What the application chose, as backends see it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::device::CopyOptions;

/// An agent's choices. The fields mean what those of [`AgentOptions`](crate::AgentOptions) do.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) timeout: Duration,
    pub(crate) nics: Vec<String>,
    pub(crate) parameters: BTreeMap<String, String>,
}

/// A lane's choices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LaneSettings {
    pub(crate) copy: CopyOptions,
    /// If false, a backend that would do no better than TCP refuses as `Unavailable`.
    pub(crate) asked_for_by_name: bool,
}
