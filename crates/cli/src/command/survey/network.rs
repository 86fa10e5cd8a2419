//! The findings that need a link's rate, or both of its directions.

use super::flags::Request;
use super::ladder::Rung;
use super::paths::{End, label};
use crate::report::figure;
use crate::result::Finding;

/// How many times faster one direction must be. Reads and writes differ somewhat on any link.
const LOPSIDED: f64 = 2.0;

pub(super) fn above_link(rung: Rung) -> Option<Finding> {
    let row = rung.0.iter().rfind(|row| row.is_above_link())?;
    let (fault, proof) = match row.bypassed_network {
        true => ("bypasses the link", "no network interface carried those bytes".into()),
        false => {
            ("is faster than the link", format!("the link carries {} GB/s", figure(row.limit_gb_s)))
        }
    };
    Some(Finding {
        summary: format!("{} {fault} from {}", rung.name(), rung.path()),
        evidence: format!("It reached {} GB/s, and {proof}.", figure(row.bandwidth_gb_s)),
        remedy:
            "Do not rely on that figure: the bytes took another way, such as the shared memory of \
                 containers on one machine. If they did not, correct --link_rate."
                .into(),
    })
}

/// The same backend on the way back, if that is much faster. Only for the link between two hosts'
/// memory, since GPUs send and receive at different speeds anyway.
fn faster_way_back<'a>(slow: Rung, rungs: &[Rung<'a>]) -> Option<Rung<'a>> {
    let ways = [label(End::Host, End::PeerHost), label(End::PeerHost, End::Host)];
    let back = &ways[1 - ways.iter().position(|way| way == slow.path())?];
    let fast = *rungs.iter().find(|it| it.path() == back && it.name() == slow.name())?;
    slow.is_outrun_by(Request::Large, (fast, Request::Large), LOPSIDED).then_some(fast)
}

/// Whether the link holds it back, so that no other transport would help.
pub(super) fn is_slow_way(rung: Rung, rungs: &[Rung]) -> bool {
    faster_way_back(rung, rungs).is_some()
}

pub(super) fn asymmetry(slow: Rung, rungs: &[Rung]) -> Option<Finding> {
    faster_way_back(slow, rungs).map(|fast| Finding {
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
