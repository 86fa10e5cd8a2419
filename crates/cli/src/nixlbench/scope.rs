//! Which flags bear on a run. nixlbench takes the others in silence, where `run` would refuse them.

use super::flags::FLAGS;
use super::options::Options;
use crate::settings::Medium;

/// A plugin's flags start with its name. The first match counts.
const PLUGINS: [(&str, &str); 9] = [
    ("posix_", "POSIX"),
    ("gds_mt_", "GDS_MT"),
    ("gds_", "GDS"),
    ("hf3fs_", "HF3FS"),
    ("gpunetio_", "GPUNETIO"),
    ("obj_", "OBJ"),
    ("azure_blob_", "AZURE_BLOB"),
    ("infinia_", "INFINIA"),
    ("gusli_", "GUSLI"),
];

pub(super) fn applies(name: &str, options: &Options) -> bool {
    let (backend, medium) = (options.backend(), options.medium);
    let plugin = backend.filter(|_| options.is("worker_type", "nixl"));
    let on_files = medium == Some(Medium::Files);
    let has_offsets = on_files || medium == Some(Medium::Volumes);
    let accelerated = plugin == Some("OBJ") && options.number("obj_crt_min_limit") == 0;
    match name {
        "etcd_endpoints" | "benchmark_group" => options.runtime() == Some("ETCD"),
        "asio_address" | "asio_port" => options.runtime() == Some("ASIO"),
        "runtime_type" => options.runtime().is_some(),
        "target_seg_type" | "num_target_dev" | "scheme" => medium.is_none(),
        "backend" | "recreate_xfer" | "prepared_xfer" | "reregister_mem" => backend.is_some(),
        "device_list" => match (plugin, medium) {
            (_, Some(medium)) => medium == Medium::Volumes,
            (Some(plugin), _) => {
                matches!(plugin, "UCX" | "GPUNETIO") && options.is("scheme", "pairwise")
            }
            (None, _) => backend.is_some(),
        },
        "num_iter" => options.is_given(name) || !options.is_given("duration"),
        "total_buffer_size" => medium != Some(Medium::Objects),
        "enable_pt" => plugin.is_some(),
        "progress_threads" => matches!(plugin, Some("UCX" | "LIBFABRIC")),
        "enable_vmm" => backend.is_some() && options.uses("VRAM"),
        "use_hugepages" => options.uses("DRAM"),
        "filepath" => on_files && options.is("filenames", ""),
        "filenames" | "num_files" => on_files,
        "storage_enable_direct" | "randomize_location_mode" => has_offsets,
        "randomize_location_mode_seed" => {
            has_offsets && !options.is("randomize_location_mode", "none")
        }
        "posix_api_type" | "posix_kernel_queue_size" => backend == Some("POSIX"),
        "obj_accelerated_enable" => accelerated,
        "obj_accelerated_type" => accelerated && options.is_on("obj_accelerated_enable"),
        _ => {
            let owner = PLUGINS.iter().find(|(prefix, _)| name.starts_with(prefix));
            owner.is_none_or(|&(_, owner)| plugin == Some(owner))
        }
    }
}

pub(super) fn warnings(options: &Options) -> impl Iterator<Item = String> {
    let idle = FLAGS
        .iter()
        .filter(|&&(name, _, default)| !options.is(name, default) && !applies(name, options));
    let timed = (!applies("num_iter", options))
        .then(|| "--duration ends each row, whatever the banner says of --num_iter".into());
    idle.map(|(name, ..)| format!("--{name} has no effect on this run")).chain(timed)
}
