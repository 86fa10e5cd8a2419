//! The memory that a worker is handed, unless it has a heap of its own.

use anyhow::Result;
use lanebench_engine::{Buffer, Location};

use super::cuda;
use crate::settings::Workload;

pub(super) fn allocate(workload: &Workload, at: Location, sizes: &[usize]) -> Result<Vec<Buffer>> {
    match workload.application.caller_memory {
        Some(kind) if at != Location::Host => cuda::tensors(kind, at, sizes),
        _ => {
            let options = workload.alloc_options();
            sizes.iter().map(|&size| Ok(Buffer::allocate_with(at, size, &options)?)).collect()
        }
    }
}
