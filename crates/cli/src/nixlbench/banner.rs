//! The configuration that nixlbench prints above its table.

use super::Benchmark;
use super::options::Options;
use super::table::WIDTH;
use crate::report::printable;
use crate::settings::{Settings, holds_a_secret};

/// A line's flag, its title, and the hint that follows the flag's name.
type Line = (&'static str, &'static str, &'static str);

const BIT: &str = "[0,1]";
/// An account's URL may carry an access signature.
const SECRETS: [&str; 5] = [
    "obj_access_key",
    "obj_secret_key",
    "obj_session_token",
    "azure_blob_account_url",
    "azure_blob_connection_string",
];

const AGENT: &[Line] = &[
    ("backend", "Backend", "[UCX,GDS,GDS_MT,POSIX,Mooncake,HF3FS,OBJ,AZURE_BLOB]"),
    ("enable_pt", "Enable pt", BIT),
    ("progress_threads", "Progress threads", "N"),
    ("device_list", "Device list", "dev1,dev2,..."),
    ("enable_vmm", "Enable VMM", BIT),
    ("recreate_xfer", "Recreate xfer each iteration", BIT),
    ("reregister_mem", "Re-register memory each iteration", BIT),
    ("prepared_xfer", "Prepared xfer (prep+make)", BIT),
    ("pipeline_depth", "Pipeline depth", "N"),
    ("use_hugepages", "Use hugepages", BIT),
];

const STORAGE: &[Line] = &[
    ("filepath", "filepath", "path"),
    ("filenames", "filenames", "filename1,filename2,..."),
    ("num_files", "Number of files", "N"),
    ("storage_enable_direct", "Storage enable direct", BIT),
    ("randomize_location_mode", "Randomize location mode", "[none, blockaligned, bytealigned]"),
];

const WORKLOAD: &[Line] = &[
    ("initiator_seg_type", "Initiator seg type", "[DRAM,VRAM]"),
    ("target_seg_type", "Target seg type", "[DRAM,VRAM]"),
    ("scheme", "Scheme", "[pairwise,manytoone,onetomany,tp]"),
    ("mode", "Mode", "[SG,MG]"),
    ("op_type", "Op type", "[READ,WRITE]"),
    ("check_consistency", "Check consistency", BIT),
    ("total_buffer_size", "Total buffer size", "N"),
    ("num_initiator_dev", "Num initiator dev", "N"),
    ("num_target_dev", "Num target dev", "N"),
    ("start_block_size", "Start block size", "N"),
    ("max_block_size", "Max block size", "N"),
    ("start_batch_size", "Start batch size", "N"),
    ("max_batch_size", "Max batch size", "N"),
    ("num_iter", "Num iter", "N"),
    ("warmup_iter", "Warmup iter", "N"),
    ("large_blk_iter_ftr", "Large block iter factor", "N"),
    ("num_threads", "Num threads", "N"),
    ("use_device_api", "Use Device API", BIT),
];

#[rustfmt::skip]
const BACKENDS: &[(&str, &[Line])] = &[
    ("GDS", &[
        ("gds_batch_pool_size", "GDS batch pool size", "N"),
        ("gds_batch_limit", "GDS batch limit", "N"),
    ]),
    ("GDS_MT", &[("gds_mt_num_threads", "GDS MT Number of threads", "N")]),
    ("POSIX", &[
        ("posix_api_type", "POSIX API type", "[AIO,URING,POSIXAIO]"),
        ("posix_ios_pool_size", "POSIX IO pool size", "N"),
        ("posix_kernel_queue_size", "POSIX kernel queue size", "N"),
    ]),
    ("OBJ", &[
        ("obj_access_key", "OBJ S3 access key", "key"),
        ("obj_secret_key", "OBJ S3 secret key", "key"),
        ("obj_session_token", "OBJ S3 session token", "token"),
        ("obj_bucket_name", "OBJ S3 bucket name", "nixlbench-bucket"),
        ("obj_scheme", "OBJ S3 scheme", "[http, https]"),
        ("obj_region", "OBJ S3 region", "region"),
        ("obj_use_virtual_addressing", "OBJ S3 use virtual addressing", BIT),
        ("obj_endpoint_override", "OBJ S3 endpoint override", "endpoint"),
        ("obj_req_checksum", "OBJ S3 required checksum", "[supported, required]"),
        ("obj_ca_bundle", "OBJ S3 CA bundle", "cert-path"),
        ("obj_crt_min_limit", "OBJ S3 CRT min limit", "N bytes"),
        ("obj_accelerated_enable", "OBJ S3 Accelerated enable", "[true|false]"),
        ("obj_accelerated_type", "OBJ S3 Accelerated type", "type"),
    ]),
    ("AZURE_BLOB", &[
        ("azure_blob_account_url", "Azure Blob Storage account URL", "url"),
        ("azure_blob_container_name", "Azure Blob Storage container name", "name"),
        ("azure_blob_connection_string", "Azure Blob Storage connection string", "connection-string"),
    ]),
];

/// `settings` has the seed, if one was drawn.
pub(crate) fn banner(Benchmark { options, .. }: &Benchmark, settings: &Settings) -> String {
    let mut text = format!("{0}\nNIXLBench Configuration\n{0}\n", "*".repeat(WIDTH));
    text += &runtime(options);
    text += &lines(options, &[("worker_type", "Worker type", "[nixl,nvshmem]")]);
    if let Some(name) = options.backend() {
        text += &backend(options, name, settings.workload().storage.randomize_location_mode_seed);
    }
    format!("{text}{}{}\n\n", lines(options, WORKLOAD), "-".repeat(WIDTH))
}

fn runtime(options: &Options) -> String {
    let mut text = lines(options, &[("runtime_type", "Runtime", "[ETCD,ASIO]")]);
    if options.is("runtime_type", "ASIO") {
        text += &line(options, "ASIO Address (--asio_address)", "asio_address");
        text += &line(options, "ASIO Port (--asio_port)", "asio_port");
    } else if options.is("runtime_type", "ETCD") {
        text += &line(options, "ETCD Endpoint", "etcd_endpoints");
    }
    text
}

fn backend(options: &Options, name: &str, seed: u64) -> String {
    let own = BACKENDS.iter().find(|entry| entry.0 == name).map(|entry| entry.1);
    let mut text = lines(options, AGENT) + &lines(options, own.unwrap_or_default());
    if options.medium.is_some() {
        text += &lines(options, STORAGE);
        if !options.is("randomize_location_mode", "none") {
            let label = "Randomize location mode seed (--randomize_location_mode_seed=N)";
            text += &padded(label, &seed.to_string());
        }
    }
    // These labels name other flags than the ones that they show.
    if name == "GPUNETIO" {
        let label = "GPU CUDA Device id list (--device_list=dev1,dev2,...)";
        text += &line(options, label, "gpunetio_device_list");
        let label = "OOB network interface name for control path (--oob_list=ifface)";
        text += &line(options, label, "gpunetio_oob_list");
    }
    text
}

fn lines(options: &Options, lines: &[Line]) -> String {
    let labelled =
        |(name, title, hint): &Line| line(options, &format!("{title} (--{name}={hint})"), name);
    lines.iter().map(labelled).collect()
}

fn line(options: &Options, label: &str, name: &str) -> String {
    let value = match (name, options.text(name)) {
        (_, text) if SECRETS.contains(&name) && !text.is_empty() => "(hidden)",
        (_, text) if holds_a_secret(text) => "(hidden)",
        ("etcd_endpoints", "") if options.medium.is_some() => "disabled (storage backend)",
        ("obj_crt_min_limit", "0") => "0 (CRT disabled)",
        ("obj_crt_min_limit", limit) => &format!("{limit} (CRT enabled)"),
        ("obj_accelerated_enable", "0") => "false (Accelerated disabled)",
        ("obj_accelerated_enable", _) => "true (Accelerated enabled)",
        ("obj_accelerated_type", "") => "(default)",
        (_, text) => text,
    };
    padded(label, value)
}

fn padded(label: &str, value: &str) -> String {
    format!("{label:60}: {}\n", printable(value))
}
