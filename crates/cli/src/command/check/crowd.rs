//! All hosts at once, each posting to every other.

use anyhow::Result;

use super::path::Spot;
use super::trial::Trials;
use super::wording::fraction;
use crate::report::figure;
use crate::result::acceptance::Share;
use crate::result::{Finding, Row};

/// With more hosts, each posts to this many, at even steps round the ranks.
const MAX_FAN_OUT: usize = 63;
/// Streams that compete take longer to settle than one alone, by this factor.
const LENGTH: u32 = 4;
const ATTEMPTS: u32 = 3;
/// Of what the median host moves. Competing streams never share quite evenly.
const LIKE_SHARE: f64 = 0.5;
/// Of the hosts' links. A fabric that is oversubscribed two to one still passes.
const LINK_SHARE: f64 = 1.0 / 3.0;

pub(super) struct Crowd {
    spots: Vec<Spot>,
    /// By spot, the most that it has sent and received, in GB/s.
    totals: Vec<[f64; 2]>,
    /// The mean rate of a host's links.
    limit_gb_s: Option<f64>,
    attempts: u32,
    wrong: Option<String>,
    error: Option<String>,
}

impl Crowd {
    pub(super) fn of(spots: Vec<Spot>) -> Self {
        Self { spots, totals: Vec::new(), limit_gb_s: None, attempts: 0, wrong: None, error: None }
    }

    /// Tries again while it finds fault. Returns false if a host is lost, which spoils it for all.
    pub(super) fn measure(&mut self, trials: &Trials) -> Result<bool> {
        while self.attempts == 0
            || (self.attempts < ATTEMPTS
                && self.wrong.is_none()
                && !self.findings(&trials.names).is_empty())
        {
            (self.attempts, self.error) = (self.attempts + 1, None);
            match self.row(trials) {
                Ok(row) => self.note(row),
                Err(error) => self.error = Some(trials.describe(error, &self.spots)?),
            }
            if self.spots.iter().any(|spot| trials.crew.hands[spot.host].problem().is_some()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn row(&self, trials: &Trials) -> Result<Row> {
        let count = self.spots.len();
        let steps = (1..count).step_by((count - 1).div_ceil(MAX_FAN_OUT));
        let from = |from| steps.clone().map(move |step| [from, (from + step) % count]);
        let mut pairs = Vec::from_iter((0..count).flat_map(from));
        pairs.sort_unstable();
        let mut rig = trials.start(&self.spots, &pairs, steps.len())?;
        rig.workload.duration *= LENGTH;
        let row = rig.fill(&pairs)?;
        rig.finish().map(|()| row)
    }

    pub(super) fn note(&mut self, row: Row) {
        let mut totals = vec![[0.0; 2]; self.spots.len()];
        for pair in &row.pairs {
            let speed = pair.bytes as f64 / row.seconds / 1e9;
            totals[pair.initiator][0] += speed;
            totals[pair.target][1] += speed;
        }
        for (new, old) in totals.iter_mut().flatten().zip(self.totals.iter().flatten()) {
            *new = old.max(*new);
        }
        self.limit_gb_s = row.limit_gb_s.map(|limit| limit / self.spots.len() as f64);
        self.totals = if row.failure.is_some() { Vec::new() } else { totals };
        self.wrong = row.failure;
    }

    fn median(&self, way: usize) -> Option<f64> {
        let mut speeds = Vec::from_iter(self.totals.iter().map(|total| total[way]));
        speeds.sort_by(f64::total_cmp);
        speeds.get(speeds.len() / 2).copied()
    }

    /// The worse direction of a spot that falls behind, with its speed and the median.
    fn lag(&self, spot: usize) -> Option<(&'static str, f64, f64)> {
        let ways = ["sends", "receives"].into_iter().enumerate();
        let ways =
            ways.filter_map(|(way, verb)| Some((verb, self.totals[spot][way], self.median(way)?)));
        ways.filter(|(_, own, median)| *own < LIKE_SHARE * median)
            .min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The median speed and the links' rate, if the one is far below the other.
    fn congestion(&self) -> Option<(f64, f64)> {
        self.median(0).zip(self.limit_gb_s).filter(|(speed, limit)| *speed < LINK_SHARE * limit)
    }

    pub(super) fn shares(&self, host_of: &dyn Fn(Spot) -> String) -> Vec<Share> {
        let share = |(index, &[sent_gb_s, received_gb_s]): (usize, &[f64; 2])| Share {
            at: self.spots[index].terminal(&host_of(self.spots[index])),
            sent_gb_s,
            received_gb_s,
            passed: self.lag(index).is_none() && self.congestion().is_none(),
        };
        self.totals.iter().enumerate().map(share).collect()
    }

    pub(super) fn findings(&self, names: &[String]) -> Vec<Finding> {
        let memory = if self.spots[0].gpu.is_some() { " on GPU memory" } else { "" };
        let finding = |fault: String, evidence: String| Finding {
            summary: format!("With all links busy{memory}, {fault}"),
            evidence: format!("{evidence}. Each of these links passed by itself."),
            remedy:
                "Look at flow control and congestion control, at the drop counters of the NICs and \
                     switches, and at the links between switches."
                    .into(),
        };
        let mut all = Vec::new();
        all.extend(
            self.wrong
                .iter()
                .map(|what| finding("wrong bytes arrive".into(), format!("At {what}"))),
        );
        all.extend(self.error.iter().map(|why| finding("transfers fail".into(), why.clone())));
        let best =
            |speed| format!("{} GB/s at best in {} measurements", figure(speed), self.attempts);
        all.extend(self.congestion().map(|(speed, limit)| {
            let fault = format!("the hosts reach {} of their links' rate", fraction(speed / limit));
            finding(
                fault,
                format!("The median host sent {}, on a link of {}", best(speed), figure(limit)),
            )
        }));
        all.extend((0..self.totals.len()).filter_map(|index| {
            let ((verb, own, median), name) = (self.lag(index)?, self.spots[index].name(names));
            let fault = format!("{name} {verb} at {} of the others' rate", fraction(own / median));
            Some(finding(
                fault,
                format!("It moved {}, and the median host {}", best(own), figure(median)),
            ))
        }));
        all
    }
}
