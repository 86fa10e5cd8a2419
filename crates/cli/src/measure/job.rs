//! What every stream does during one row or one conformance case.

use anyhow::Result;
use lanebench_engine::Op;
use serde::{Deserialize, Serialize};

use crate::settings::Workload;
use crate::worker::{Fault, Poster};
use crate::workload::{Requests, Ring};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) op: Op,
    /// At least `depth` of them.
    pub(crate) requests: Requests,
    pub(crate) depth: usize,
    /// More than `depth` may be in flight, as long as the path keeps up with them.
    pub(crate) is_open: bool,
    pub(crate) notify: bool,
    /// The target looks at a request's bytes as soon as it is notified.
    pub(crate) inspect_on_notify: bool,
    pub(crate) recreate: bool,
    pub(crate) reregister: bool,
    /// Each request is timed in its stages too.
    pub(crate) stages: bool,
    pub(crate) fault: Option<Fault>,
}

impl Job {
    /// Posts one request at a time, and does nothing else.
    pub(crate) fn plain(op: Op, requests: Requests) -> Self {
        Self {
            op,
            requests,
            depth: 1,
            is_open: false,
            notify: false,
            inspect_on_notify: false,
            recreate: false,
            reregister: false,
            stages: false,
            fault: None,
        }
    }

    /// Builds the request of one slot.
    pub(crate) fn prepare(&self, poster: &mut dyn Poster, ring: &Ring, slot: usize) -> Result<()> {
        match ring.pages(slot) {
            Some(pages) => poster.prepare_pages(slot, self.op, ring.request(slot), pages),
            None => poster.prepare(slot, self.op, ring.request(slot)),
        }
    }

    pub(crate) fn of_workload(workload: &Workload, requests: Requests) -> Self {
        Self {
            depth: workload.pipeline_depth,
            is_open: !workload.load.rate.is_empty(),
            notify: workload.notify,
            recreate: workload.recreate_xfer,
            reregister: workload.reregister_mem,
            ..Self::plain(workload.op_type, requests)
        }
    }
}
