//! The findings that need a link's rate, or both of its directions.

use super::flags::Request;
use super::ladder::Rung;
use crate::report::figure;
use crate::result::Finding;

/// How many times faster one direction must be. Reads and writes differ somewhat on any link.
const LOPSIDED: f64 = 2.0;

pub(super) fn above_link(rung: Rung) -> Option<Finding> {
    let row = rung.0.iter().rfind(|row| row.is_above_link())?;
    Some(Finding {
        summary: format!("{} is faster than the link from {}", rung.name(), rung.path()),
        evidence: format!(
            "It reached {} GB/s, and the link carries {} GB/s.",
            figure(row.bandwidth_gb_s),
            figure(row.limit_gb_s)
        ),
        remedy:
            "Do not rely on that figure: the bytes took another way, such as the shared memory of \
                 containers on one machine. If they did not, correct --link_rate."
                .into(),
    })
}

/// For a path to the peer's host memory. GPUs send and receive at different speeds anyway.
pub(super) fn asymmetry(outward: Rung, rungs: &[Rung]) -> Option<Finding> {
    let (from, to) = outward.path().split_once(" to ").filter(|(_, to)| *to == "peer host")?;
    let back = format!("{to} to {from}");
    let inward = *rungs.iter().find(|it| it.path() == back && it.name() == outward.name())?;
    let (slow, fast) =
        if inward.speed() < outward.speed() { (inward, outward) } else { (outward, inward) };
    let is_lopsided =
        from == "host" && slow.is_outrun_by(Request::Large, (fast, Request::Large), LOPSIDED);
    is_lopsided.then(|| Finding {
        summary: format!(
            "The link is {:.1} times slower from {} than the other way",
            fast.speed() / slow.speed(),
            slow.path()
        ),
        evidence: format!(
            "With a large block, {} reached {} GB/s that way, and {} GB/s from {}.",
            slow.name(),
            figure(slow.speed()),
            figure(fast.speed()),
            fast.path()
        ),
        remedy:
            "Look for the asymmetry in traffic shaping (`tc qdisc show`), in the error counters of \
                 both NICs (`ethtool -S`), and in other traffic that goes the same way."
                .into(),
    })
}
