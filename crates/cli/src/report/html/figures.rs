//! Decides which charts some results get, and which rows share one.

use std::path::Path;

use super::canvas::{Chart, MARKERS};
use super::curves::{self, Series, Swept};
use super::{ladder, run};
use crate::report::Saved;
use crate::report::grouping::grouped;
use crate::report::saved::{Distinctions, SavedRun};
use crate::result::Row;

#[derive(Clone, Copy)]
struct Sample<'a> {
    /// The position of its result.
    source: usize,
    run: &'a SavedRun,
    row: &'a Row,
}

/// Rows of one path share their charts, whichever files they come from.
pub(super) fn of(results: &[Saved]) -> Vec<Chart> {
    let runs = results.iter().enumerate().filter_map(|(source, it)| Some((source, it.run()?)));
    let samples =
        runs.flat_map(|(source, run)| run.rows.iter().map(move |row| Sample { source, run, row }));
    let (paths, names) = (grouped(samples, |sample| &sample.row.labels.path), short_names(results));
    paths.iter().flat_map(|samples| of_path(samples, &names)).collect()
}

fn of_path(samples: &[Sample], names: &[String]) -> Vec<Chart> {
    let sources = grouped(samples.iter().copied(), |sample| sample.source);
    let rows = sources.iter().map(|rows| rows.iter().map(|sample| sample.row).collect());
    let distinctions = Distinctions::within(&rows.collect::<Vec<_>>());
    let words = |sample: &Sample| {
        let source = (sources.len() > 1).then(|| names[sample.source].clone());
        source.into_iter().chain(distinctions.of(sample.row)).collect::<Vec<_>>()
    };
    let varies = |size: fn(&Row) -> usize| {
        samples.iter().any(|sample| size(sample.row) != size(samples[0].row))
    };
    let (blocks, batches) = (varies(|it| it.block_size), varies(|it| it.batch_size));
    let (path, subtitle) = (samples[0].row.labels.path.as_deref(), subtitle(samples));

    // A survey's few sizes are unlike each other, and a line between them would mean nothing.
    if path.is_some() || !(blocks || batches) {
        let shapes = grouped(samples.iter().copied(), |sample| sample.row.shape());
        let rung = |sample: &Sample<'_>| match words(sample) {
            words if words.is_empty() => sample.row.route(),
            words => words.join(", "),
        };
        let rungs = shapes.iter().map(|rows| rows.iter().map(|it| (rung(it), it.row)).collect());
        return vec![ladder::chart(path, subtitle, &rungs.collect::<Vec<_>>())];
    }

    let swept = if blocks { Swept::Block } else { Swept::Batch };
    let label = |sample: &Sample| {
        let mut words = words(sample);
        words.extend((blocks && batches).then(|| format!("batch {}", sample.row.batch_size)));
        if words.is_empty() { sample.row.backend.clone() } else { words.join(", ") }
    };
    let lines = grouped(samples.iter().copied(), |sample| (sample.source, label(sample)));
    let series: Vec<_> = (lines.iter())
        .map(|line| Series::new(label(&line[0]), line.iter().map(|it| it.row), swept))
        .collect();
    let per_chart = series.len().div_ceil(series.len().div_ceil(MARKERS.len()));
    series.chunks(per_chart).flat_map(|series| curves::charts(series, swept, &subtitle)).collect()
}

/// What all the rows have in common.
fn subtitle(samples: &[Sample]) -> String {
    let facts: [fn(&Sample) -> String; 3] = [
        |sample| run::subject(sample.run),
        |sample| sample.row.route(),
        |sample| match sample.row.labels.path {
            // A survey's devices need not lie on this path.
            Some(_) => String::new(),
            None => run::hardware(&sample.run.environment),
        },
    ];
    let shared = facts.into_iter().filter_map(|fact| {
        let first = fact(&samples[0]);
        (!first.is_empty() && samples.iter().all(|sample| fact(sample) == first)).then_some(first)
    });
    shared.collect::<Vec<_>>().join(" · ")
}

/// The files' names without directory and extension, unless two would be the same.
pub(super) fn short_names(results: &[Saved]) -> Vec<String> {
    let stem = |result: &Saved| {
        Path::new(&result.name).file_stem().unwrap_or_default().to_string_lossy().into_owned()
    };
    let are_distinct = grouped(results.iter(), |result| stem(result)).len() == results.len();
    results.iter().map(|it| if are_distinct { stem(it) } else { it.name.clone() }).collect()
}
