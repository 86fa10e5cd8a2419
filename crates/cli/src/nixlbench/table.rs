//! nixlbench's table. Parsers count its columns, so nothing may be added.

use std::slice::Chunks;

use super::Benchmark;
use super::options::Options;
use crate::measure::{Stages, Tally, interval};
use crate::settings::Shape;

/// Of the rules above and below the banner and the header.
pub(super) const WIDTH: usize = 160;
/// What nixlbench takes every pair's link to carry.
const LINK_GB_S: f64 = 50.0;

/// Titles and widths.
const COLUMNS: [(&str, usize); 12] = [
    ("Block Size (B)", 20),
    ("Batch Size", 15),
    ("B/W (GB/Sec)", 15),
    ("Aggregate B/W (GB/Sec)", 25),
    ("Network Util (%)", 20),
    ("Avg Lat. (us)", 15),
    ("Avg Prep (us)", 15),
    ("P99 Prep (us)", 15),
    ("Avg Post (us)", 15),
    ("P99 Post (us)", 15),
    ("Avg Tx (us)", 15),
    ("P99 Tx (us)", 15),
];
const AGGREGATE_COLUMNS: [usize; 2] = [3, 4];

pub(crate) fn header(Benchmark { options, .. }: &Benchmark) -> String {
    line(options, COLUMNS.map(|(title, _)| title.into())) + &"-".repeat(WIDTH) + "\n"
}

/// `tallies` are those of the timed phase, in the order of their ranks.
pub(crate) fn row(benchmark: &Benchmark, shape: Shape, tallies: &[Tally]) -> String {
    let options = &benchmark.options;
    let requests = |tallies: &[Tally]| tallies.iter().map(|it| it.requests).sum::<u64>() as f64;
    let request_gb = (shape.block * shape.batch) as f64 / 1e9;
    let speed = |tallies: &[Tally]| requests(tallies) * request_gb / interval(tallies);

    let shares = shares(options, tallies);
    let (pairs, aggregate) = (shares.len() as f64, shares.clone().map(speed).sum::<f64>());
    let own = shares.into_iter().next().unwrap_or_default();
    let blocks_a_thread = requests(own) * shape.batch as f64 / options.number("num_threads") as f64;
    let [prepare, post, transfer] = Stages::summarize(own.iter().flat_map(|it| &it.stages));
    let (fine, coarse) = (|it: f64| format!("{it:.6}"), |it: f64| format!("{it:.1}"));
    let cells = [
        shape.block.to_string(),
        shape.batch.to_string(),
        fine(speed(own)),
        fine(aggregate),
        fine(100.0 * aggregate / (pairs * LINK_GB_S)),
        coarse(interval(own) * 1e6 / blocks_a_thread),
        coarse(prepare.mean_us),
        coarse(prepare.p99_us),
        coarse(post.mean_us),
        coarse(post.p99_us),
        coarse(transfer.mean_us),
        coarse(transfer.p99_us),
    ];
    line(options, cells)
}

fn has_aggregate(options: &Options) -> bool {
    options.is_pairwise_sg() && options.processes() > 2
}

/// One for each initiator where the table has columns for their sum. Otherwise one for all.
fn shares<'a>(options: &Options, tallies: &'a [Tally]) -> Chunks<'a, Tally> {
    let threads = options.number("num_threads") as usize;
    tallies.chunks(if has_aggregate(options) { threads } else { usize::MAX })
}

fn line(options: &Options, cells: [String; 12]) -> String {
    let is_shown = |column: &usize| has_aggregate(options) || !AGGREGATE_COLUMNS.contains(column);
    // A cell that fills its column would run into the next.
    let cell = |column: usize| format!("{:1$} ", cells[column], COLUMNS[column].1 - 1);
    (0..COLUMNS.len()).filter(is_shown).map(cell).collect::<String>() + "\n"
}

/// Warnings for the runs that nixlbench miscounts, so that its figures and ours differ.
pub(super) fn corrections(options: &Options) -> impl Iterator<Item = String> + use<> {
    let [initiators, targets] =
        ["num_initiator_dev", "num_target_dev"].map(|it| options.number(it));
    let (pairs, on_storage) = (initiators.max(targets), options.medium.is_some());
    let several = options.is_pairwise_sg() && initiators > 1;
    let cases = [
        (
            !on_storage && !options.is("scheme", "pairwise") && pairs > 1,
            format!("counts the blocks of one pair in {pairs} under this scheme"),
        ),
        (
            several && !on_storage && options.uses("DRAM"),
            format!("moves {initiators} buffers of DRAM in each process and counts one"),
        ),
        (
            several && on_storage && options.uses("VRAM"),
            format!("uses one GPU here and counts {initiators}"),
        ),
        (options.backend().is_none(), "stops its clock before NVSHMEM has moved the bytes".into()),
    ];
    cases.into_iter().filter(|case| case.0).map(|(_, fault)| {
        format!("these figures differ from nixlbench's, which {fault}; ours count what arrives")
    })
}
