//! Requests that only some streams post, each in a size of its own.

use std::collections::BTreeMap;

use lanebench_engine::Descriptor;
use serde::{Deserialize, Serialize};

use crate::plan::Stream;
use crate::settings::{MAX_BATCH, MAX_DEPTH};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cells {
    /// Of one request, by stream. The other streams sit out.
    pub(crate) bytes: BTreeMap<usize, usize>,
    /// The blocks of a request, unless it has fewer bytes.
    pub(crate) shards: usize,
    /// The requests of a ring, which follow each other from the start of the slice.
    pub(crate) count: usize,
}

impl Cells {
    pub(crate) fn fits(&self, stream: &Stream) -> bool {
        let has_room =
            |bytes: &usize| (1..=stream.span).contains(&bytes.saturating_mul(self.count));
        (1..=MAX_BATCH).contains(&self.shards)
            && (1..=MAX_DEPTH).contains(&self.count)
            && self.bytes.get(&stream.id).is_none_or(has_room)
    }

    /// The blocks of each request.
    pub(super) fn lists(&self, stream: &Stream) -> Vec<Vec<Descriptor>> {
        let bytes = self.bytes.get(&stream.id).copied().unwrap_or(0);
        let shards = self.shards.min(bytes);
        let start = |shard| shard * (bytes / shards) + usize::min(shard, bytes % shards);
        let block = |request: usize, shard| {
            let offset = request * bytes + start(shard);
            Descriptor { local: offset, remote: offset, len: start(shard + 1) - start(shard) }
        };
        (0..self.count).map(|request| (0..shards).map(|it| block(request, it)).collect()).collect()
    }
}
