//! The rules for the lists of GPUs.

use anyhow::{Result, ensure};

use crate::settings::{Choice, Gpu, Local, SegType, Sides, Workload};

pub(super) fn check(workload: &Workload, local: &Local) -> Result<()> {
    let Sides { num_initiator_dev, num_target_dev, .. } = workload.sides;
    let sides = [
        ("initiator", &local.initiator_gpus, num_initiator_dev, workload.initiator_seg_type),
        ("target", &local.target_gpus, num_target_dev, workload.target_seg_type),
    ];
    for (side, list, count, _) in sides {
        ensure!(
            list.is_empty() || list.len() == count,
            "--{side}_gpus names {} devices, but --num_{side}_dev is {count}; make them agree",
            list.len()
        );
    }
    if let Choice::Named(provider) = local.vram_provider {
        let on_gpus = sides.iter().filter(|(.., kind)| *kind == SegType::Vram);
        let mut gpus = on_gpus
            .flat_map(|&(_, list, count, _)| (0..count).map(|position| Gpu::at(list, position)));
        let is_used = gpus.any(|gpu| match gpu {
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
