//! Turns flags and a config file into one checked, immutable value.
//!
//! A flag is a field of [`Workload`] or [`Local`]. That one declaration also makes it a line of the
//! help, a key of the config file and an entry of the result's `settings`.

mod acceptance;
mod application;
mod check;
mod choice;
mod config;
mod config_keys;
mod launcher;
mod lists;
mod load;
mod local;
mod meeting;
mod model;
mod nics;
mod output;
mod paging;
mod plugins;
#[cfg(test)]
mod properties;
mod quantity;
mod secrecy;
mod series;
mod sides;
mod storage;
mod sweep;
mod syntax;
#[cfg(test)]
mod tests;
mod text_file;
mod traffic;
mod transport;
mod transports;
mod workload;

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;

use clap::{Args, Parser};
use lanebench_engine::Vendor;
use serde::{Deserialize, Serialize};

pub(crate) use acceptance::{CheckFlags, MAX_HOSTS};
pub(crate) use application::CallerMemory;
pub(crate) use check::{MAX_BATCH, MAX_DEPTH, MIN_INTERVAL, parse_timeout};
pub(crate) use choice::{Choice, name_of};
pub(crate) use config_keys::{ConfigKey, nearest_name};
pub(crate) use launcher::Launched;
pub(crate) use load::{Arrivals, Budget, Load, RATES, REQUESTS_FOR_P99, Rate};
pub(crate) use local::{Gpu, Local};
pub(crate) use meeting::{Endpoint, Meeting, MeetingFlags, ServeFlags, Way};
pub(crate) use model::KvCache;
pub(crate) use nics::agent_options;
pub(crate) use output::OutputOptions;
pub(crate) use paging::Paging;
pub(crate) use quantity::{
    format_size, format_size_roughly, parse_link_rate, parse_size, parse_time,
};
pub(crate) use secrecy::{holds_a_secret, without_secrets};
pub(crate) use series::{Series, SeriesFlags};
pub(crate) use sides::{Cell, Mode, Scheme, Sides};
pub(crate) use storage::{Medium, Randomize};
use sweep::Sweep;
pub(crate) use sweep::{SHORTHANDS, Shape};
pub(crate) use syntax::parse;
pub(crate) use text_file::read_json_text;
pub(crate) use traffic::{Pattern, Traffic};
pub(crate) use transport::{WorkerType, native_names};
pub(crate) use workload::{Addresses, Layout, SegType, Workload};

// The sections of the help.
const COMMON: &str = "Common";
const SWEEP: &str = "Sweep";
const REQUESTS: &str = "Requests";
const MEMORY: &str = "Memory";
const GPUS: &str = "GPUs";
const PROCESSES: &str = "Processes";
const NIXL: &str = "NIXL";
const NIXL_PLUGINS: &str = "NIXL plugins";
const FILES: &str = "Files";

/// The flags of `run`, each valid alone but not yet checked against the others.
#[derive(Args, Clone, Debug, Deserialize)]
#[command(arg = config::flag())]
pub(crate) struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) workload: Workload,
    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) local: Local,
}

/// Flags that have passed every check. Deserializing checks them again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Flags")]
pub(crate) struct Settings {
    #[serde(flatten)]
    workload: Workload,
    #[serde(flatten)]
    local: Local,
    /// Comes from how the ranks met, and not from a flag.
    #[serde(skip)]
    address: Option<IpAddr>,
}

impl TryFrom<Flags> for Settings {
    type Error = anyhow::Error;

    fn try_from(Flags { mut workload, mut local }: Flags) -> anyhow::Result<Self> {
        check::all(&workload, &local)?;
        workload.recreate_xfer |=
            workload.reregister_mem || workload.medium() == Some(Medium::Volumes);
        if workload.transport.worker_type == WorkerType::Nvshmem {
            local.vram_provider = Choice::Named(Vendor::Cuda);
        }
        let settings = Self { workload, local, address: None }.complete_storage();
        // Some flags of plugins are checked only by being turned into parameters.
        settings.plugin_parameters(1)?;
        if settings.workload.medium() == Some(Medium::Volumes) {
            (0..settings.workload.storage.files())
                .try_for_each(|it| settings.volume(it).map(drop))?;
        }
        Ok(settings)
    }
}

impl Settings {
    pub(crate) fn workload(&self) -> &Workload {
        &self.workload
    }

    pub(crate) fn local(&self) -> &Local {
        &self.local
    }

    /// Where ranks on other hosts reach this one. `None` if there are no such ranks.
    pub(crate) fn address(&self) -> Option<IpAddr> {
        self.address
    }

    pub(crate) fn reached_at(self, address: Option<IpAddr>) -> Self {
        Self { address, ..self }
    }

    /// A client's workload and GPUs, with the rest from a server's command line. That serves many
    /// workloads, so a flag that has no effect on this one is no mistake.
    pub(crate) fn of_server(
        workload: Workload,
        mut local: Local,
        gpus: &[Gpu],
    ) -> anyhow::Result<Self> {
        anyhow::ensure!(workload.medium().is_none(), "a server offers memory, and never storage");
        if workload.target_seg_type != SegType::Vram {
            (local.vram_provider, local.target_gpus) = (Choice::Auto, Vec::new());
        } else if !gpus.is_empty() {
            local.target_gpus = gpus.into();
        }
        workload.transport.drop_idle_flags(&mut local);
        Flags { workload, local }.try_into()
    }

    /// The settings of `lanebench run FLAGS`, for flags that the program itself puts together.
    pub(crate) fn parse(flags: &str) -> anyhow::Result<Self> {
        Self::of_words(flags.split_whitespace().map(OsString::from))
    }

    /// The same for words that may hold white space.
    pub(crate) fn of_words(words: impl Iterator<Item = OsString>) -> anyhow::Result<Self> {
        #[derive(Parser)]
        struct Run {
            #[command(flatten)]
            flags: Flags,
        }
        parse::<Run>(["run".into()].into_iter().chain(words))?.flags.try_into()
    }

    /// Whether the source is the user's own data, which is neither changed nor known.
    pub(crate) fn reads_user_data(&self) -> bool {
        let Self { workload, local, .. } = self;
        !workload.writes() && check::named(workload, local) > 0 && !local.files.overwrite
    }

    /// The same run through `bytes` of buffer, and as much storage.
    pub(crate) fn with_total(mut self, bytes: usize) -> Self {
        self.workload.total_buffer_size = Some(bytes);
        self
    }

    /// Fills in what the other flags imply.
    fn complete_storage(mut self) -> Self {
        self.workload.op_type = self.workload.storage.main_op().unwrap_or(self.workload.op_type);
        self.workload.check_consistency &= !self.reads_user_data();
        let named = check::named(&self.workload, &self.local);
        let storage = &mut self.workload.storage;
        storage.num_files = storage.num_files.or((named > 0).then_some(named));
        if storage.randomize_location_mode != Randomize::None
            && storage.randomize_location_mode_seed == 0
        {
            // Short enough for every reader of JSON to keep exactly.
            storage.randomize_location_mode_seed = (random() >> 32).max(1);
        }
        self
    }

    #[cfg(test)]
    pub(crate) fn from_flags(flags: &str) -> Self {
        Self::parse(flags).unwrap()
    }
}

/// Differs from call to call, and from process to process.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}
