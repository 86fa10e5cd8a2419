//! NIXL's C API reports most failures as one code. This adds what can be known about them.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Error, anyhow};
use lanebench_engine::{BackendKind, DeviceId, Location, Vendor};
use lanebench_loader::Library;

use crate::settings::{Workload, name_of};

pub(super) fn plugin_not_loaded(library: &Path, plugin: &str) -> Error {
    let directory = env::var_os("NIXL_PLUGIN_DIR")
        .map_or_else(|| library.with_file_name("plugins"), PathBuf::from);
    let file = directory.join(format!("libplugin_{plugin}.so"));
    if !file.exists() {
        let names = plugins_in(&directory).join(", ");
        return anyhow!(
            "NIXL has no {plugin} plugin in {directory:?}; set --backend to one that is there \
             ({names}), or NIXL_PLUGIN_DIR to another directory"
        );
    }
    match Library::open(&[&file]) {
        Err(cause) => anyhow!(
            "NIXL cannot load its {plugin} plugin: {cause}; install that library, or add its \
             directory to LD_LIBRARY_PATH"
        ),
        Ok(_) => anyhow!("NIXL refuses {file:?}; check that both come from the same release"),
    }
}

fn plugins_in(directory: &Path) -> Vec<String> {
    let files = directory.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<String> = files
        .filter_map(|file| {
            Some(file.file_name().to_str()?.strip_prefix("libplugin_")?.strip_suffix(".so")?.into())
        })
        .collect();
    names.sort();
    names
}

/// Gives keys alone, since a value may be a secret.
pub(super) fn plugin_not_started(plugin: &str, parameters: &BTreeMap<String, String>) -> String {
    let keys = Vec::from_iter(parameters.keys().map(String::as_str)).join(", ");
    format!("NIXL's {plugin} plugin did not start; check its devices, and its parameters ({keys})")
}

/// The POSIX plugin takes each block in flight from one pool, and fails when that is empty.
#[derive(Clone, Copy)]
pub(super) struct Pool {
    size: usize,
    /// The most requests in flight, over all threads.
    requests: usize,
}

impl Pool {
    /// The plugin brings its parameter into this range, and takes the most for 0.
    const SIZES: (usize, usize) = (64, 65_536);

    pub(super) fn of(parameters: &BTreeMap<String, String>, requests: usize) -> Option<Self> {
        let ((least, most), asked) = (Self::SIZES, parameters.get("ios_pool_size")?.parse().ok()?);
        Some(Self {
            size: if asked == 0 { most } else { usize::clamp(asked, least, most) },
            requests,
        })
    }

    /// Adds the cause to the failure of a post of `batch` blocks, if they can have emptied the pool.
    #[cold]
    pub(super) fn blame(pool: Option<Self>, batch: usize, failure: Error) -> Error {
        let Some(Self { size, requests }) = pool.filter(|it| it.requests * batch > it.size) else {
            return failure;
        };
        failure.context(format!(
            "NIXL's POSIX plugin holds {size} blocks in flight (--posix_ios_pool_size, at most {}), \
             and threads x depth x batch is {}; lower one of those, or use --worker_type native",
            Self::SIZES.1,
            requests * batch
        ))
    }
}

pub(super) fn storage_refused(plugin: &str) -> String {
    let identity = match plugin {
        "OBJ" => "; an instance's role needs AWS_EC2_METADATA_DISABLED=false",
        "AZURE_BLOB" => "; any identity but that of `az login` needs AZURE_TOKEN_CREDENTIALS=prod",
        _ => "",
    };
    format!(
        "NIXL cannot use the storage; check its address and keys, and that the bucket, container or \
         volume exists{identity}"
    )
}

pub(super) fn memory_refused(plugin: &str, location: Location, workload: &Workload) -> String {
    let refusal = format!("NIXL's {plugin} plugin refused memory on {location}");
    let Location::Device(DeviceId { vendor, .. }) = location else {
        return format!("{refusal}; with an RDMA NIC, check `ulimit -l`");
    };
    let lack = match vendor {
        Vendor::LevelZero => {
            "it lacks Level Zero registration (FI_HMEM_ZE in libfabric, ze_copy in UCX)".into()
        }
        _ => format!("it may have been built without {vendor} support"),
    };
    let backend = match workload.medium() {
        None => workload.transport.native_backend().map_or("auto", |kind| kind.name()),
        Some(_) => BackendKind::Posix.name(),
    };
    let [initiator, target] = [workload.initiator_seg_type, workload.target_seg_type].map(name_of);
    format!(
        "{refusal}: {lack}. Use a NIXL that has it, or run `lanebench run --worker_type native \
         --backend {backend} --vram_provider {vendor} --initiator_seg_type {initiator} \
         --target_seg_type {target}`"
    )
}
