//! Bandwidth and latency against size, or against load.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::Text;
use super::axis::{Axis, round_number};
use super::canvas::{Chart, MARKERS};
use super::plot::{BOTTOM, Plot};
use crate::report::figure;
use crate::result::Row;
use crate::settings::format_size_roughly;

/// Each colour serves twice, with another marker and another stroke.
pub(super) const MAX_SERIES: usize = 2 * MARKERS.len();
/// With more series than this, their dashed companions would be a thicket.
const MAX_DASHED: usize = 2;
/// A line whose peak is this many times below another's would lie flat on a linear axis.
const DWARFED: f64 = 6.0;

/// What goes along the horizontal axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Swept {
    Block,
    Batch,
    Tokens,
    Rate,
}

impl Swept {
    pub(super) fn of(self, row: &Row) -> Option<f64> {
        match self {
            Self::Block => Some(row.block_size as f64),
            Self::Batch => Some(row.batch_size as f64),
            Self::Tokens => Some(row.labels.kv_cache?.tokens? as f64),
            Self::Rate => row.service.rate_per_s,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Block => "Block size",
            Self::Batch => "Blocks in a batch",
            Self::Tokens => "Tokens in a prompt",
            Self::Rate => "Requests a second for each pair",
        }
    }

    fn tick(self, value: f64) -> String {
        if self == Self::Block { format_size_roughly(value as u64) } else { round_number(value) }
    }

    /// The one that matters most comes first.
    fn quantities(self) -> [&'static Quantity; 2] {
        match self {
            Self::Block | Self::Batch => [&BANDWIDTH, &MEDIAN],
            Self::Tokens => [&REQUEST_TIME, &BANDWIDTH],
            Self::Rate => [&TAIL, &BANDWIDTH],
        }
    }
}

pub(super) struct Series<'a> {
    label: String,
    /// From left to right.
    points: Vec<(f64, &'a Row)>,
}

impl<'a> Series<'a> {
    pub(super) fn new(label: String, rows: impl Iterator<Item = &'a Row>, swept: Swept) -> Self {
        let mut points: Vec<_> = rows.filter_map(|row| Some((swept.of(row)?, row))).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self { label, points }
    }

    fn readings(&self, reading: Reading) -> impl Iterator<Item = f64> {
        self.points.iter().filter_map(move |(_, row)| reading(row))
    }
}

type Reading = fn(&Row) -> Option<f64>;

/// A solid line with markers, and a dashed one that goes with it.
struct Quantity {
    title: &'static str,
    unit: &'static str,
    /// How many microseconds the unit is, if it is a time.
    microseconds: Option<f64>,
    solid: Reading,
    dashed: Reading,
    dashed_name: &'static str,
    /// Whether the solid line is a p99, which takes many requests.
    is_tail: bool,
}

impl Quantity {
    /// Why a row's marker is hollow, if it is.
    fn doubt(&self, row: &Row) -> Option<&'static str> {
        let doubts = [
            (row.service.overloaded, "overloaded"),
            (row.unstable, "unstable"),
            (self.is_tail && row.has_few_samples(), "too few requests"),
        ];
        doubts.into_iter().find_map(|(applies, words)| applies.then_some(words))
    }
}

const BANDWIDTH: Quantity = Quantity {
    title: "Bandwidth",
    unit: "GB/s",
    microseconds: None,
    solid: Row::bandwidth,
    dashed: |row| row.limit_gb_s,
    dashed_name: "limit",
    is_tail: false,
};

const MEDIAN: Quantity = Quantity {
    title: "Median latency",
    unit: "µs",
    microseconds: Some(1.0),
    solid: p50,
    dashed: |row| p99(row).filter(|_| !row.has_few_samples()),
    dashed_name: "99th percentile",
    is_tail: false,
};

const REQUEST_TIME: Quantity = Quantity {
    title: "Median time for each request",
    unit: "ms",
    microseconds: Some(1e3),
    solid: |row| Some(p50(row)? / 1e3),
    dashed: |row| Some((MEDIAN.dashed)(row)? / 1e3),
    ..MEDIAN
};

const TAIL: Quantity = Quantity {
    title: "p99 latency against load",
    solid: |row| Some(p99(row)? / 1e3),
    dashed: REQUEST_TIME.solid,
    dashed_name: "median",
    is_tail: true,
    ..REQUEST_TIME
};

fn p50(row: &Row) -> Option<f64> {
    (!row.failed()).then_some(row.latency_us.p50)
}

fn p99(row: &Row) -> Option<f64> {
    (!row.failed()).then_some(row.latency_us.p99)
}

