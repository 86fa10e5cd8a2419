//! Turns nixlbench's options into the flags of `run`, which then pass the same checks as any.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::Benchmark;
use super::flags::FLAGS;
use super::options::Options;
use super::run_flags::RunFlags;
use super::scope::applies;
use crate::settings::{Medium, Meeting, OutputOptions, Settings, Way};

/// The dialect acts on these itself.
const NOT_IN_RUN: [&str; 6] = [
    "config_file",
    "runtime_type",
    "asio_address",
    "asio_port",
    "large_blk_iter_ftr",
    "use_device_api",
];

pub(crate) struct Translation {
    pub(crate) settings: Settings,
    pub(crate) meeting: Meeting,
    pub(crate) output: OutputOptions,
}

impl Benchmark {
    /// Ranks differ only in the entry of `--device_list` that they take.
    pub(crate) fn translate(&self, rank: usize) -> Result<Translation> {
        let RunFlags { flags, meeting, output } = RunFlags::of(words(&self.options, rank))?;
        let settings = Settings::try_from(flags)?;
        ensure!(
            !(self.options.is_on("check_consistency") && settings.reads_user_data()),
            "--check_consistency cannot know what a READ of existing files or volumes should \
             bring; drop it, or add --overwrite to have them overwritten first"
        );
        if let Some(flag) = settings.workload().load.given_flag() {
            bail!("{flag} has no place in nixlbench's table; use `lanebench run`");
        }
        // Roles follow arrival, whatever a launcher has numbered.
        let meeting = meeting.check(&settings.workload().sides, None)?;
        ensure!(
            matches!(meeting.way, Way::Here) || self.options.medium.is_none(),
            "a run on storage is one process; drop --peer or --rendezvous"
        );
        Ok(Translation { settings, meeting, output })
    }

    /// The files that no result may replace.
    pub(crate) fn inputs(&self) -> Vec<PathBuf> {
        let named = self.options.text("filenames").split(',');
        named.chain([self.options.text("config_file")]).map(PathBuf::from).collect()
    }
}

fn words(options: &Options, rank: usize) -> Vec<String> {
    let names = FLAGS.iter().map(|flag| flag.0);
    let shared = names.filter(|name| !NOT_IN_RUN.contains(name) && applies(name, options));
    let shared = shared.filter_map(|name| {
        let value = match name {
            "device_list" => options.devices_of(rank).into(),
            "etcd_endpoints" => options.text(name).replace(';', ","),
            _ => options.text(name).to_owned(),
        };
        (!value.is_empty()).then(|| format!("--{name}={value}"))
    });
    let extras = options.extras.iter().map(|given| format!("--{}={}", given.name, given.value));
    habits(options).chain(rendezvous(options)).chain(shared).chain(extras).collect()
}

/// What nixlbench does without being asked. Our own flags come later, and so override it.
fn habits(options: &Options) -> impl Iterator<Item = String> {
    let names_storage = options.names_files() || options.medium == Some(Medium::Volumes);
    let writes = options.is("op_type", "WRITE") || options.checks_read_of_new_files();
    let is_one_gpu = options.is("target_seg_type", "VRAM") && options.is("num_target_dev", "1");
    // Only our own same-host backend gains from memory that a peer can map.
    let is_mapped = options.backend().is_some_and(|name| {
        ["IPC", "auto"].iter().any(|ours| ours.eq_ignore_ascii_case(name))
            && options.is("worker_type", "native")
    });
    [
        ("--addresses=fixed", true),
        // As long as nixlbench waits at a barrier. Its default buffer can take a minute to fault in.
        ("--timeout=3min", true),
        ("--notify", options.backend().is_some() && options.medium.is_none()),
        ("--host_memory=private", options.uses("DRAM") && !is_mapped),
        ("--overwrite", names_storage && writes),
        // Each process of NVSHMEM takes the GPU of its rank.
        ("--target_gpus=1", options.backend().is_none() && is_one_gpu),
    ]
    .into_iter()
    .filter(|&(_, is_wanted)| is_wanted)
    .map(|(word, _)| word.into())
}

pub(super) fn rendezvous(options: &Options) -> Option<String> {
    options.runtime().filter(|&runtime| runtime == "ASIO")?;
    let ip = options.text("asio_address").parse().ok()?;
    Some(format!("--rendezvous={}", SocketAddr::new(ip, options.number("asio_port") as u16)))
}
