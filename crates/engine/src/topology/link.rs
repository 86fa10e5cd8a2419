//! The speed of a PCIe link.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// Far beyond any generation. It only keeps a rate finite.
const MAX_SPEED_GT_S: f64 = 10_000.0;

/// **For the benchmark.** The state of a PCIe link, written `16 GT/s x8`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PcieLink {
    /// Gigatransfers a second, on each lane.
    pub speed_gt_s: f64,
    /// The number of lanes.
    pub width: u32,
}

impl PcieLink {
    /// The rate in one direction, in 10^9 bytes a second, after line coding. Packet headers take
    /// some more, so no transfer reaches it.
    pub fn gb_s(self) -> f64 {
        let payload = match self.speed_gt_s {
            ..8.0 => 8.0 / 10.0,
            8.0..64.0 => 128.0 / 130.0,
            // A flit of 256 bytes spends 14 on error detection and correction.
            _ => 242.0 / 256.0,
        };
        self.speed_gt_s * f64::from(self.width) * payload / 8.0
    }

    /// Reads sysfs's `16.0 GT/s PCIe` and `8`. A link that is down or virtual gives `None`.
    pub(super) fn parse(speed: &str, width: &str) -> Option<Self> {
        let speed_gt_s: f64 = speed.split_once("GT/s")?.0.trim().parse().ok()?;
        let width = width.parse().ok()?;
        ((2.5..=MAX_SPEED_GT_S).contains(&speed_gt_s) && (1..=32).contains(&width))
            .then_some(Self { speed_gt_s, width })
    }

    /// The best that two ends with these abilities can agree on.
    pub(super) fn shared_with(self, other: Self) -> Self {
        Self {
            speed_gt_s: self.speed_gt_s.min(other.speed_gt_s),
            width: self.width.min(other.width),
        }
    }
}

impl Display for PcieLink {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{} GT/s x{}", self.speed_gt_s, self.width))
    }
}
