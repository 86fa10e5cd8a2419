//! The table that people read, rendered a row at a time.

use super::text::paragraph;
use super::{figure, p99_or_count, pairs, service, share_of_limit, storage, traffic};
use crate::result::{Environment, Link, Route, Row};
use crate::settings::{
    Addresses, Scheme, Sides, Workload, format_size, format_size_roughly, name_of,
};

struct Column {
    heading: &'static str,
    width: usize,
    cell: fn(&Row) -> String,
}

/// Shown beside a cell when it applies to the row, and then explained below the table.
struct Mark {
    symbol: &'static str,
    applies: fn(&Row) -> bool,
    meaning: &'static str,
}

const CACHED: Mark = Mark {
    symbol: "*",
    applies: |row| row.fits_in_cache,
    meaning: "The working set fits in a cache, so this may not be the speed of the memory.",
};

const UNSTABLE: Mark = Mark {
    symbol: "~",
    applies: |row| row.unstable,
    meaning: "The speed drifted within the row. Try a longer --duration or a quieter machine.",
};

const FEW: Mark = Mark {
    symbol: "n=",
    applies: Row::has_few_samples,
    meaning: "Only this many requests were timed, too few for a p99. Try a longer --duration.",
};

impl Mark {
    fn on(&self, row: &Row, cell: String) -> String {
        format!("{cell}{}", if (self.applies)(row) { self.symbol } else { " " })
    }
}

const COLUMNS: [Column; 8] = [
    Column { heading: "Block", width: 9, cell: |row| format_size(row.block_size as u64) },
    Column { heading: "Batch", width: 7, cell: |row| row.batch_size.to_string() },
    Column { heading: "GB/s ", width: 9, cell: |row| UNSTABLE.on(row, figure(row.bandwidth_gb_s)) },
    Column { heading: "Limit", width: 7, cell: |row| figure(row.limit_gb_s) },
    Column {
        heading: "Of limit",
        width: 8,
        cell: |row| share_of_limit(row.bandwidth_gb_s, row.limit_gb_s),
    },
    Column { heading: "p50 us", width: 8, cell: |row| figure(row.latency_us.p50) },
    Column { heading: "p99 us", width: 8, cell: p99_or_count },
    Column {
        heading: "Working set ",
        width: 12,
        cell: |row| CACHED.on(row, format_size_roughly(row.working_set)),
    },
];
const RATE: Column = Column {
    heading: "Rate/s",
    width: 10,
    cell: |row| row.service.rate_per_s.map(|rate| rate.to_string()).unwrap_or_default(),
};
const MERGED: Column = Column { heading: "Descriptors", width: 13, cell: merging };
const VERIFIED: Column = Column { heading: "Verified", width: 8, cell: verdict };

/// What is measured, and where.
pub(super) fn heading(workload: &Workload, environment: &Environment) -> String {
    let (from, to) = workload.op_type.source_and_destination(
        format!("initiator {}", name_of(workload.initiator_seg_type)),
        match workload.medium() {
            Some(medium) => medium.name().into(),
            None => format!("target {}", name_of(workload.target_seg_type)),
        },
    );
    let mut what = vec![
        format!("{} from {from} to {to}", name_of(workload.op_type)),
        name_of(workload.layout),
        format!("threads {}", workload.num_threads),
        match workload.load.rate.is_empty() {
            true => format!("depth {}", workload.pipeline_depth),
            false => format!("{} arrivals", name_of(workload.load.arrivals)),
        },
    ];
    what.extend((workload.regions() > 1).then(|| format!("{} regions", workload.regions())));
    let Sides { scheme, mode, num_initiator_dev: from, num_target_dev: to, .. } = workload.sides;
    let is_replay = !workload.sides.cells.is_empty();
    if is_replay {
        what.splice(1.., [format!("traffic among {} ranks", workload.sides.ranks())]);
    } else if scheme == Scheme::AllToAll {
        what.push(format!("alltoall among {} ranks", workload.sides.ranks()));
    } else if workload.sides.couples() > 1 {
        what.push(format!("{} {from} to {to} ({})", name_of(scheme), name_of(mode)));
    }
    let options = [
        (workload.sides.bidirectional, "both ways at once"),
        (workload.addresses == Addresses::Fixed && !is_replay, "fixed addresses"),
        (workload.notify, "notifications"),
        (workload.recreate_xfer, "requests rebuilt"),
        (workload.reregister_mem, "memory re-registered"),
    ];
    what.extend(options.iter().filter(|(on, _)| *on).map(|(_, name)| name.to_string()));
    paragraph(&what.join(", ")) + &storage::tier(workload) + &hosts(environment)
}

