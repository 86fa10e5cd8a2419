//! Bandwidth as bars under their limits, for rows that form no curve.

use maud::{Markup, html};

use super::canvas::{Chart, MARGIN, TOP, WIDTH, at, fitted, text_width};
use crate::report::{figure, p99_or_count, time_of};
use crate::result::Row;

const STEP: f64 = 24.0;
const MAX_LABEL_WIDTH: f64 = 220.0;
/// The right edges of the bars and of the columns of figures.
const BARS: f64 = WIDTH - MARGIN - 206.0;
const COLUMNS: [(&str, f64); 3] =
    [("GB/s", BARS + 78.0), ("p50", BARS + 142.0), ("p99", BARS + 206.0)];

/// Labelled rows of one shape. There is at least one.
pub(super) type Rungs<'a> = Vec<(String, &'a Row)>;

pub(super) fn chart(path: Option<&str>, subtitle: String, shapes: &[Rungs]) -> Chart {
    let widths = shapes.iter().flatten().map(|(label, _)| text_width(label));
    let left = MARGIN + widths.fold(0.0, f64::max).min(MAX_LABEL_WIDTH) + 12.0;
    let (mut parts, mut top) = (Vec::new(), TOP + 12.0);
    for rungs in shapes {
        parts.push(shape(rungs, left, top));
        top += (rungs.len() as f64 + 1.5) * STEP;
    }
    let body = html! {
        @for (heading, x) in COLUMNS { text.faint.end x=(x) y=(TOP + 12.0) { (heading) } }
        @for part in parts { (part) }
    };
    let mut legend =
        vec![(html! { rect.bar.series0 y="-6" width="24" height="12" {} }, "measured".into())];
    if shapes.iter().flatten().any(|(_, row)| row.limit_gb_s.is_some()) {
        let meaning = if shapes.len() > 1 { "limit; each size has its own scale" } else { "limit" };
        legend.push((html! { path.limit d="M18-8v16" {} }, meaning.into()));
    }
    if shapes.iter().flatten().any(|(_, row)| row.unstable) {
        legend.push((html! { text x="14" y="4" { "~" } }, "unstable".into()));
    }
    if shapes.iter().flatten().any(|(_, row)| row.has_few_samples()) {
        legend.push((html! { text x="8" y="4" { "n=" } }, "requests: too few for a p99".into()));
    }
    let title = path.map_or("Bandwidth".into(), |path| format!("Bandwidth, {path}"));
    Chart { title, subtitle, body, bottom: top - STEP, legend }
}

fn shape(rungs: &Rungs, left: f64, top: f64) -> Markup {
    let figures = rungs.iter().flat_map(|(_, row)| [row.bandwidth(), row.limit_gb_s]);
    let most = figures.flatten().fold(f64::MIN_POSITIVE, f64::max);
    let length = |speed: f64| at(speed / most * (BARS - left));
    html! {
        text.strong x=(MARGIN) y=(top) { (rungs[0].1.shape()) }
        @for (index, (label, row)) in rungs.iter().enumerate() {
            g transform={ "translate(0 " (top + (index + 1) as f64 * STEP) ")" } {
                text x=(MARGIN) { (fitted(label, MAX_LABEL_WIDTH)) }
                @if let Some(speed) = row.bandwidth() {
                    @if let Some(limit) = row.limit_gb_s {
                        rect.track x=(at(left)) y="-11" width=(length(limit)) height="14" {}
                    }
                    rect.bar.series0 x=(at(left)) y="-11" width=(length(speed)) height="14" {}
                    @if let Some(limit) = row.limit_gb_s {
                        path.limit d={ "M" (at(left + length(limit))) "-14v20" } {
                            title { "limit " (figure(limit)) " GB/s" }
                        }
                    }
                    text.strong.end x=(COLUMNS[0].1) {
                        @if row.unstable { "~" }
                        (figure(speed))
                    }
                    text.end x=(COLUMNS[1].1) { (time_of(row.latency_us.p50)) }
                    text.end x=(COLUMNS[2].1) { @if row.has_few_samples() { (p99_or_count(row)) } @else { (time_of(row.latency_us.p99)) } }
                } @else {
                    text.failed x=(at(left)) { "FAILED" }
                }
            }
        }
    }
}
