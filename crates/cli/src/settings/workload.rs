//! The settings that must be the same on every rank.

use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};
use lanebench_engine::{AllocOptions, GpuCopy, HostMemory, Op, Staging};
use serde::{Deserialize, Serialize};

use super::application::{Application, MAX_REGIONS};
use super::choice::one_of;
use super::load::{Load, Rate};
use super::nics::NETWORK;
use super::paging::Paging;
use super::quantity::{parse_count, parse_link_rate, parse_size, parse_time, time_as_text};
use super::sides::Sides;
use super::storage::{Medium, Storage};
use super::sweep::{Shape, Sweep};
use super::transport::Transport;
use super::{COMMON, GPUS, MEMORY, PROCESSES, REQUESTS};

/// What is moved, and how.
#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Workload {
    /// Direction of the transfers, seen from the initiator
    #[arg(long, help_heading = COMMON, value_name = "OP", default_value = "WRITE")]
    #[arg(value_parser = one_of(&[Op::Read, Op::Write]))]
    pub(crate) op_type: Op,

    /// Memory of the side that posts the requests
    #[arg(long, help_heading = COMMON, value_name = "KIND", default_value = "DRAM")]
    pub(crate) initiator_seg_type: SegType,

    /// Memory of the other side
    #[arg(long, help_heading = COMMON, value_name = "KIND", default_value = "DRAM")]
    pub(crate) target_seg_type: SegType,

    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) sweep: Sweep,

    /// What `--model` comes to. The sweep then has only the prompt with the most blocks.
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) paging: Option<Paging>,

    /// Where a request's blocks lie; scattered is like the pages of a KV cache
    #[arg(long, help_heading = COMMON, default_value = "contiguous")]
    pub(crate) layout: Layout,

    /// Timed length of each row, unless --num_iter is given; with --rate, 1s to 10s unless given
    #[arg(long, help_heading = COMMON, value_name = "TIME", default_value = "200ms")]
    #[arg(value_parser = parse_time)]
    #[serde(with = "time_as_text")]
    pub(crate) duration: Duration,

    /// Threads that post requests
    #[arg(long, help_heading = COMMON, value_name = "N", default_value = "1")]
    #[arg(value_parser = parse_count::<usize>)]
    pub(crate) num_threads: usize,

    /// Requests in flight on each thread
    #[arg(long, help_heading = COMMON, value_name = "N", default_value = "1")]
    #[arg(value_parser = parse_count::<usize>)]
    pub(crate) pipeline_depth: usize,

    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) load: Load,

    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) transport: Transport,

    /// Timed requests in each row, over a pair's threads [default: as many as fill --duration]
    #[arg(long, help_heading = REQUESTS, value_name = "N", value_parser = parse_count::<u64>)]
    pub(crate) num_iter: Option<u64>,

    /// Untimed requests before each row, likewise [default: a quarter of --duration, up to 1s]
    #[arg(long, help_heading = REQUESTS, value_name = "N", value_parser = parse_count::<u64>)]
    pub(crate) warmup_iter: Option<u64>,

    /// Whether requests walk through the whole buffer, or repeat and so may stay in a cache
    #[arg(long, help_heading = REQUESTS, value_name = "HOW", default_value = "rotating")]
    pub(crate) addresses: Addresses,

    /// Send a notification with every request, counted by the target
    #[arg(long, help_heading = REQUESTS)]
    pub(crate) notify: bool,

    /// Build each request again before every post
    #[arg(long, help_heading = REQUESTS)]
    pub(crate) recreate_xfer: bool,

    /// Make requests from descriptor lists prepared ahead; the native worker always does
    #[arg(long, help_heading = REQUESTS)]
    pub(crate) prepared_xfer: bool,

    /// Register the local memory again for every request; implies --recreate_xfer
    #[arg(long, help_heading = REQUESTS)]
    pub(crate) reregister_mem: bool,

    /// Verify the bytes of every row, outside the timing
    #[arg(long, help_heading = REQUESTS, action = ArgAction::Set, default_value = "true")]
    pub(crate) check_consistency: bool,

    /// Decides the data and the scattered layout
    #[arg(long, help_heading = REQUESTS, value_name = "N", default_value = "1")]
    #[arg(value_parser = parse_count::<u64>)]
    pub(crate) seed: u64,

    /// Bytes of buffer in each process [default: a few times the last-level cache]
    #[arg(long, help_heading = MEMORY, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) total_buffer_size: Option<usize>,

    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) application: Application,

    /// DRAM that a peer can map, or ordinary heap memory as an application registers it
    #[arg(long, help_heading = MEMORY, value_name = "KIND", default_value = "shared")]
    #[arg(value_parser = one_of(&[HostMemory::Shared, HostMemory::Private]))]
    pub(crate) host_memory: HostMemory,

    /// Take DRAM from the reserved 2 MiB pages
    #[arg(long, help_heading = MEMORY)]
    pub(crate) use_hugepages: bool,

    /// Allocate VRAM with CUDA's virtual memory management API
    #[arg(long, help_heading = MEMORY)]
    pub(crate) enable_vmm: bool,

    /// Copy engines, or a kernel, which takes compute units from the application
    #[arg(long, help_heading = GPUS, value_name = "HOW", default_value = "auto")]
    #[arg(value_parser = one_of(&[GpuCopy::Auto, GpuCopy::Engine, GpuCopy::Kernel]))]
    pub(crate) gpu_copy: GpuCopy,

    /// The engines that copy, by their numbers in `devices` [default: all that suit the path]
    #[arg(long, help_heading = GPUS, value_name = "LIST")]
    #[arg(action = clap::ArgAction::Set, value_delimiter = ',')]
    #[serde(default)]
    pub(crate) gpu_engines: Vec<u8>,

    /// Whether device data may pass through host memory
    #[arg(long, help_heading = GPUS, value_name = "WHEN", default_value = "auto")]
    #[arg(value_parser = one_of(&[Staging::Auto, Staging::Never, Staging::Always]))]
    pub(crate) staging: Staging,

    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) storage: Storage,

    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) sides: Sides,

    /// What each NIC carries, such as 200Gbit: the limit of a network row [default: what it tells]
    #[arg(long, help_heading = NETWORK, value_name = "SPEED", value_parser = parse_link_rate)]
    pub(crate) link_rate: Option<f64>,

    /// Longest silence from a peer, or stall of a transfer
    #[arg(long, help_heading = PROCESSES, value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = parse_time)]
    #[serde(with = "time_as_text")]
    pub(crate) timeout: Duration,
}

