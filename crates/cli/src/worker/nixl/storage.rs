//! Files, volumes and objects. The agent that posts the requests registers them itself.

use std::iter::repeat_n;
use std::sync::Arc;

use anyhow::{Context, Result};
use lanebench_engine::{Buffer, Location};

use super::agent::{Agent, Registration, Segment};
use super::sys;
use crate::plan::Stream;
use crate::settings::{Medium, Settings};
use crate::storage::{DataFile, ObjectNames};
use crate::workload::objects_per_stream;

pub(super) struct Store {
    pub(super) segment: Segment,
    _registration: Registration,
    /// Stands for a volume or for objects, which only the plugin can reach.
    pub(super) mirror: Option<Arc<Registration>>,
    /// Their names, and how many belong to each stream.
    objects: Option<(ObjectNames, usize)>,
}

impl Store {
    pub(super) fn file(agent: &Arc<Agent>, file: &DataFile) -> Result<Self> {
        let segment = Segment { kind: sys::FILE, start: 0, device: file.descriptor().try_into()? };
        let whole = [(0..file.buffer.size(), String::new())];
        let registration = (agent.register_in(segment, &file.buffer, whole))
            .with_context(|| format!("NIXL's plugin refused {}", file.name))?;
        Ok(Self { segment, _registration: registration, mirror: None, objects: None })
    }

    pub(super) fn mirrored(
        agent: &Arc<Agent>,
        settings: &Settings,
        index: usize,
        size: usize,
    ) -> Result<(Self, Buffer)> {
        let (workload, buffer) = (settings.workload(), Buffer::allocate(Location::Host, size)?);
        let (segment, parts, objects) = if workload.medium() == Some(Medium::Volumes) {
            let (device, start) = settings.volume(index)?;
            (Segment { kind: sys::BLOCK, start, device }, vec![(0..size, String::new())], None)
        } else {
            let streams = workload.num_threads * workload.sides.pairs();
            let each = objects_per_stream(workload, size / streams);
            let names = ObjectNames::new(each * streams);
            let ranges = repeat_n(0..workload.sweep.largest().block, names.count);
            let parts = ranges.zip((0..).map(|index| names.get(index))).collect();
            (Segment { kind: sys::OBJECT, start: 0, device: 0 }, parts, Some((names, each)))
        };
        let registration = (agent.register_in(segment, &buffer, parts))
            .context("NIXL's plugin refused the storage; check its parameters")?;
        let mirror = Some(Arc::new(agent.register(&buffer, Some(0..size))?));
        Ok((Self { segment, _registration: registration, mirror, objects }, buffer))
    }

    pub(super) fn segment_for(&self, stream: &Stream) -> Segment {
        let first = self.objects.as_ref().map_or(0, |(_, each)| stream.id * each);
        Segment { device: self.segment.device + first as u64, ..self.segment }
    }

    pub(super) fn objects(&self) -> Option<ObjectNames> {
        self.objects.as_ref().map(|(names, _)| names.clone())
    }
}
