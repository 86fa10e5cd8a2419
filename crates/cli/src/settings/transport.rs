//! The flags that choose the library to measure, and its transport.

use clap::{Args, ValueEnum};
use lanebench_engine::BackendKind;
use serde::{Deserialize, Serialize};

use super::COMMON;
use super::choice::{Choice, auto_or};

#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transport {
    /// Transport; one asked for by name is used, or the run fails
    #[arg(long, help_heading = COMMON, value_name = "NAME", default_value = "auto")]
    #[arg(value_parser = auto_or(BackendKind::ALL))]
    pub(crate) backend: Choice<BackendKind>,

    /// The transfer library to measure
    #[arg(long, help_heading = COMMON, value_name = "NAME", default_value = "native")]
    pub(crate) worker_type: WorkerType,
}

impl Transport {
    /// The native backend that was asked for by name.
    pub(crate) fn native_backend(&self) -> Option<BackendKind> {
        self.backend.named()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WorkerType {
    Native,
}
