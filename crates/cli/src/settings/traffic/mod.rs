//! `--traffic`: who sends how much to whom, as a file says.

mod matrix;
mod sequence;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, value_parser};

use self::matrix::Matrix;
use self::sequence::Sequence;
use super::sides::Cell;
use super::text_file::read_text;
use super::{Addresses, MAX_BATCH, PROCESSES, Shape, Sweep, Workload, format_size, sweep};

pub(super) const FLAG: &str = "traffic";

const MAX_FILE_BYTES: u64 = 64 << 20;
/// Of all the matrices of a sequence.
const MAX_TEXT_BYTES: u64 = 256 << 20;
/// Likewise. Each becomes a pair in the result.
const MAX_CELLS: usize = 1 << 20;

const NO_MEM_TYPE: &str = "--traffic names no mem_type, so it is replayed on host memory; for GPUs, \
    as in kvbench, add --initiator_seg_type VRAM --target_seg_type VRAM";
const NO_STORAGE: &str = "the [read] and [write] sections in --traffic have no effect";

/// The flags of `run` whose meaning the file takes over.
const DECIDED: [&str; 17] = [
    "model",
    "layout",
    "addresses",
    "regions",
    "total_buffer_size",
    "num_threads",
    "pipeline_depth",
    "scheme",
    "mode",
    "num_initiator_dev",
    "num_target_dev",
    "bidirectional",
    "rate",
    "interval",
    "notify",
    "beside_compute",
    "read_share",
];

pub(super) fn flag() -> Arg {
    let flag = Arg::new(FLAG).long(FLAG).value_name("FILE").value_parser(value_parser!(PathBuf));
    flag.help_heading(PROCESSES)
        .help("Replay a rank-by-rank matrix of bytes, or kvbench's YAML that names several")
}

#[derive(Clone)]
pub(crate) struct Traffic {
    /// The one that the user named comes first.
    pub(super) files: Vec<PathBuf>,
    /// There is at least one.
    pub(crate) patterns: Vec<Pattern>,
    /// Where the replay departs from kvbench's.
    pub(crate) warnings: BTreeSet<String>,
}

#[derive(Clone)]
pub(crate) struct Pattern {
    /// Its place in the sequence, and the name of its file.
    pub(crate) name: String,
    pub(crate) cells: Vec<Cell>,
    /// The blocks that each cell is cut into.
    pub(crate) shards: usize,
    /// How long its senders compute before it, and after it.
    pub(crate) sleeps: [Duration; 2],
}

impl Traffic {
    /// Reads the file, and makes `workload` the one that holds all its patterns. A flag that
    /// `is_given` wins over a key of the YAML.
    pub(super) fn apply(
        path: &Path,
        workload: &mut Workload,
        is_given: &dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        if let Some(flag) = sweep::FLAGS.iter().chain(&DECIDED).find(|flag| is_given(flag)) {
            bail!("--{flag} conflicts with --traffic, which decides on the requests; drop one");
        }
        let mut read = || {
            let (mut traffic, ranks, sequence) = Self::read(path)?;
            traffic.shape(workload, ranks);
            let named = sequence.seg_type()?;
            let is_chosen = is_given("initiator_seg_type") || is_given("target_seg_type");
            if named.is_none() && !is_chosen && !sequence.entries.is_empty() {
                traffic.warnings.insert(NO_MEM_TYPE.into());
            }
            let kind = |flag, own| named.filter(|_| !is_given(flag)).unwrap_or(own);
            workload.initiator_seg_type = kind("initiator_seg_type", workload.initiator_seg_type);
            workload.target_seg_type = kind("target_seg_type", workload.target_seg_type);
            let op = sequence.op()?.filter(|_| !is_given("op_type"));
            workload.op_type = op.unwrap_or(workload.op_type);
            ensure!(sequence.iters != Some(0), "iters is 0; it must be at least 1");
            workload.num_iter =
                workload.num_iter.or(sequence.iters.filter(|_| !is_given("duration")));
            workload.warmup_iter = workload.warmup_iter.or(sequence.warmup_iters);
            Ok(traffic)
        };
        read().with_context(|| format!("cannot use --traffic {path:?}"))
    }

