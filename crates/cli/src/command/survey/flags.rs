//! The flags of `survey`, and the settings of `run` that they make for each measurement.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgAction, Args};
use lanebench_engine::{DeviceId, DeviceInfo, Op};
use serde_json::{Value, json};

use super::paths::{Backend, End, Path};
use crate::group::Venue;
use crate::settings::{
    Endpoint, Settings, format_size, name_of, parse_link_rate, parse_size, parse_time,
    parse_timeout,
};

const SMALL_BLOCK: usize = 4 << 10;
/// A usual page of a KV cache.
const PAGE: usize = 16 << 10;
/// In the large block, which is then 64 GiB.
const MAX_PAGES: usize = 1 << 22;
const LARGE_BLOCK: usize = 32 << 20;
/// Large blocks in a buffer. Each row begins with a pass through all of it, at whatever speed.
const BLOCKS: usize = 4;

#[derive(Args)]
pub(super) struct SurveyFlags {
    /// Also measure scratch files in this directory
    #[arg(long, value_name = "DIR")]
    pub(super) filepath: Option<PathBuf>,

    /// Also measure the way to the host where `lanebench serve` listens
    #[arg(long, value_name = "HOST:PORT")]
    pub(super) peer: Option<Endpoint>,

    /// Also measure the way to this GPU of the peer, such as cuda:0
    #[arg(long, value_name = "ID", requires = "peer")]
    pub(super) peer_gpu: Option<DeviceId>,

    /// NICs to reach the peer through
    #[arg(long, value_name = "NICS", requires = "peer")]
    #[arg(action = ArgAction::Set, value_delimiter = ',')]
    pub(super) device_list: Vec<String>,

    /// Where the peer reaches this host [default: the address from which it is called]
    #[arg(long, value_name = "IP", requires = "peer")]
    host_address: Option<IpAddr>,

    /// What each NIC carries, such as 200Gbit: the limit of the way to the peer [default: what it tells]
    #[arg(long, value_name = "SPEED", requires = "peer", value_parser = parse_link_rate)]
    link_rate: Option<f64>,

    /// The devices to measure, as ids such as cuda:0,cuda:3 [default: each vendor's first two]
    #[arg(long, value_name = "IDS", action = ArgAction::Set, value_delimiter = ',')]
    pub(super) gpus: Vec<DeviceId>,

    /// Measure only the paths whose names contain this, such as "host to cuda:0"
    #[arg(long, value_name = "TEXT")]
    pub(super) only: Option<String>,

    /// libnixl_capi.so, when it is not on the library path or in the active Python environment
    #[arg(long, value_name = "PATH")]
    nixl_library: Option<PathBuf>,

    /// Bytes in the large block, and in the scattered batch [default: 32M]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    block_size: Option<usize>,

    /// Timed length of each row
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = parse_time)]
    duration: Duration,

    /// Longest silence from a peer or stall of a transfer, after which a backend has failed
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_timeout)]
    pub(super) timeout: Duration,
}

/// The three requests that are measured everywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    Small,
    Large,
    /// As many bytes as the large one, so that the two differ only in their descriptors.
    Scattered,
}

impl Request {
    pub(super) const ALL: [Self; 3] = [Self::Small, Self::Large, Self::Scattered];
}

impl SurveyFlags {
    pub(super) fn check(&self) -> Result<()> {
        let large = self.large_block();
        ensure!(
            (2..=MAX_PAGES).contains(&(large / PAGE)) && large.is_multiple_of(PAGE),
            "--block_size is {}; it must be 2 to {MAX_PAGES} whole pages of {}",
            format_size(large as u64),
            format_size(PAGE as u64)
        );
        if let Some(directory) = &self.filepath {
            ensure!(directory.is_dir(), "--filepath {directory:?} is no directory; name one");
        }
        if let Some(file) = &self.nixl_library {
            ensure!(file.is_file(), "--nixl_library {file:?} is no file; name libnixl_capi.so");
        }
        let path = Path::both_ways(End::Host, End::Host);
        self.settings(&path, Backend::Auto, Op::Write, Request::Scattered).map(drop)
    }