/// Takes up to [`MAX_SERIES`]. The budget for latency is in microseconds.
pub(super) fn charts(
    series: &[Series],
    swept: Swept,
    budget: Option<f64>,
    subtitle: &str,
) -> [Chart; 2] {
    let points = || series.iter().flat_map(|series| &series.points);
    let across = || match points().map(|(value, _)| *value) {
        values if swept == Swept::Rate => Axis::fitting(values),
        values => Axis::doublings(values),
    };
    swept.quantities().map(|quantity| {
        let dashed: Reading = if series.len() <= MAX_DASHED { quantity.dashed } else { |_| None };
        let budget = budget.zip(quantity.microseconds).map(|(budget, unit)| budget / unit);
        let plot = Plot { across: across(), up: upright(quantity, dashed, series, budget) };
        let mut legend = Vec::from_iter((0..).zip(series).map(|(index, it)| (sample(index), it.label.clone())));
        let doubts = BTreeSet::from_iter(points().filter_map(|(_, row)| quantity.doubt(row)));
        let doubts = Vec::from_iter(doubts).join(" or ");
        let keys = [
            (points().any(|(_, row)| dashed(row).is_some()), html! { path.dashed d="M0 0h24" {} }, quantity.dashed_name),
            (budget.is_some(), html! { path.budget d="M0 0h24" {} }, "budget"),
            (!doubts.is_empty(), html! { path.marker.hollow d={ "M12 0" (MARKERS[0]) } {} }, &doubts),
        ];
        legend.extend(keys.into_iter().filter(|key| key.0).map(|(_, sample, name)| (sample, name.into())));
        let body = html! {
            (plot.grid(swept.name(), |value| swept.tick(value)))
            @if let Some(budget) = budget { path.budget d=(plot.level(budget)) {} }
            @for (index, series) in series.iter().enumerate() { (curve(&plot, quantity, dashed, index, series)) }
        };
        let title = format!("{}, {}", quantity.title, quantity.unit);
        Chart { title, subtitle: subtitle.into(), body, bottom: BOTTOM, legend }
    })
}

fn upright(quantity: &Quantity, dashed: Reading, series: &[Series], budget: Option<f64>) -> Axis {
    let lines = || {
        series.iter().flat_map(|it| [quantity.solid, dashed].map(|reading| it.readings(reading)))
    };
    let peaks = || lines().filter_map(|line| line.reduce(f64::max));
    let is_uneven = peaks().any(|low| peaks().any(|high| high > DWARFED * low));
    let values = lines().flatten().chain(budget);
    if is_uneven || quantity.microseconds.is_some() {
        Axis::decades(values)
    } else {
        Axis::linear(values)
    }
}

/// The class and the marker of a series.
fn look(index: usize) -> (String, &'static str) {
    let (round, colour) = (index / MARKERS.len(), index % MARKERS.len());
    let class = format!("series{colour}{}", if round > 0 { " dotted" } else { "" });
    (class, MARKERS[(colour + 3 * round) % MARKERS.len()])
}

fn sample(index: usize) -> Markup {
    let (class, marker) = look(index);
    html! { g class=(class) { path.solid d="M0 0h24" {} path.marker d={ "M12 0" (marker) } {} } }
}

fn curve(
    plot: &Plot,
    quantity: &Quantity,
    dashed: Reading,
    index: usize,
    series: &Series,
) -> Markup {
    let (Quantity { solid, dashed_name, unit, .. }, (class, marker)) = (quantity, look(index));
    html! {
        g class=(class) {
            path.dashed d=(line(plot, series, dashed)) {}
            path.solid d=(line(plot, series, *solid)) {}
            @for &(across, row) in &series.points {
                @if let Some(value) = solid(row) {
                    path.marker.hollow[quantity.doubt(row).is_some()]
                        d={ "M" (plot.x(across)) " " (plot.y(value)) (marker) }
                    {
                        title {
                            (Text(&series.label)) ", " (row.shape())
                            @if let Some(rate) = row.rate() { ", " (rate) }
                            ": " (figure(value)) " " (unit)
                            " (" (dashed_name) " " (figure((quantity.dashed)(row))) ")"
                            @if let Some(doubt) = quantity.doubt(row) { ", " (doubt) }
                        }
                    }
                }
            }
        }
    }
}

/// A missing value leaves a gap, and a value between two gaps is a dot.
fn line(plot: &Plot, series: &Series, reading: Reading) -> String {
    let mut is_drawing = false;
    let steps = series.points.iter().filter_map(|&(across, row)| {
        let was_drawing = std::mem::replace(&mut is_drawing, reading(row).is_some());
        let (x, y) = (plot.x(across), plot.y(reading(row)?));
        Some(if was_drawing { format!("L{x} {y}") } else { format!("M{x} {y}h0") })
    });
    steps.collect()
}