    fn read(path: &Path) -> Result<(Self, usize, Sequence)> {
        let text = read_text(path, MAX_FILE_BYTES)?;
        let mut traffic =
            Self { files: vec![path.into()], patterns: Vec::new(), warnings: BTreeSet::new() };
        let is_yaml = |line: &str| line.split('#').next().is_some_and(|it| it.contains(':'));
        if !text.lines().any(is_yaml) {
            let matrix = matrix::parse(&text)?;
            let ranks = matrix.ranks;
            traffic.add(path, matrix, 1, [Duration::ZERO; 2]);
            return Ok((traffic, ranks, Sequence::default()));
        }
        let sequence = Sequence::parse(&text)?;
        let (mut ranks, mut bytes, mut cells) = (None, 0, 0);
        for (number, entry) in (1..).zip(&sequence.entries) {
            // kvbench looks in the working directory.
            let file = match &entry.matrix_file {
                file if file.exists() => file.clone(),
                file => path.with_file_name("").join(file),
            };
            let mut add = || {
                let text = read_text(&file, MAX_FILE_BYTES)?;
                let matrix = matrix::parse(&text)?;
                let (own, first) = (matrix.ranks, *ranks.get_or_insert(matrix.ranks));
                ensure!(own == first, "it has {own} ranks, but the first has {first}");
                let shards = entry.shards.unwrap_or(1);
                ensure!((1..=MAX_BATCH).contains(&shards), "shards must be from 1 to {MAX_BATCH}");
                (bytes, cells) = (bytes + text.len() as u64, cells + matrix.cells.len());
                ensure!(
                    bytes <= MAX_TEXT_BYTES && cells <= MAX_CELLS,
                    "the patterns so far have more than {} of text, or {MAX_CELLS} cells that are \
                     not 0",
                    format_size(MAX_TEXT_BYTES)
                );
                traffic.add(&file, matrix, shards, entry.sleeps()?);
                Ok(())
            };
            add().with_context(|| format!("in pattern {number}, {file:?}"))?;
            traffic.files.push(file);
        }
        let ignored = |key| format!("the key {key:?} in --traffic has no effect");
        traffic.warnings.extend(sequence.ignored().map(ignored));
        Ok((traffic, ranks.unwrap_or_default(), sequence))
    }

    fn add(&mut self, file: &Path, matrix: Matrix, shards: usize, sleeps: [Duration; 2]) {
        let (number, file) = (self.patterns.len() + 1, file.file_name().unwrap_or_default());
        let name = format!("{number} {}", file.display());
        self.warnings.extend(matrix.has_storage.then(|| NO_STORAGE.into()));
        self.patterns.push(Pattern { name, cells: matrix.cells, shards, sleeps });
    }

    /// Each pair gets room for its largest cell.
    fn shape(&self, workload: &mut Workload, ranks: usize) {
        let mut largest = BTreeMap::new();
        for cell in self.patterns.iter().flat_map(|pattern| &pattern.cells) {
            let bytes = largest.entry((cell.from, cell.to)).or_insert(0);
            *bytes = cell.bytes.max(*bytes);
        }
        let cells = largest.into_iter().map(|((from, to), bytes)| Cell { from, to, bytes });
        workload.join(ranks, cells.collect());
    }
}

impl Workload {
    /// Has `ranks` ranks post to each other as the cells say. The first half are the initiators'
    /// side.
    pub(crate) fn join(&mut self, ranks: usize, cells: Vec<Cell>) {
        let largest = cells.iter().map(|cell| cell.bytes).max().unwrap_or(1);
        (self.sweep, self.addresses) = (Sweep::of(Shape::new(largest, 1)), Addresses::Fixed);
        (self.sides.num_initiator_dev, self.sides.num_target_dev) = (ranks.div_ceil(2), ranks / 2);
        self.sides.cells = cells;
    }
}