    pub(super) fn paths(&self, gpus: &[DeviceInfo]) -> Vec<Path> {
        let gpus: Vec<_> = gpus.iter().map(|gpu| End::Gpu(gpu.id)).collect();
        let mut paths = vec![Path::both_ways(End::Host, End::Host)];
        paths.extend(gpus.iter().map(|&gpu| Path::both_ways(gpu, End::Host)));
        match gpus[..] {
            [only] => paths.push(Path::both_ways(only, only)),
            [first, ref others @ ..] => {
                paths.extend(others.iter().map(|&to| Path::both_ways(first, to)))
            }
            [] => {}
        }
        if self.filepath.is_some() {
            // A file is opened for one direction.
            let on_files = |op| Path { initiator: End::Host, target: End::Files, ops: vec![op] };
            paths.extend([Op::Write, Op::Read].map(on_files));
        }
        if self.peer.is_some() {
            paths.push(Path::both_ways(End::Host, End::PeerHost));
            let (near, far) = (gpus.first().copied(), self.peer_gpu.map(End::PeerGpu));
            if near.is_some() || far.is_some() {
                paths
                    .push(Path::both_ways(near.unwrap_or(End::Host), far.unwrap_or(End::PeerHost)));
            }
        }

        let wanted = self.only.as_deref().unwrap_or_default().to_lowercase();
        let narrow = |path: Path| {
            let ops = path.ops.iter().copied().filter(|&op| path.label(op).contains(&wanted));
            Some(Path { ops: ops.collect(), ..path }).filter(|path| !path.ops.is_empty())
        };
        paths.into_iter().filter_map(narrow).collect()
    }

    pub(super) fn venue(&self, path: &Path) -> Venue {
        match self.peer.clone().filter(|_| path.target.is_remote()) {
            Some(at) => Venue::Server { at, host_address: self.host_address },
            None => Venue::Here,
        }
    }

    pub(super) fn settings(
        &self,
        path: &Path,
        backend: Backend,
        op: Op,
        request: Request,
    ) -> Result<Settings> {
        let large = self.large_block();
        let shape = match request {
            // A ring of small requests would take longer to warm up than all the rest.
            Request::Small => format!("--block_size {SMALL_BLOCK} --addresses fixed"),
            Request::Large => format!("--block_size {large}"),
            Request::Scattered => {
                format!("--block_size {PAGE} --batch_size {} --layout scattered", large / PAGE)
            }
        };
        let (duration, timeout) = (self.duration.as_nanos(), self.timeout.as_nanos());
        let mut flags = format!(
            "{shape} {} {} --op_type {} --duration {duration}ns --timeout {timeout}ns",
            path.flags(),
            backend.flags(path),
            name_of(op)
        );
        if let Some(rate) = self.link_rate.filter(|_| path.target.is_remote()) {
            flags += &format!(" --link_rate {rate}GB/s");
        }
        // Between host buffers, the default of `run` keeps the cache from being measured.
        let is_in_host = (path.initiator, path.target) == (End::Host, End::Host);
        if !is_in_host || self.block_size.is_some() {
            flags += &format!(" --total_buffer_size {}", large.saturating_mul(BLOCKS));
        }

        let nics = (!self.device_list.is_empty()).then(|| self.device_list.join(",").into());
        let users_text = [
            ("--filepath=", self.filepath.clone().map(Into::into), path.target == End::Files),
            (
                "--nixl_library=",
                self.nixl_library.clone().map(Into::into),
                backend == Backend::Nixl,
            ),
            ("--device_list=", nics, path.target.is_remote()),
        ];
        let users_words = users_text.into_iter().filter_map(|(flag, value, applies)| {
            Some(OsString::from_iter([flag.into(), value.filter(|_: &OsString| applies)?]))
        });
        Settings::of_words(flags.split_whitespace().map(OsString::from).chain(users_words))
    }

    /// The `settings` of the result.
    pub(super) fn to_json(&self) -> Value {
        let time = |time| humantime::format_duration(time).to_string();
        let text = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        json!({
            "filepath": text(&self.filepath),
            "peer": self.peer.as_ref().map(Endpoint::to_string),
            "peer_gpu": self.peer_gpu,
            "device_list": self.device_list,
            "host_address": self.host_address,
            "link_rate": self.link_rate,
            "gpus": self.gpus,
            "only": self.only,
            "nixl_library": text(&self.nixl_library),
            "block_size": self.large_block(),
            "duration": time(self.duration),
            "timeout": time(self.timeout),
        })
    }

    fn large_block(&self) -> usize {
        self.block_size.unwrap_or(LARGE_BLOCK)
    }
}
