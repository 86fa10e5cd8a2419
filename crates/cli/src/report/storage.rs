//! What is particular to rows on files.

use super::figure;
use super::text::paragraph;
use crate::plan::{Area, Plan};
use crate::result::{Direction, FileIo, Row};
use crate::settings::{REQUESTS_FOR_P99, Workload, format_size_roughly};

pub(super) const HOLES: &str = "no device was read for some or all of it, so this is not the speed \
                                of one: the file may be sparse, or reserved and never written";

/// Empty unless the run is on a tier.
pub(super) fn tier(workload: &Workload) -> String {
    let plan = Plan::for_this_host(workload);
    let Some(area) = Area::of(workload, plan.span) else { return String::new() };
    let size = |bytes: usize| format_size_roughly(bytes as u64);
    let mut facts = vec![match area.files {
        1 => format!("one file of {}", size(area.file_bytes)),
        files => format!("{files} files of {}", size(area.file_bytes)),
    }];
    facts.push(format!("{} of memory", size(plan.span * plan.streams.len())));
    let percent = |share: f64| (share * 1e4).round() / 100.0;
    facts.extend(workload.storage.read_share.map(|share| format!("{}% reads", percent(share))));
    facts.extend(area.has_many_files().then(|| "each request opens and closes its file".into()));
    paragraph(&format!("Tier: {}", facts.join("; ")))
}

/// How far a row's bytes went.
pub(super) fn reach(row: &Row) -> Option<String> {
    let FileIo { direct, page_cache, holes, synced, user_data, .. } = row.storage?;
    let mut facts = vec![match (page_cache, direct) {
        _ if holes => HOLES,
        (true, true) => "served by the page cache, as the file system is in memory",
        (true, false) => "served by the page cache, so this is not the speed of the device",
        (false, true) => "direct I/O",
        (false, false) => "through the page cache to the device",
    }];
    facts
        .extend(synced.map(|it| if it { "each write is synced" } else { "writes are not synced" }));
    facts.extend(user_data.then_some("existing data is only read, so it is not verified"));
    Some(paragraph(&format!("Storage: {}", facts.join("; "))))
}

/// The reads of a mix and its writes, in words.
pub(super) fn directions(row: &Row) -> impl Iterator<Item = String> {
    let words = |name, Direction { requests, bandwidth_gb_s, latency_us, .. }| {
        let (speed, latency) = (figure(bandwidth_gb_s), latency_us?);
        let tail = match requests < REQUESTS_FOR_P99 {
            true => format!("only {requests} requests"),
            false => format!("p99 {} us", figure(latency.p99)),
        };
        Some(format!("{name}: {speed} GB/s, p50 {} us, {tail}", figure(latency.p50)))
    };
    let both = [("Reads", row.service.read), ("Writes", row.service.write)];
    both.into_iter().filter_map(move |(name, direction)| words(name, direction?))
}
