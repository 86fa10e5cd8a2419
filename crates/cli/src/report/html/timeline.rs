//! A row's bandwidth over time.

use maud::html;

use super::axis::{Axis, round_number};
use super::canvas::Chart;
use super::plot::{BOTTOM, Plot};
use crate::result::{Interval, Row};

/// About one for every two pixels.
const MAX_STEPS: usize = 280;

/// `None` unless the row has intervals, and its bytes may be believed.
pub(super) fn chart(row: &Row, subtitle: String) -> Option<Chart> {
    let intervals = &row.service.intervals;
    let end = intervals.last().filter(|_| !row.failed()).map(|it| it.start_s + it.seconds)?;
    let (unit, name) = if end > 600.0 { (60.0, "Minutes") } else { (1.0, "Seconds") };
    let speeds = || intervals.iter().map(|it| it.bandwidth_gb_s);
    // A limit far above would press the line flat.
    let limit = row.limit_gb_s.filter(|&limit| speeds().any(|speed| limit < 2.0 * speed));
    // The last requests drain a little past a round time, for which the axis need not grow.
    let plot = Plot {
        across: Axis::linear([0.98 * end / unit].into_iter()),
        up: Axis::linear(speeds().chain(limit)),
    };

    // Each step spans its intervals from the fastest to the slowest, so that no stall is averaged away.
    let step = |part: &[Interval]| {
        let last = part[part.len() - 1];
        let [from, to] = [part[0].start_s, last.start_s + last.seconds].map(|it| plot.x(it / unit));
        let heights = || part.iter().map(|it| plot.y(it.bandwidth_gb_s));
        let (top, bottom) = (heights().fold(f64::MAX, f64::min), heights().fold(0.0, f64::max));
        format!("{from} {top}V{bottom}V{}H{to}", plot.y(last.bandwidth_gb_s))
    };
    let steps = Vec::from_iter(intervals.chunks(intervals.len().div_ceil(MAX_STEPS)).map(step));
    let body = html! {
        (plot.grid(name, round_number))
        @if let Some(limit) = limit { path.dashed d=(plot.level(limit)) {} }
        path.solid.series0 d={ "M" (steps.join("L")) } {}
    };
    let mut legend = vec![(html! { path.solid.series0 d="M0 0h24" {} }, "measured".into())];
    legend.extend(limit.map(|_| (html! { path.dashed d="M0 0h24" {} }, "limit".into())));
    Some(Chart {
        title: "Bandwidth over time, GB/s".into(),
        subtitle,
        body,
        bottom: BOTTOM,
        legend,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::row;

    #[test]
    fn one_stalled_second_of_a_day_still_reaches_zero() {
        let drawn = |stalled| {
            let mut row = row(4096, 1, 8.0);
            row.service.intervals = Vec::from_iter((0..86_400).map(|second| Interval {
                start_s: f64::from(second),
                seconds: 1.0,
                bandwidth_gb_s: if Some(second) == stalled { 0.0 } else { 8.0 },
                ..Interval::default()
            }));
            chart(&row, String::new()).unwrap().body.into_string()
        };
        assert!(drawn(Some(5000)).contains("V330V") && !drawn(None).contains("V330V"));
        assert!(drawn(None).len() < 20_000);
    }
}
