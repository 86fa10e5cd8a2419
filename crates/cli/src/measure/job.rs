//! What every stream does during one row or one conformance case.

use lanebench_engine::Op;
use serde::{Deserialize, Serialize};

use crate::settings::Workload;
use crate::worker::Fault;
use crate::workload::Requests;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) op: Op,
    /// At least `depth` of them.
    pub(crate) requests: Requests,
    pub(crate) depth: usize,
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
            notify: false,
            inspect_on_notify: false,
            recreate: false,
            reregister: false,
            stages: false,
            fault: None,
        }
    }

    pub(crate) fn of_workload(workload: &Workload, requests: Requests) -> Self {
        Self {
            depth: workload.pipeline_depth,
            notify: workload.notify,
            recreate: workload.recreate_xfer,
            reregister: workload.reregister_mem,
            ..Self::plain(workload.op_type, requests)
        }
    }
}
