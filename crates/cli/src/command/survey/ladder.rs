//! What people read: on each path the backends from fastest to slowest, under the limit.

use std::collections::BTreeMap;

use super::SurveyResult;
use super::flags::Request;
use crate::report::{figure, grid, indented, share_of_limit};
use crate::result::{Finding, Row, backend_of, path_of};
use crate::settings::{Layout, format_size};

const HEADINGS: [&str; 7] =
    ["Backend", "Route", "Small us", "Large GB/s ", "Of limit", "Scattered GB/s ", "Of limit"];

/// For the large request and the scattered one.
type Limits = [Option<f64>; 2];

/// The rows of one backend on one path, in the order of [`Request::ALL`]. There is at least one.
#[derive(Clone, Copy)]
pub(super) struct Rung<'a>(pub(super) &'a [Row]);

impl<'a> Rung<'a> {
    pub(super) fn all(rows: &'a [Row]) -> impl Iterator<Item = Self> {
        rows.chunk_by(|a, b| (path_of(a), backend_of(a)) == (path_of(b), backend_of(b))).map(Self)
    }

    pub(super) fn row(self, request: Request) -> Option<&'a Row> {
        self.0.get(request as usize)
    }

    pub(super) fn path(self) -> &'a str {
        path_of(&self.0[0])
    }

    pub(super) fn name(self) -> &'a str {
        backend_of(&self.0[0])
    }

    /// Whether `run` takes this backend unless it is told otherwise.
    pub(super) fn is_automatic(self) -> bool {
        self.0[0].labels.automatic == Some(true)
    }

    /// Whether the other row is `factor` times as fast, with both spreads counted against it.
    pub(super) fn is_outrun_by(
        self,
        request: Request,
        other: (Rung, Request),
        factor: f64,
    ) -> bool {
        let bound = |(rung, request): (Rung, Request), sign: f64| {
            let row = rung.row(request)?;
            // Too few requests to show a spread are no sign of a quiet machine.
            let spread = row.spread.or_else(|| worst_spread(rung.0))?;
            Some(row.bandwidth_gb_s? * (1.0 + sign * spread))
        };
        let bounds = bound(other, -1.0).zip(bound((self, request), 1.0));
        bounds.is_some_and(|(fast, slow)| fast > factor * slow)
    }

    /// Whether its bytes cannot all have crossed the link.
    pub(super) fn is_above_link(self) -> bool {
        self.0.iter().any(Row::is_above_link)
    }

    pub(super) fn speed(self) -> f64 {
        self.row(Request::Large).and_then(|row| row.bandwidth_gb_s).unwrap_or(0.0)
    }

    fn cells(self, limits: Limits) -> Vec<String> {
        let route = &self.row(Request::Large).unwrap_or(&self.0[0]).route;
        let small = &self.0[0];
        let mut cells = vec![
            format!("{}{}", self.name(), if self.is_automatic() { " (auto)" } else { "" }),
            format!("{}{}", route.name, if route.staged { ", staged" } else { "" }),
            if small.failure.is_some() { "FAILED".into() } else { figure(small.latency_us.p50) },
        ];
        for (row, limit) in self.0[1..].iter().zip(limits) {
            cells.extend([speed(row), share_of_limit(row.bandwidth_gb_s, limit)]);
        }
        cells
    }
}

pub(super) fn worst_spread(rows: &[Row]) -> Option<f64> {
    rows.iter().filter_map(|row| row.spread).reduce(f64::max)
}

fn mark(row: &Row) -> char {
    match (row.is_above_link(), row.unstable) {
        (true, _) => '!',
        (false, true) => '~',
        (false, false) => ' ',
    }
}

fn speed(row: &Row) -> String {
    match row.bandwidth_gb_s {
        Some(speed) => format!("{}{}", figure(speed), mark(row)),
        None => "FAILED ".into(),
    }
}

