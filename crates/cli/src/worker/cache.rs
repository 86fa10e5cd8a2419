//! The regions at both ends of one of our lanes, and requests that span them.

use std::sync::Arc;

use anyhow::Result;
use lanebench_engine::{
    Agent, Descriptor, Lane, Op, PageRow, Pages, Part, Region, RemotePages, RemoteRegion, Transfer,
};

use crate::plan::{Slice, Slices};
use crate::workload::Tensor;

pub(super) struct Cache {
    slices: Slices,
    /// For each piece, and then the spare one.
    pub(super) local: Vec<Arc<Region>>,
    pub(super) remote: Vec<RemoteRegion>,
    paged: Option<Paged>,
}

struct Paged {
    /// Each with the number of its piece.
    local_rows: Vec<(usize, PageRow)>,
    local: Pages,
    remote: RemotePages,
}

impl Cache {
    pub(super) fn new(slices: Slices, local: Vec<Arc<Region>>, remote: Vec<RemoteRegion>) -> Self {
        Self { slices, local, remote, paged: None }
    }

    /// One region keeps to plain descriptors.
    pub(super) fn describe(&mut self, tensors: &[Tensor]) -> Result<()> {
        self.paged = None;
        let is_paged = !(tensors.is_empty() || self.slices.are_whole());
        let rows = rows(&self.slices.local, tensors).zip(rows(&self.slices.remote, tensors));
        let Some((local_rows, remote_rows)) = rows.filter(|_| is_paged) else {
            return Ok(());
        };
        let remote =
            RemotePages::new(remote_rows.iter().map(|&(at, row)| (&self.remote[at], row)))?;
        self.paged = Some(Paged { local: pages(&self.local, &local_rows)?, local_rows, remote });
        Ok(())
    }

    #[inline]
    pub(super) fn prepare(
        &self,
        lane: &mut Lane,
        op: Op,
        blocks: &[Descriptor],
    ) -> Result<Transfer> {
        self.prepare_to(&self.remote, lane, op, blocks)
    }

    /// The same with other `remote` regions.
    #[inline]
    pub(super) fn prepare_to(
        &self,
        remote: &[RemoteRegion],
        lane: &mut Lane,
        op: Op,
        blocks: &[Descriptor],
    ) -> Result<Transfer> {
        if self.slices.are_whole() {
            return Ok(lane.prepare(op, &self.local[0], &remote[0], blocks)?);
        }
        let runs = self.slices.runs(blocks);
        if runs.is_empty() {
            return Ok(lane.prepare(op, &self.local[0], &remote[0], &[])?);
        }
        let parts = runs.iter().map(|run| Part {
            local: &self.local[run.local],
            remote: &remote[run.remote],
            descriptors: &run.blocks,
        });
        Ok(lane.prepare_parts(op, &Vec::from_iter(parts))?)
    }

    #[inline]
    pub(super) fn prepare_pages(
        &self,
        lane: &mut Lane,
        op: Op,
        blocks: &[Descriptor],
        [ours, theirs]: [&[u32]; 2],
    ) -> Result<Transfer> {
        let Some(Paged { local, remote, .. }) = &self.paged else {
            return self.prepare(lane, op, blocks);
        };
        Ok(lane.prepare_pages(op, local, ours, remote, theirs)?)
    }

    pub(super) fn reregister(&mut self, agent: &Agent) -> Result<()> {
        for region in &mut self.local[..self.slices.local.pieces.len()] {
            *region = Arc::new(agent.register(region.buffer())?);
        }
        if let Some(paged) = &mut self.paged {
            paged.local = pages(&self.local, &paged.local_rows)?;
        }
        Ok(())
    }
}

/// `None` if a tensor does not lie within one piece.
fn rows(slice: &Slice, tensors: &[Tensor]) -> Option<Vec<(usize, PageRow)>> {
    let row = |tensor: &Tensor| {
        let (at, offset, left) = slice.locate(slice.pieces[0].bytes.start + tensor.bytes.start);
        let (len, count) = (tensor.page, tensor.pages());
        (len * count <= left).then_some((at, PageRow { offset, len, stride: len, count }))
    };
    tensors.iter().map(row).collect()
}

fn pages(regions: &[Arc<Region>], rows: &[(usize, PageRow)]) -> Result<Pages> {
    Ok(Pages::new(rows.iter().map(|&(at, row)| (&*regions[at], row)))?)
}
