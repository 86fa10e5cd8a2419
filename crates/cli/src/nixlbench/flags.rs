//! nixlbench's flags and defaults. They stay as they are, whatever becomes of those of `run`.

use std::any::TypeId;

use anyhow::{Context, Result, bail};
use clap::{Arg, Command, CommandFactory};

use self::Kind::{Count, Name, Size, Switch, Text};
use super::run_flags::RunFlags;
use crate::settings::{SHORTHANDS, nearest_name, parse_size};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    /// Text that takes the spelling of the one among these that it matches, ignoring case.
    Name(&'static [&'static str]),
    Switch,
    /// A whole number, up to this one.
    Count(u64),
    Size,
}

const INT: Kind = Count(i32::MAX as u64);
const SEGMENT: Kind = Name(&["DRAM", "VRAM"]);

pub(super) const FLAGS: [(&str, Kind, &str); 73] = [
    ("config_file", Text, ""),
    ("benchmark_group", Text, "default"),
    ("runtime_type", Name(&["ETCD", "ASIO"]), "ETCD"),
    ("etcd_endpoints", Text, ""),
    ("asio_address", Text, "127.0.0.1"),
    ("asio_port", Count(u16::MAX as u64), "12345"),
    ("worker_type", Name(&["nixl", "nvshmem", "native"]), "nixl"),
    ("backend", Text, "UCX"),
    ("initiator_seg_type", SEGMENT, "DRAM"),
    ("target_seg_type", SEGMENT, "DRAM"),
    ("scheme", Name(&["pairwise", "manytoone", "onetomany", "tp"]), "pairwise"),
    ("mode", Name(&["SG", "MG"]), "SG"),
    ("op_type", Name(&["READ", "WRITE"]), "WRITE"),
    ("num_initiator_dev", INT, "1"),
    ("num_target_dev", INT, "1"),
    ("device_list", Text, "all"),
    ("check_consistency", Switch, "0"),
    ("total_buffer_size", Size, "8589934592"),
    ("start_block_size", Size, "4096"),
    ("max_block_size", Size, "67108864"),
    ("start_batch_size", Size, "1"),
    ("max_batch_size", Size, "1"),
    ("num_iter", INT, "1000"),
    ("warmup_iter", INT, "100"),
    ("large_blk_iter_ftr", INT, "16"),
    ("num_threads", INT, "1"),
    ("pipeline_depth", INT, "1"),
    ("recreate_xfer", Switch, "0"),
    ("prepared_xfer", Switch, "0"),
    ("reregister_mem", Switch, "0"),
    ("enable_pt", Switch, "0"),
    ("progress_threads", INT, "0"),
    ("enable_vmm", Switch, "0"),
    ("use_hugepages", Switch, "0"),
    ("use_device_api", Switch, "0"),
    ("filepath", Text, ""),
    ("filenames", Text, ""),
    ("num_files", INT, "1"),
    ("storage_enable_direct", Switch, "0"),
    ("randomize_location_mode", Name(&["none", "blockaligned", "bytealigned"]), "none"),
    ("randomize_location_mode_seed", Count(u64::MAX), "0"),
    ("posix_api_type", Name(&["AIO", "URING", "POSIXAIO"]), "AIO"),
    ("posix_ios_pool_size", INT, "65536"),
    ("posix_kernel_queue_size", INT, "256"),
    ("gds_batch_pool_size", INT, "32"),
    ("gds_batch_limit", INT, "128"),
    ("gds_mt_num_threads", INT, "1"),
    ("hf3fs_iopool_size", INT, "64"),
    ("gpunetio_device_list", Text, "0"),
    ("gpunetio_oob_list", Text, ""),
    ("obj_access_key", Text, ""),
    ("obj_secret_key", Text, ""),
    ("obj_session_token", Text, ""),
    ("obj_bucket_name", Text, ""),
    ("obj_scheme", Name(&["http", "https"]), "http"),
    ("obj_region", Text, "eu-central-1"),
    ("obj_use_virtual_addressing", Switch, "0"),
    ("obj_endpoint_override", Text, ""),
    ("obj_ca_bundle", Text, ""),
    ("obj_req_checksum", Name(&["supported", "required"]), "supported"),
    ("obj_crt_min_limit", Size, "0"),
    ("obj_accelerated_enable", Switch, "0"),
    ("obj_accelerated_type", Text, ""),
    ("azure_blob_account_url", Text, ""),
    ("azure_blob_container_name", Text, ""),
    ("azure_blob_connection_string", Text, ""),
    ("infinia_config_file", Text, ""),
    ("gusli_client_name", Text, "NIXLBench"),
    ("gusli_max_simultaneous_requests", INT, "32"),
    ("gusli_config_file", Text, ""),
    ("gusli_device_byte_offsets", Text, ""),
    ("gusli_device_security", Text, ""),
    ("gusli_try_use_uring", Switch, "0"),
];

/// A flag with its value, in the spelling of the banner.
#[derive(Clone)]
pub(super) struct Given {
    pub(super) name: String,
    pub(super) value: String,
}

/// nixlbench's flags, and those that `run` has beyond them.
pub(super) struct Vocabulary(Command);

impl Vocabulary {
    pub(super) fn new() -> Self {
        Self(RunFlags::command())
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let ours = self.0.get_arguments().map(|flag| flag.get_id().as_str());
        let theirs = FLAGS.iter().map(|flag| flag.0);
        theirs.clone().chain(ours.filter(move |&name| theirs.clone().all(|other| other != name)))
    }

    pub(super) fn in_run(&self, name: &str) -> Option<&Arg> {
        self.0.get_arguments().find(|flag| flag.get_id() == name)
    }

    pub(super) fn kind(&self, name: &str) -> Option<Kind> {
        let ours = || match self.in_run(name)?.get_value_parser().type_id() {
            _ if SHORTHANDS.contains(&name) => Some(Size),
            id if id == TypeId::of::<bool>() => Some(Switch),
            _ => Some(Text),
        };
        FLAGS.iter().find(|flag| flag.0 == name).map(|flag| flag.1).or_else(ours)
    }

    pub(super) fn nearest(&self, name: &str) -> &str {
        nearest_name(name, self.names())
    }
}

impl Kind {
    pub(super) fn read(self, name: &str, text: &str) -> Result<Given> {
        let value = self.spell(text).with_context(|| format!("{name} cannot be {text:?}"))?;
        Ok(Given { name: name.into(), value })
    }

    fn spell(self, text: &str) -> Result<String> {
        Ok(match (self, whole_number(text)) {
            (Text, _) => text.into(),
            (Name(names), _) => {
                let known = names.iter().find(|name| name.eq_ignore_ascii_case(text));
                known.map_or(text, |name| name).into()
            }
            (Switch, _) => u8::from(truth(text).context("expected true or false")?).to_string(),
            (Count(max), Some(number)) if number <= max => number.to_string(),
            (Count(max), _) => bail!("expected a whole number from 0 to {max}"),
            (Size, Some(number)) => number.to_string(),
            (Size, None) => parse_size(text)?.to_string(),
        })
    }
}

pub(super) fn truth(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" | "y" | "yes" => Some(true),
        "0" | "f" | "false" | "n" | "no" => Some(false),
        _ => None,
    }
}

fn whole_number(text: &str) -> Option<u64> {
    match text.trim().to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.trim().parse().ok(),
    }
}
