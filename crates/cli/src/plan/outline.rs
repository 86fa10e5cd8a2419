//! Sums up the plans of a series of runs.

use super::{Area, Plan, Regions, Side};
use crate::result::{Outline, Sizing};
use crate::settings::{KvCache, Series};

pub(crate) fn outline(series: &Series) -> Outline {
    let mut all = Outline::default();
    for workload in series.runs().iter().map(|settings| settings.workload()) {
        let (plan, largest) = (Plan::for_this_host(workload), workload.sweep.largest());
        let regions = Regions::new(workload, plan.span);
        let memory = |side| {
            let ranks = plan.ranks.iter().filter(|rank| rank.side == side);
            ranks.map(|rank| regions.bytes(rank)).fold(0, u64::saturating_add)
        };
        let stores = plan.ranks.iter().flat_map(|rank| &rank.stores).map(|&size| size as u64);
        let area = Area::of(workload, plan.span).map(|area| (area.files * area.file_bytes) as u64);
        all.rows += series.rows_per_run();
        (all.pairs, all.processes) = (workload.sides.pairs(), plan.ranks.len());
        let sizes = workload.shapes().map(|shape| workload.bytes_of(shape) as u64);
        all.bytes_per_request = sizes.fold(all.bytes_per_request, u64::max);
        all.regions = all.regions.max(workload.regions());
        all.blocks_per_request = all.blocks_per_request.max(largest.batch);
        all.initiator_bytes = all.initiator_bytes.max(memory(Side::Initiator));
        all.target_bytes = all.target_bytes.max(memory(Side::Target));
        all.storage_bytes =
            all.storage_bytes.max(area.unwrap_or(stores.fold(0, u64::saturating_add)));
        let highest = workload.load.rates().reduce(f64::max);
        all.needed_gb_s = highest.map(|rate| rate * all.bytes_per_request as f64 / 1e9);
    }
    Outline { model: series.kv_cache().map(sizing), ..all }
}

fn sizing(KvCache { kinds, remarks, .. }: &KvCache) -> Sizing {
    Sizing {
        layers: kinds.iter().map(|kind| format!("{} x {}", kind.layers, kind.words)).collect(),
        assumed: remarks.assumed.iter().cloned().collect(),
        left_out: remarks.left_out.iter().cloned().collect(),
        warnings: remarks.warnings.iter().cloned().collect(),
    }
}
