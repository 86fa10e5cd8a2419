//! The flags of runs whose target is storage.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgAction, Args, ValueEnum};
use lanebench_engine::Op;
use serde::{Deserialize, Serialize};

use super::quantity::{parse_count, parse_size};

const STORAGE: &str = "Storage";

/// What a storage backend reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Medium {
    Files,
    /// Block devices that only NIXL's plugin opens.
    Volumes,
    Objects,
}

impl Medium {
    /// `None` if its target is memory.
    pub(crate) fn of_backend(name: &str) -> Option<Self> {
        match name {
            "POSIX" | "GDS" | "GDS_MT" | "HF3FS" => Some(Self::Files),
            "GUSLI" => Some(Self::Volumes),
            "OBJ" | "AZURE_BLOB" | "INFINIA" => Some(Self::Objects),
            _ => None,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Files => "files",
            Self::Volumes => "volumes",
            Self::Objects => "objects",
        }
    }
}

/// How storage is used.
#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Storage {
    /// Bytes of storage, which may be far more than the memory [default: --total_buffer_size]
    #[arg(long, help_heading = STORAGE, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) storage_size: Option<usize>,

    /// Mix reads and writes, with this share of reads, such as 70%
    #[arg(long, help_heading = STORAGE, value_name = "SHARE", value_parser = parse_share)]
    pub(crate) read_share: Option<f64>,

    /// Files; with more than threads, each request opens its own [default: 1, or as many as are named]
    #[arg(long, help_heading = STORAGE, value_name = "N", value_parser = parse_count::<usize>)]
    pub(super) num_files: Option<usize>,

    /// Bypass the page cache (O_DIRECT)
    #[arg(long, help_heading = STORAGE)]
    pub(crate) storage_enable_direct: bool,

    /// Count a write only once it is durable (O_DSYNC)
    #[arg(long, help_heading = STORAGE)]
    pub(crate) storage_enable_sync: bool,

    /// Visit the storage in order, in shuffled blocks, or at shuffled and unaligned offsets
    #[arg(long, help_heading = STORAGE, value_name = "HOW", default_value = "none")]
    pub(crate) randomize_location_mode: Randomize,

    /// Decides that order; 0 draws a seed, which the result records
    #[arg(long, help_heading = STORAGE, value_name = "N", default_value = "0")]
    #[arg(value_parser = parse_count::<u64>)]
    pub(crate) randomize_location_mode_seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub(crate) enum Randomize {
    None,
    BlockAligned,
    ByteAligned,
}

/// Where the files are.
#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Files {
    /// Directory for scratch files, which never outlive the run [default: the working directory]
    #[arg(long, help_heading = STORAGE, value_name = "DIR")]
    pub(crate) filepath: Option<PathBuf>,

    /// Files or block devices of your own, in place of scratch files
    #[arg(long, help_heading = STORAGE, value_name = "PATHS")]
    #[arg(action = ArgAction::Set, value_delimiter = ',')]
    pub(crate) filenames: Vec<PathBuf>,

    /// Consent to destroy the data in a file or device that exists; a READ then fills it first
    #[arg(long, help_heading = STORAGE)]
    pub(crate) overwrite: bool,
}

impl Storage {
    pub(crate) fn files(&self) -> usize {
        self.num_files.unwrap_or(1)
    }

    /// Two in a mix of reads and writes.
    pub(crate) fn directions(&self) -> usize {
        1 + usize::from(self.read_share.is_some_and(|share| 0.0 < share && share < 1.0))
    }

    /// That of the larger share, if there is a `--read_share`.
    pub(super) fn main_op(&self) -> Option<Op> {
        self.read_share.map(|share| if share >= 0.5 { Op::Read } else { Op::Write })
    }
}

/// `70%`, `70` and `0.7` are the same.
fn parse_share(text: &str) -> Result<f64> {
    let percent = text.trim().strip_suffix('%');
    let number = percent.unwrap_or(text).trim().parse::<f64>().ok();
    let share = number.map(|it| if percent.is_some() || it > 1.0 { it / 100.0 } else { it });
    share.filter(|it| (0.0..=1.0).contains(it)).context("expected a share from 0% to 100%")
}
