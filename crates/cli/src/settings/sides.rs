//! The flags that say how many devices and processes each side has.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::{Choice, Gpu, Local, PROCESSES, SegType, Workload};

#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sides {
    /// One process for each device (SG), or for each side (MG)
    #[arg(long, help_heading = PROCESSES, default_value = "SG")]
    pub(crate) mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[value(rename_all = "UPPER")]
pub(crate) enum Mode {
    Sg,
    Mg,
}

pub(super) fn check(workload: &Workload, local: &Local) -> Result<()> {
    let sides = [
        ("--initiator_gpus", &local.initiator_gpus, workload.initiator_seg_type),
        ("--target_gpus", &local.target_gpus, workload.target_seg_type),
    ];
    for (flag, list, _) in sides {
        ensure!(list.len() <= 1, "{flag} names {} devices, but each side has one", list.len());
    }
    if let Choice::Named(provider) = local.vram_provider {
        let mut on_gpus = sides.iter().filter(|(.., kind)| *kind == SegType::Vram);
        let is_used = on_gpus.any(|(_, list, _)| match Gpu::at(list, 0) {
            Gpu::Index(_) => true,
            Gpu::Id(id) => id.vendor == provider,
        });
        ensure!(
            is_used,
            "--vram_provider {provider} would have no effect, as every GPU is named by another \
             vendor's id; drop it"
        );
    }
    Ok(())
}
