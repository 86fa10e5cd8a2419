//! The frame of a chart that has two axes.

use maud::{Markup, html};

use super::axis::{Axis, round_number};
use super::canvas::{MARGIN, TOP, WIDTH, at};

const LEFT: f64 = 68.0;
const RIGHT: f64 = WIDTH - MARGIN - 8.0;
const CEILING: f64 = TOP + 4.0;
const FLOOR: f64 = 330.0;
/// Where the space below the axis and its name begins.
pub(super) const BOTTOM: f64 = FLOOR + 46.0;

pub(super) struct Plot {
    pub(super) across: Axis,
    pub(super) up: Axis,
}

impl Plot {
    pub(super) fn x(&self, value: f64) -> f64 {
        at(LEFT + self.across.position(value) * (RIGHT - LEFT))
    }

    pub(super) fn y(&self, value: f64) -> f64 {
        at(FLOOR - self.up.position(value) * (FLOOR - CEILING))
    }

    /// The path of a line across the whole plot.
    pub(super) fn level(&self, value: f64) -> String {
        format!("M{LEFT} {}H{RIGHT}", self.y(value))
    }

    /// `name` and `label` are for the horizontal axis and its ticks.
    pub(super) fn grid(&self, name: &str, label: impl Fn(f64) -> String) -> Markup {
        html! {
            @for &tick in &self.up.ticks {
                path.grid d=(self.level(tick)) {}
                text.faint.end x=(LEFT - 8.0) y=(at(self.y(tick) + 4.0)) { (round_number(tick)) }
            }
            path.axis d={ "M" (LEFT) " " (FLOOR) "H" (RIGHT) } {}
            @for &tick in &self.across.ticks {
                path.axis d={ "M" (self.x(tick)) " " (FLOOR) "v5" } {}
                text.faint.middle x=(self.x(tick)) y=(FLOOR + 20.0) { (label(tick)) }
            }
            text.faint.middle x=((LEFT + RIGHT) / 2.0) y=(FLOOR + 40.0) { (name) }
        }
    }
}
