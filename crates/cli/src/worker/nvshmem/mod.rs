//! NVSHMEM, through its host library. Each rank is a PE with one GPU.

mod lane;
mod library;
mod sys;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use lanebench_engine::{Buffer, Location};

use self::lane::NvshmemLane;
use self::library::{Nvshmem, Symmetric, Team};
use super::{Lane, Worker, cuda};
use crate::plan::{Plan, RankPlan, Slices, Stream};
use crate::settings::Settings;

pub(super) struct NvshmemWorker {
    nvshmem: &'static Nvshmem,
    context: cuda::Context,
    pe: usize,
    team: Option<Arc<Team>>,
    /// By region.
    memory: Vec<(Buffer, Arc<Symmetric>)>,
}

impl NvshmemWorker {
    pub(super) fn start(settings: &Settings, rank: &RankPlan, at: &[Location]) -> Result<Self> {
        let &[location] = at else { bail!("NVSHMEM has one GPU in each process; use --mode SG") };
        let ranks = Plan::new(settings.workload(), None).ranks;
        ensure!(
            ranks.iter().all(|other| other.buffers[0].size == ranks[0].buffers[0].size),
            "NVSHMEM needs buffers of one size on all ranks; use --scheme pairwise"
        );
        let context = cuda::Context::of(location)?.context("NVSHMEM needs CUDA memory")?;
        context.select()?;
        Ok(Self {
            nvshmem: Nvshmem::open()?,
            context,
            pe: rank.index,
            team: None,
            memory: Vec::new(),
        })
    }
}

impl Worker for NvshmemWorker {
    fn greeting(&mut self) -> Result<Vec<u8>> {
        self.nvshmem.unique_id()
    }

    fn join(&mut self, greeting: &[u8], ranks: usize) -> Result<()> {
        self.team = Some(Arc::new(self.nvshmem.join(greeting, self.pe, ranks)?));
        Ok(())
    }

    fn allocate(&mut self, location: Location, sizes: &[usize]) -> Result<Vec<Buffer>> {
        let team = self.team.as_ref().context("NVSHMEM has not started")?;
        let allocate = |&size: &usize| {
            let memory = Arc::new(team.allocate(size)?);
            // SAFETY: the memory is on that GPU, and is freed only once the buffer has dropped it.
            let buffer =
                unsafe { Buffer::from_raw(location, memory.address, size, false, memory.clone())? };
            self.memory.push((buffer.clone(), memory));
            Ok(buffer)
        };
        sizes.iter().map(allocate).collect()
    }

    fn metadata(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn connect(&mut self, _rank: usize, _metadata: &[u8]) -> Result<()> {
        Ok(())
    }

    fn lane(&mut self, stream: &Stream, slices: Slices) -> Result<Box<dyn Lane>> {
        let regions = self.memory.clone();
        let (pe, stream) = (stream.target.rank.try_into()?, cuda::Stream::new(self.context)?);
        Ok(Box::new(NvshmemLane { stream, slots: Vec::new(), regions, slices, pe }))
    }

    fn receive(&mut self, _deliver: &mut dyn FnMut(&[u8])) -> Result<()> {
        Ok(())
    }

    fn disconnect(&mut self) {}
}