pub(super) fn of_path(result: &SurveyResult, path: &str) -> String {
    let mut rungs: Vec<_> = Rung::all(&result.run.rows).filter(|it| it.path() == path).collect();
    rungs.sort_by(|a, b| b.speed().total_cmp(&a.speed()));
    let mut text = format!("\n{path}\n");
    if !rungs.is_empty() {
        let mut lines = vec![HEADINGS.map(String::from).to_vec()];
        let limits = limits(&rungs);
        lines.extend(limit_cells(limits));
        lines.extend(rungs.iter().map(|rung| rung.cells(limits)));
        text += &grid(&lines, 2, 2);
    }
    for failure in result.failures.iter().filter(|failure| failure.path == path) {
        text += &indented(&format!("  {} failed: ", failure.backend), &failure.error);
    }
    text
}

/// Gives all backends on a path the same limit for a request: the fastest plain copy that any of
/// them measured, or else the highest rate of a link.
pub(super) fn share_limits(rows: &mut [Row]) {
    let request = |row: &Row| (path_of(row).to_owned(), row.block_size, row.batch_size);
    let own = |row: &Row| Some((!row.limit_is_link, row.limit_gb_s?));
    let mut best = BTreeMap::new();
    for row in rows.iter() {
        let limit = best.entry(request(row)).or_insert(None);
        if own(row) > *limit {
            *limit = own(row);
        }
    }
    for row in rows {
        if let Some((is_copy, rate)) = best[&request(row)] {
            (row.limit_is_link, row.limit_gb_s) = (!is_copy, Some(rate));
        }
    }
}

fn limits(rungs: &[Rung]) -> Limits {
    [Request::Large, Request::Scattered]
        .map(|request| rungs.iter().find_map(|rung| rung.row(request)?.limit_gb_s))
}

fn limit_cells([large, scattered]: Limits) -> Option<Vec<String>> {
    let cell = |limit| figure(limit) + " ";
    let none = String::new;
    large.map(|_| vec!["limit".into(), none(), none(), cell(large), none(), cell(scattered)])
}

pub(super) fn ending(result: &SurveyResult) -> String {
    let mut text = String::from("\n");
    text.extend(legend(&result.run.rows).iter().map(|line| indented("", line)));
    if !result.unavailable.is_empty() {
        let names = result.unavailable.join(", ");
        text += &indented("", &format!("Not available, so not measured: {names}."));
    }
    text += if result.findings.is_empty() { "\nNo findings.\n" } else { "\nFindings\n" };
    for (number, Finding { summary, evidence, remedy }) in (1..).zip(&result.findings) {
        text += &indented(&format!("{number:>2}. "), summary);
        text += &indented("    Evidence: ", evidence);
        text += &indented("    Remedy:   ", remedy);
    }
    text
}

fn legend(rows: &[Row]) -> Vec<String> {
    let size = |bytes: usize| format_size(bytes as u64);
    let scattered = rows.iter().find(|row| row.labels.layout == Some(Layout::Scattered));
    let shapes = scattered.map(|row| {
        format!(
            "Small is the median time for {}. Large is one block of {}, and scattered is as much \
             in blocks of {}.",
            size(rows[0].block_size),
            size(row.block_size * row.batch_size),
            size(row.block_size)
        )
    });
    let bulk = || Rung::all(rows).flat_map(|rung| &rung.0[1..]);
    let drift =
        bulk().any(|row| row.unstable).then(|| "~ The speed drifted within the row.".into());
    let bypass = bulk()
        .any(Row::is_above_link)
        .then(|| "! Not the speed of the link: see the findings.".into());
    let mut cached: Vec<_> = bulk().filter(|row| row.fits_in_cache).map(path_of).collect();
    cached.sort_unstable();
    cached.dedup();
    let cached = (!cached.is_empty()).then(|| {
        format!("Some working sets fit in a cache, which may flatter them: {}.", cached.join(", "))
    });
    [shapes, drift, bypass, cached].into_iter().flatten().collect()
}
