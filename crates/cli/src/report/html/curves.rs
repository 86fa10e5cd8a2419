//! Bandwidth and latency against size.

use maud::{Markup, html};

use super::Text;
use super::axis::{Axis, round_number};
use super::canvas::{Chart, MARGIN, MARKERS, TOP, WIDTH, at};
use crate::report::figure;
use crate::result::Row;
use crate::settings::format_size_roughly;

const LEFT: f64 = 68.0;
const RIGHT: f64 = WIDTH - MARGIN - 8.0;
const CEILING: f64 = TOP + 4.0;
const FLOOR: f64 = 330.0;

/// The size along the horizontal axis.
#[derive(Clone, Copy)]
pub(super) enum Swept {
    Block,
    Batch,
}

impl Swept {
    fn of(self, row: &Row) -> usize {
        match self {
            Self::Block => row.block_size,
            Self::Batch => row.batch_size,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Block => "Block size",
            Self::Batch => "Blocks in a batch",
        }
    }

    fn tick(self, size: f64) -> String {
        match self {
            Self::Block => format_size_roughly(size as u64),
            Self::Batch => round_number(size),
        }
    }
}

pub(super) struct Series<'a> {
    label: String,
    /// By size.
    points: Vec<(f64, &'a Row)>,
}

impl<'a> Series<'a> {
    pub(super) fn new(label: String, rows: impl Iterator<Item = &'a Row>, swept: Swept) -> Self {
        let mut points: Vec<_> = rows.map(|row| (swept.of(row) as f64, row)).collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self { label, points }
    }
}

type Reading = fn(&Row) -> Option<f64>;

/// A solid line with markers, and a dashed one that goes with it.
struct Quantity {
    title: &'static str,
    unit: &'static str,
    axis: fn(Vec<f64>) -> Axis,
    solid: Reading,
    dashed: Reading,
    dashed_name: &'static str,
}

const QUANTITIES: [Quantity; 2] = [
    Quantity {
        title: "Bandwidth",
        unit: "GB/s",
        axis: |values| Axis::linear(values.into_iter()),
        solid: Row::bandwidth,
        dashed: |row| row.limit_gb_s,
        dashed_name: "limit",
    },
    Quantity {
        title: "Median latency",
        unit: "µs",
        axis: |values| Axis::decades(values.into_iter()),
        solid: |row| (!row.failed()).then_some(row.latency_us.p50),
        dashed: |row| (!row.failed()).then_some(row.latency_us.p99),
        dashed_name: "99th percentile",
    },
];

/// There must be a marker for each series.
pub(super) fn charts(series: &[Series], swept: Swept, subtitle: &str) -> [Chart; 2] {
    let points = || series.iter().flat_map(|series| &series.points);
    QUANTITIES.each_ref().map(|quantity| {
        let readings = points().flat_map(|(_, it)| [(quantity.solid)(it), (quantity.dashed)(it)]);
        let plot = Plot {
            quantity,
            across: Axis::doublings(points().map(|(size, _)| *size)),
            up: (quantity.axis)(readings.flatten().collect()),
        };
        let mut legend: Vec<_> = series
            .iter()
            .enumerate()
            .map(|(index, it)| (sample(index), it.label.clone()))
            .collect();
        if points().any(|(_, row)| (quantity.dashed)(row).is_some()) {
            legend.push((html! { path.dashed d="M0 0h24" {} }, quantity.dashed_name.into()));
        }
        if points().any(|(_, row)| row.unstable) {
            let hollow = html! { path.marker.hollow d={ "M12 0" (MARKERS[0]) } {} };
            legend.push((hollow, "unstable".into()));
        }
        let body = html! {
            (plot.grid(swept))
            @for (index, series) in series.iter().enumerate() { (plot.series(index, series)) }
        };
        let title = format!("{}, {}", quantity.title, quantity.unit);
        Chart { title, subtitle: subtitle.into(), body, bottom: FLOOR + 46.0, legend }
    })
}

fn sample(index: usize) -> Markup {
    html! {
        g class={ "series" (index) } {
            path.solid d="M0 0h24" {}
            path.marker d={ "M12 0" (MARKERS[index]) } {}
        }
    }
}

struct Plot<'a> {
    quantity: &'a Quantity,
    across: Axis,
    up: Axis,
}

impl Plot<'_> {
    fn x(&self, size: f64) -> f64 {
        at(LEFT + self.across.position(size) * (RIGHT - LEFT))
    }

    fn y(&self, value: f64) -> f64 {
        at(FLOOR - self.up.position(value) * (FLOOR - CEILING))
    }

    fn grid(&self, swept: Swept) -> Markup {
        html! {
            @for &tick in &self.up.ticks {
                @let y = self.y(tick);
                path.grid d={ "M" (LEFT) " " (y) "H" (RIGHT) } {}
                text.faint.end x=(LEFT - 8.0) y=(at(y + 4.0)) { (round_number(tick)) }
            }
            path.axis d={ "M" (LEFT) " " (FLOOR) "H" (RIGHT) } {}
            @for &tick in &self.across.ticks {
                path.axis d={ "M" (self.x(tick)) " " (FLOOR) "v5" } {}
                text.faint.middle x=(self.x(tick)) y=(FLOOR + 20.0) { (swept.tick(tick)) }
            }
            text.faint.middle x=((LEFT + RIGHT) / 2.0) y=(FLOOR + 40.0) { (swept.name()) }
        }
    }

    fn series(&self, index: usize, series: &Series) -> Markup {
        let Quantity { solid, dashed, dashed_name, unit, .. } = self.quantity;
        html! {
            g class={ "series" (index) } {
                path.dashed d=(self.line(series, *dashed)) {}
                path.solid d=(self.line(series, *solid)) {}
                @for &(size, row) in &series.points {
                    @if let Some(value) = solid(row) {
                        path.marker.hollow[row.unstable]
                            d={ "M" (self.x(size)) " " (self.y(value)) (MARKERS[index]) }
                        {
                            title {
                                (Text(&series.label)) ", " (row.shape()) ": " (figure(value)) " "
                                (unit) " (" (dashed_name) " " (figure(dashed(row))) ")"
                            }
                        }
                    }
                }
            }
        }
    }

    /// A missing value leaves a gap, and a value between two gaps is a dot.
    fn line(&self, series: &Series, reading: Reading) -> String {
        let mut is_drawing = false;
        let steps = series.points.iter().filter_map(|&(size, row)| {
            let was_drawing = std::mem::replace(&mut is_drawing, reading(row).is_some());
            let (x, y) = (self.x(size), self.y(reading(row)?));
            Some(if was_drawing { format!("L{x} {y}") } else { format!("M{x} {y}h0") })
        });
        steps.collect()
    }
}
