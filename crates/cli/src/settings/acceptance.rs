//! The flags of `check`, and the settings of `run` that they make for each trial.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{ArgAction, Args};
use lanebench_engine::{BackendKind, DeviceId};
use serde::Serialize;

use super::nics::{NETWORK, Nics};
use super::quantity::{parse_count, time_as_text};
use super::transport::parse_backend;
use super::{
    Budget, FILES, Flags, Gpu, Launched, Local, Meeting, MeetingFlags, SegType, Settings, Way,
    Workload, format_size, native_names, parse_link_rate, parse_size, parse_time, parse_timeout,
};

pub(crate) const MAX_HOSTS: usize = 1024;
const MAX_THREADS: usize = 64;
const MAX_BLOCK: usize = 1 << 30;
const DURATIONS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3600);

#[derive(Args, Serialize)]
pub(crate) struct CheckFlags {
    /// How many hosts take part, each with one process; they meet by --rendezvous or etcd
    /// [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_count::<usize>)]
    hosts: Option<usize>,

    /// This host's devices to check, as ids such as cuda:0,cuda:3 [default: all]
    #[arg(long, value_name = "IDS", action = ArgAction::Set, value_delimiter = ',')]
    pub(crate) gpus: Vec<DeviceId>,

    /// The largest request; a slow path gets smaller ones [default: 32M, and 8M between hosts]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) block_size: Option<usize>,

    /// Timed length of each measurement
    #[arg(long, value_name = "TIME", default_value = "200ms", value_parser = parse_time)]
    #[serde(with = "time_as_text")]
    pub(crate) duration: Duration,

    /// Longest silence from a host, or stall of a transfer
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_timeout)]
    #[serde(with = "time_as_text")]
    pub(crate) timeout: Duration,

    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) budget: Budget,

    /// The transport between hosts: auto, TCP, UCX or LIBFABRIC
    #[arg(long, help_heading = NETWORK, value_name = "NAME", default_value = "auto")]
    #[arg(value_parser = parse_backend)]
    backend: String,

    /// Threads that post to another host [default: as many as the NICs' rate calls for]
    #[arg(long, help_heading = NETWORK, value_name = "N", value_parser = parse_count::<usize>)]
    pub(crate) num_threads: Option<usize>,

    /// What each NIC carries, such as 200Gbit, to judge links by [default: what it tells]
    #[arg(long, help_heading = NETWORK, value_name = "SPEED", value_parser = parse_link_rate)]
    pub(crate) link_rate: Option<f64>,

    #[command(flatten)]
    #[serde(flatten)]
    nics: Nics,

    #[command(flatten)]
    #[serde(skip)]
    meeting: MeetingFlags,

    /// TOML file whose keys are these flags; the command line wins
    #[arg(long, help_heading = FILES, value_name = "PATH")]
    #[serde(skip)]
    pub(crate) config_file: Option<PathBuf>,
}

impl CheckFlags {
    pub(crate) fn hosts(&self) -> usize {
        self.hosts.unwrap_or(1)
    }

    /// Returns how the hosts meet, and the settings of a trial between two of them.
    pub(crate) fn check(&self) -> Result<(Meeting, Settings)> {
        for (flag, value, max) in [
            ("--hosts", self.hosts(), MAX_HOSTS),
            ("--num_threads", self.num_threads.unwrap_or(1), MAX_THREADS),
        ] {
            ensure!((1..=max).contains(&value), "{flag} is {value}; it must be from 1 to {max}");
        }
        let [block, most] = [self.block_size.unwrap_or(1), MAX_BLOCK];
        let [shown, limit] = [block, most].map(|bytes| format_size(bytes as u64));
        ensure!(
            (1..=most).contains(&block),
            "--block_size is {shown}; it must be from 1 to {limit}"
        );
        ensure!(
            DURATIONS.contains(&self.duration),
            "--duration is {}; it is for each link, and must be from 1ms to 1h",
            humantime::format_duration(self.duration)
        );
        let names = || native_names().filter(|&name| name != BackendKind::Posix.name());
        ensure!(
            names().any(|name| name == self.backend),
            "--backend is {:?}; use one of {}",
            self.backend,
            Vec::from_iter(names()).join(", ")
        );

        let Settings { mut workload, mut local, .. } = Settings::parse("")?;
        (workload.duration, workload.timeout) = (self.duration, self.timeout);
        (workload.link_rate, workload.transport.backend) = (self.link_rate, self.backend.clone());
        local.nics = self.nics.clone();
        Ok((self.meeting()?, Flags { workload, local }.try_into()?))
    }

    fn meeting(&self) -> Result<Meeting> {
        let (hosts, launched) = (self.hosts(), Launched::from_environment());
        match self.meeting.clone().resolve(launched.as_ref())?.way {
            Way::Server(_) => {
                bail!("check has a process on each host, and no --peer; use --rendezvous")
            }
            Way::Here => ensure!(
                hosts == 1,
                "--hosts {hosts} needs a way to meet; add --rendezvous HOST:PORT, where HOST is the \
                 first of them, or --etcd_endpoints"
            ),
            // Each would check itself alone, and pass.
            _ => ensure!(self.hosts.is_some(), "add --hosts, to say how many hosts are to meet"),
        }
        self.meeting.clone().check_for(("--hosts makes", hosts), launched.as_ref())
    }
}

impl Workload {
    /// The same between the memories of one host.
    pub(crate) fn within_a_host(mut self) -> Self {
        (self.transport.backend, self.link_rate) = (BackendKind::Ipc.name().into(), None);
        self
    }
}

impl Settings {
    /// For a rank of a trial, whose VRAM is on `gpu`.
    pub(crate) fn of_seat(
        workload: Workload,
        local: &Local,
        gpu: Option<DeviceId>,
    ) -> Result<Self> {
        ensure!(workload.medium().is_none(), "a check is of memory, and never of storage");
        let (mut local, sides) = (local.clone(), &workload.sides);
        sides.check(false)?;
        let list = |kind, count| match gpu.filter(|_| kind == SegType::Vram) {
            Some(id) => vec![Gpu::Id(id); count],
            None => Vec::new(),
        };
        local.initiator_gpus = list(workload.initiator_seg_type, sides.num_initiator_dev);
        local.target_gpus = list(workload.target_seg_type, sides.num_target_dev);
        workload.transport.drop_idle_flags(&mut local);
        // Host memory then lies near the GPU that it serves, and not near the NICs.
        if workload.transport.native_backend() == Some(BackendKind::Ipc) {
            local.nics.device_list.clear();
        }
        Flags { workload, local }.try_into()
    }
}
