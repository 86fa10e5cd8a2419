//! Decides which charts some results get, and which rows share one.

use std::path::Path;

use super::canvas::Chart;
use super::curves::{self, MAX_SERIES, Series, Swept};
use super::{ladder, run, timeline};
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
    let (path, subtitle) = (samples[0].row.labels.path.as_deref(), subtitle(samples));
    let varies = |swept: &Swept| {
        // Each search for the highest rate ends at another, which makes no curve.
        let value =
            |row: &Row| swept.of(row).filter(|_| *swept != Swept::Rate || !row.service.rate_is_max);
        grouped(samples.iter().filter_map(|it| value(it.row)), |value| value.to_bits()).len() > 1
    };
    let varying = Vec::from_iter(
        [Swept::Rate, Swept::Tokens, Swept::Block, Swept::Batch].into_iter().filter(varies),
    );

    // A survey's few sizes are unlike each other, as patterns are, and a line would mean nothing.
    let is_sweep = path.is_none() && samples[0].row.labels.pattern.is_none();
    let Some(&swept) = varying.first().filter(|_| is_sweep) else {
        let shapes = grouped(samples.iter().copied(), |sample| sample.row.shape());
        let rung = |sample: &Sample<'_>| match words(sample) {
            words if words.is_empty() => sample.row.route(),
            words => words.join(", "),
        };
        let rungs = shapes.iter().map(|rows| rows.iter().map(|it| (rung(it), it.row)).collect());
        return vec![ladder::chart(path, subtitle, &rungs.collect::<Vec<_>>())];
    };

    let has_loads = swept != Swept::Rate && grouped(samples.iter(), |it| it.row.rate()).len() > 1;
    let label = |sample: &Sample| {
        let (mut words, row) = (words(sample), sample.row);
        words.extend(row.rate().filter(|_| has_loads));
        match (swept, &varying[1..]) {
            (Swept::Tokens, _) => words.retain(|word| !word.ends_with(" tokens")),
            (_, [] | [Swept::Tokens, ..]) => {}
            (Swept::Rate, _) => words.push(row.shape()),
            _ => words.push(format!("batch {}", row.batch_size)),
        }
        if words.is_empty() { row.backend.clone() } else { words.join(", ") }
    };
    let drawn = samples.iter().copied().filter(|sample| swept.of(sample.row).is_some());
    let lines = grouped(drawn, |sample| (sample.source, label(sample)));
    let series: Vec<_> = (lines.iter())
        .map(|line| Series::new(label(&line[0]), line.iter().map(|it| it.row), swept))
        .collect();
    let budget = samples[0].run.latency_budget();
    let budget = budget.filter(|_| sources.iter().all(|it| it[0].run.latency_budget() == budget));
    let per_chart = series.len().div_ceil(series.len().div_ceil(MAX_SERIES));
    series
        .chunks(per_chart)
        .flat_map(|series| curves::charts(series, swept, budget, &subtitle))
        .collect()
}

/// One for each row that has intervals.
pub(super) fn timelines(results: &[Saved]) -> Vec<Chart> {
    let mut charts = Vec::new();
    for (run, name) in
        results.iter().zip(short_names(results)).filter_map(|(it, name)| Some((it.run()?, name)))
    {
        let distinctions = Distinctions::within(&[run.rows.iter().collect()]);
        let subtitle = |row: &Row| {
            let words = (results.len() > 1).then(|| name.clone()).into_iter();
            Vec::from_iter(words.chain([distinctions.label(row), row.route()])).join(" · ")
        };
        charts.extend(run.rows.iter().filter_map(|row| timeline::chart(row, subtitle(row))));
    }
    charts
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
