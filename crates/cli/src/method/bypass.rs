//! Notices a library that takes a short cut through shared memory between containers of one machine.

use lanebench_engine::Topology;

use super::{Bench, limit};
use crate::measure::Tally;
use crate::settings::Workload;

/// What the interfaces of this network namespace, which is rank 0's, had carried before a phase.
pub(super) struct Meter(Option<u64>);

impl Meter {
    /// It reads nothing where there is no short cut to take, or where RDMA would pass it unseen.
    pub(super) fn start(bench: &Bench, workload: &Workload) -> Self {
        let can_tell = workload.medium().is_none()
            && !bench.is_remote(0)
            && bench.hosts.iter().all(|host| host.id == bench.hosts[0].id)
            && limit::is_all_networked(bench, workload)
            && Topology::system().rdma_ports().is_empty();
        Self(can_tell.then(carried).flatten())
    }

    /// Whether less than half of what rank 0 has moved since then went through them.
    pub(super) fn was_bypassed(self, bench: &Bench, tallies: &[Tally]) -> bool {
        let own = tallies.iter().filter(|it| bench.plan.streams[it.stream].initiator.rank == 0);
        let moved = own.map(|tally| tally.bytes).fold(0, u64::saturating_add);
        let seen = self.0.and_then(|before| carried()?.checked_sub(before));
        seen.is_some_and(|seen| seen < moved / 2)
    }
}

/// In both directions.
fn carried() -> Option<u64> {
    const SENT_BYTES: usize = 8;
    let table = std::fs::read_to_string("/proc/thread-self/net/dev").ok()?;
    let interfaces = table.lines().filter_map(|line| Some(line.rsplit_once(':')?.1));
    let counts = interfaces.flat_map(|counts| counts.split_whitespace().step_by(SENT_BYTES));
    counts.map(|count| count.parse::<u64>().ok()).sum()
}
