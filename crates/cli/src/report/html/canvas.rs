//! What all charts share: the frame, the legend and the markers.

use maud::{Markup, PreEscaped, html};

use super::Text;
use crate::report::printable;

pub(super) const WIDTH: f64 = 640.0;
pub(super) const MARGIN: f64 = 20.0;
/// Where the space below the titles begins.
pub(super) const TOP: f64 = 72.0;
/// A generous mean, since the font is the reader's.
const CHARACTER_WIDTH: f64 = 7.2;
const LINE_HEIGHT: f64 = 20.0;
const SAMPLE_WIDTH: f64 = 34.0;

/// Each series has a shape as well as a colour. These are paths around the origin.
pub(super) const MARKERS: [&str; 6] = [
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0z",
    "m-3.5-3.5h7v7h-7z",
    "m0-5l4.8 8.5h-9.6z",
    "m0-5l5 5l-5 5l-5-5z",
    "m0 5l4.8-8.5h-9.6z",
    "m-1.6-5h3.2v3.4h3.4v3.2h-3.4v3.4h-3.2v-3.4h-3.4v-3.2h3.4z",
];

pub(super) struct Chart {
    pub(super) title: String,
    pub(super) subtitle: String,
    pub(super) body: Markup,
    /// Where the body ends.
    pub(super) bottom: f64,
    /// Samples, each drawn rightward from the origin, with their meanings.
    pub(super) legend: Vec<(Markup, String)>,
}

impl Chart {
    /// Outside the page, a chart needs a `style` of its own.
    pub(super) fn svg(&self, style: Option<PreEscaped<&str>>) -> Markup {
        let (legend, height) = self.legend();
        let room = WIDTH - 2.0 * MARGIN;
        html! {
            svg.chart xmlns="http://www.w3.org/2000/svg" role="img" width=(WIDTH) height=(height)
                viewBox={ "0 0 " (WIDTH) " " (height) }
                aria-label={ (Text(&self.title)) ". " (Text(&self.subtitle)) }
            {
                @if let Some(style) = style { style { (style) } }
                rect.paper width=(WIDTH) height=(height) rx="10" {}
                text.title x=(MARGIN) y="32" { (fitted(&self.title, room * 0.68)) }
                text.faint x=(MARGIN) y="52" { (fitted(&self.subtitle, room)) }
                (self.body)
                (legend)
            }
        }
    }

    /// The legend, and the height of the chart with it.
    fn legend(&self) -> (Markup, f64) {
        let (mut x, mut y) = (MARGIN, self.bottom + LINE_HEIGHT);
        let mut items = Vec::new();
        for (sample, meaning) in &self.legend {
            let width = SAMPLE_WIDTH + text_width(meaning);
            if x > MARGIN && x + width > WIDTH - MARGIN {
                (x, y) = (MARGIN, y + LINE_HEIGHT);
            }
            let meaning = fitted(meaning, WIDTH - 2.0 * MARGIN - SAMPLE_WIDTH);
            items.push(html! {
                g transform={ "translate(" (at(x)) " " (y) ")" } {
                    (sample)
                    text x=(SAMPLE_WIDTH - 4.0) y="4" { (meaning) }
                }
            });
            x += width + 12.0;
        }
        (html! { @for item in items { (item) } }, y + MARGIN)
    }
}

pub(super) fn text_width(text: &str) -> f64 {
    printable(text).chars().count() as f64 * CHARACTER_WIDTH
}

/// Text that is too wide loses its middle, since names often differ only at one end.
pub(super) fn fitted(text: &str, width: f64) -> Markup {
    let characters: Vec<char> = printable(text).chars().collect();
    let room = (width / CHARACTER_WIDTH).round() as usize;
    if characters.len() <= room {
        return html! { (Text(text)) };
    }
    let half = room.saturating_sub(1) / 2;
    let (start, end) = (&characters[..half], &characters[characters.len() - half..]);
    let short: String = start.iter().chain(&['…']).chain(end).collect();
    html! { (Text(&short)) title { (Text(text)) } }
}

/// A coordinate, to a tenth of a pixel.
pub(super) fn at(coordinate: f64) -> f64 {
    (coordinate * 10.0).round() / 10.0
}