pub(crate) fn hosts(environment: &Environment) -> String {
    let mut hardware = Vec::from_iter(environment.cpu_model.clone());
    hardware.extend(environment.devices.iter().map(|gpu| format!("{} {}", gpu.id, gpu.name)));
    let hardware = if hardware.is_empty() { "unknown CPU".into() } else { hardware.join(", ") };
    let mut hosts = format!("Host: {} ({hardware})", environment.host_name);
    if !environment.other_hosts.is_empty() {
        hosts += &format!(", with {}", environment.other_hosts.join(", "));
    }
    paragraph(&hosts)
}

/// The lines for the last of `rows`. The earlier ones decide what needs saying again.
pub(super) fn latest(workload: &Workload, rows: &[Row]) -> String {
    let Some((row, earlier)) = rows.split_last() else { return String::new() };
    let rate = (!workload.load.rate.is_empty()).then_some(&RATE);
    // A line has no room for both.
    let merged = (workload.sweep.largest().batch > 1 && rate.is_none()).then_some(&MERGED);
    let (shape, figures) = COLUMNS.split_at(2);
    let line = |cell: &dyn Fn(&Column) -> String| {
        let columns = shape.iter().chain(rate).chain(figures).chain(merged).chain([&VERIFIED]);
        let cells = columns.map(|column| format!("{:>1$}", cell(column), column.width));
        cells.collect::<Vec<_>>().join(" ") + "\n"
    };

    let mut text = String::from(if row.service.intervals.is_empty() { "" } else { "\n" });
    if earlier.last().is_none_or(|previous| previous.route != row.route) {
        text += &route(&row.route);
    }
    if earlier.last().is_none_or(|previous| storage::reach(previous) != storage::reach(row)) {
        text.extend(storage::reach(row));
    }
    let is_pattern = row.labels.pattern.is_some();
    if earlier.is_empty() || workload.load.interval.is_some() {
        text += if text == "\n" { "" } else { "\n" };
        text += &if is_pattern { traffic::headings() } else { line(&|it| it.heading.into()) };
    }
    if is_pattern {
        text += &traffic::line(row, verdict(row));
    } else {
        text += &(line(&|column| (column.cell)(row)) + &pairs::lines(row));
        let are_shown = (2..=pairs::MAX_SHOWN).contains(&row.links.len());
        text.extend(row.links.iter().filter(|_| are_shown).map(link));
    }
    if let Some(failure) = &row.failure {
        text += &paragraph(&format!("Verification failed: {failure}"));
    }
    text.extend(storage::directions(row).map(|words| format!("{:10}{words}\n", "")));
    text.extend(row.labels.kv_cache.map(|rate| rate.line()));
    text + &service::remark_lines(row)
}

/// Explains the marks that `rows` used.
pub(super) fn legend(rows: &[Row]) -> String {
    let used = [CACHED, UNSTABLE, FEW]
        .into_iter()
        .filter(|mark| rows.iter().any(|row| row.labels.pattern.is_none() && (mark.applies)(row)));
    let lines: String = used.map(|mark| format!("{} {}\n", mark.symbol, mark.meaning)).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

fn route(Route { name, staged, reason }: &Route) -> String {
    let staged = if *staged { ", staged through host memory" } else { "" };
    paragraph(&format!("Route: {name}{staged} ({reason})"))
}

fn link(Link { initiator, target, bytes, .. }: &Link) -> String {
    let share = format!("{} between {initiator} and {target}", format_size_roughly(*bytes));
    format!("{:10}{}", "", paragraph(&share))
}

fn merging(row: &Row) -> String {
    let (requested, merged) = (row.descriptors.requested, row.descriptors.merged);
    if requested == merged { requested.to_string() } else { format!("{requested} -> {merged}") }
}

fn verdict(row: &Row) -> String {
    match row.verified {
        Some(true) => "yes".into(),
        Some(false) => "FAILED".into(),
        None if row.service.cut_short => "no".into(),
        None => "off".into(),
    }
}