impl Workload {
    /// `None` if the target is memory.
    pub(crate) fn medium(&self) -> Option<Medium> {
        let native = || self.transport.native_backend().map(|kind| kind.name());
        Medium::of_backend(self.transport.plugin().or_else(native)?)
    }

    /// The requests of the rows, in order.
    pub(crate) fn shapes(&self) -> impl Iterator<Item = Shape> {
        let swept = self.sweep.shapes().filter(|_| self.paging.is_none());
        swept.chain(self.paging.iter().flat_map(Paging::shapes))
    }

    /// Of one request.
    pub(crate) fn bytes_of(&self, shape: Shape) -> usize {
        let prompt = self.paging.as_ref().zip(shape.prompt);
        prompt.map_or(shape.block.saturating_mul(shape.batch), |(paging, it)| paging.bytes(it))
    }

    /// How many allocations make up a buffer.
    pub(crate) fn regions(&self) -> usize {
        let tensors = self.paging.as_ref().map(|paging| paging.page_bytes.len().min(MAX_REGIONS));
        self.application.regions.or(tensors).unwrap_or(1)
    }

    /// The bytes of each tensor that hold one request of any row. Without a model, each region is
    /// a tensor.
    pub(crate) fn rooms(&self) -> Vec<usize> {
        if let Some(paging) = &self.paging {
            return paging.rooms().collect();
        }
        let largest = self.sweep.largest();
        largest.shares(self.regions()).map(|batch| batch.saturating_mul(largest.block)).collect()
    }

    /// The bytes that hold one request of any row.
    pub(crate) fn request_room(&self) -> usize {
        let swept = || self.bytes_of(self.sweep.largest());
        self.paging.as_ref().map_or_else(swept, |paging| paging.rooms().sum())
    }

    /// The request and the rate of each row, in order. The rate varies fastest.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (Shape, Option<Rate>)> {
        let rates = &self.load.rate;
        self.shapes().flat_map(move |shape| {
            (0..rates.len().max(1)).map(move |index| (shape, rates.get(index).copied()))
        })
    }

    /// Over all pairs.
    pub(crate) fn streams(&self) -> usize {
        self.num_threads * self.sides.pairs()
    }

    pub(crate) fn reads(&self) -> bool {
        self.storage.read_share.map_or(self.op_type == Op::Read, |share| share > 0.0)
    }

    pub(crate) fn writes(&self) -> bool {
        self.storage.read_share.map_or(self.op_type == Op::Write, |share| share < 1.0)
    }

    /// Whether the files are used as an offload tier, and not as a likeness of the buffer.
    pub(crate) fn is_tier(&self) -> bool {
        let storage = &self.storage;
        self.medium() == Some(Medium::Files)
            && (storage.storage_size.is_some()
                || storage.read_share.is_some()
                || storage.files() > self.streams())
    }

    pub(crate) fn storage_asked_for(&self) -> Option<usize> {
        self.storage.storage_size.or(self.total_buffer_size)
    }

    /// The bytes that give a request's room to each file, and to each direction of each stream.
    pub(crate) fn least_storage(&self) -> usize {
        let pieces = self.storage.files().max(self.streams());
        let each = self.storage.directions().div_ceil(pieces / self.streams());
        self.request_room().saturating_mul(pieces * each)
    }

    /// Whether either side's memory is of this kind.
    pub(crate) fn uses(&self, kind: SegType) -> bool {
        self.initiator_seg_type == kind || (self.target_seg_type == kind && self.medium().is_none())
    }

    pub(crate) fn alloc_options(&self) -> AllocOptions {
        let mut options = AllocOptions::default();
        options.host_memory = self.host_memory;
        options.huge_pages = self.use_hugepages;
        options.vmm = self.enable_vmm;
        options
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[value(rename_all = "UPPER")]
pub(crate) enum SegType {
    Dram,
    Vram,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Layout {
    Contiguous,
    Scattered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Addresses {
    Rotating,
    Fixed,
}
