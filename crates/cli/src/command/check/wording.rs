//! Puts ailments and charges into words.

use humantime::format_duration;

use super::blame::{Charge, Part, Way};
use super::judge::{Ailment, Yardstick};
use super::path::{Kind, Path, Spot};
use crate::report::{figure, time_of};
use crate::result::Finding;

/// `names` are those of the hosts.
pub(super) fn finding(charge: &Charge, names: &[String]) -> Finding {
    let mut ailing = charge.ailing.clone();
    ailing.sort_by(|one, other| one.1.ratio().total_cmp(&other.1.ratio()));
    let (path, ailment) = ailing[ailing.len() / 2];
    let tries = match path.attempts {
        1 => String::new(),
        count => format!(" It was measured {count} times."),
    };
    let (from, to) = (path.from.name(names), path.to.name(names));
    let mut evidence = match ailing.len() {
        1 => format!("From {from} to {to}: {}.{tries}", symptom(ailment)),
        count => {
            format!("{count} links show it, such as {from} to {to}: {}.{tries}", symptom(ailment))
        }
    };
    if charge.victims > 0 {
        evidence += &format!(" It explains {} more, on GPU memory.", charge.victims);
    }
    let summary = summary(charge, (path, ailment), names);
    Finding { summary, evidence, remedy: remedy(charge, ailment).into() }
}

/// What is wrong with one path.
pub(super) fn symptom(ailment: &Ailment) -> String {
    match ailment {
        Ailment::WrongBytes(what) => format!("wrong bytes arrived at {what}"),
        Ailment::Broken(why) => why.clone(),
        Ailment::Staged(why) => format!("it is not direct ({why})"),
        Ailment::SlowNic(strand, best) => format!(
            "{} GB/s from {} to {}, and {} between its best NICs",
            figure(strand.bandwidth_gb_s),
            strand.from,
            strand.to,
            figure(*best)
        ),
        Ailment::Slow(yardstick, speed, mark) => {
            let against = match yardstick {
                Yardstick::Like => ", where links like it reach",
                Yardstick::LikeBothWays => " both ways at once, where links like it reach",
                Yardstick::Link => ", on a link of",
                Yardstick::Budget => ", where --min_bandwidth is",
            };
            format!("{} GB/s{against} {}", figure(*speed), figure(*mark))
        }
        Ailment::Late(own, like) => {
            format!(
                "a small write takes {}, and {} on links like it",
                time_of(*own),
                time_of(*like)
            )
        }
        Ailment::OverLatency(own, most) => format!(
            "a small write takes up to {}, where --max_latency is {}",
            time_of(*own),
            format_duration(*most)
        ),
    }
}

fn summary(charge: &Charge, (path, ailment): (&Path, &Ailment), names: &[String]) -> String {
    let ways = Vec::from_iter(charge.ways.iter().copied());
    let mut subject = subject(charge, &ways, names);
    let is_end = matches!(charge.part, Part::Host(_) | Part::Gpu(_));
    let (runs, carries) = match ways[..] {
        _ if !is_end => ("runs", "delivers"),
        [Way::Out] => ("sends", "sends"),
        [Way::In] => ("receives", "receives"),
        _ => ("sends and receives", "sends and receives"),
    };
    let share = fraction(ailment.ratio());
    let predicate = match ailment {
        Ailment::WrongBytes(_) => format!("{carries} wrong bytes"),
        Ailment::Broken(_) => format!("{carries} nothing"),
        Ailment::Staged(_) if charge.kind == Kind::Peer => {
            return format!("{subject} lacks the peer access that the others have");
        }
        Ailment::Staged(_) => format!("{runs} through host memory, unlike the others"),
        Ailment::SlowNic(strand, _) if is_end => {
            let is_sender =
                [Part::Host(path.from.host), Part::Gpu(path.from)].contains(&charge.part);
            subject = format!(
                "The NIC {} of {subject}",
                if is_sender { &strand.from } else { &strand.to }
            );
            format!("{runs} at {share} of the others' rate")
        }
        Ailment::SlowNic(strand, _) => {
            format!(
                "runs at {share} of the others' rate from the NIC {} to {}",
                strand.from, strand.to
            )
        }
        Ailment::Slow(Yardstick::Like, ..) => format!("{runs} at {share} of the others' rate"),
        Ailment::Slow(Yardstick::LikeBothWays, ..) => {
            format!("{runs} at {share} of the others' rate when both ways are busy")
        }
        Ailment::Slow(Yardstick::Link, ..) => format!("{runs} at {share} of the link's rate"),
        Ailment::Slow(Yardstick::Budget, _, least) => {
            format!("{runs} below --min_bandwidth {least}")
        }
        Ailment::Late(..) => {
            format!("{runs} with {:.0} times the others' latency", ailment.ratio())
        }
        Ailment::OverLatency(_, most) => {
            format!("{runs} with more than --max_latency {}", format_duration(*most))
        }
    };
    let place = match (charge.part, charge.kind) {
        (Part::Gpu(_), Kind::Bus) => ", on its link to the host",
        (Part::Gpu(_), Kind::Peer) => ", among the GPUs of its host",
        (Part::Gpu(_), _) => ", over the network",
        (Part::Host(_) | Part::Hosts(..), Kind::GpuNetwork) => ", on GPU memory",
        _ => "",
    };
    format!("{subject} {predicate}{place}")
}

fn subject(charge: &Charge, ways: &[Way], names: &[String]) -> String {
    let between = match charge.kind {
        Kind::Memory => "within host memory",
        Kind::Bus => "between a GPU and its host",
        Kind::Peer => "between two GPUs",
        Kind::Network => "between hosts",
        Kind::GpuNetwork => "between the GPUs of two hosts",
    };
    let link = |ends: [Spot; 2]| match (ends.map(|spot| spot.name(names)), ways) {
        ([one, _], _) if ends[0] == ends[1] => format!("The memory of {one}"),
        ([from, to], [Way::Out]) | ([to, from], [Way::In]) => {
            format!("The link from {from} to {to}")
        }
        ([one, other], _) => format!("The link between {one} and {other}"),
    };
    match charge.part {
        Part::Everything { .. } => format!("Every link {between}"),
        Part::Inside(host) => format!("On {}, the way {between}", names[host]),
        Part::Host(host) => names[host].clone(),
        Part::Gpu(spot) => spot.name(names),
        Part::Hosts(one, other) => link([one, other].map(|host| Spot { host, gpu: None })),
        Part::Link(one, other) => link([one, other]),
    }
}

/// Such as `a fifth`, or `64%`.
pub(super) fn fraction(share: f64) -> String {
    let words = ["half", "a third", "a quarter", "a fifth", "a sixth", "a seventh", "an eighth"];
    let parts = (2..).zip(words).chain([(10, "a tenth")]);
    let mut near = parts.filter(|&(parts, _)| (share * f64::from(parts) - 1.0).abs() < 0.08);
    match near.next() {
        Some((_, word)) => word.into(),
        None if share < 0.01 => "less than 1%".into(),
        None => format!("{:.0}%", 100.0 * share),
    }
}

fn remedy(charge: &Charge, ailment: &Ailment) -> &'static str {
    let is_networked = charge.kind.leaves_the_host();
    match (ailment, charge.part) {
        (Ailment::WrongBytes(_), _) => {
            "Put no work on it. Look for memory and PCIe errors in `dmesg` on both ends, and for an \
             IOMMU or ACS setting that differs from the others'."
        }
        (Ailment::Broken(_), _) if is_networked => {
            "Check the ports, addresses, routes, MTU and firewall on that way. Data takes TCP ports \
             that the kernel chooses."
        }
        (Ailment::Staged(_), _) if is_networked => {
            "Compare its GPU and NIC drivers with the others', and see that dma-buf or the vendor's \
             peer-memory module is there."
        }
        (Ailment::Broken(_) | Ailment::Staged(_), _) => {
            "Run `lanebench p2p` on that host, which says what stands in the way, and read `dmesg`."
        }
        (Ailment::Slow(Yardstick::Link, ..), Part::Everything { .. } | Part::Hosts(..))
            if is_networked =>
        {
            "If the rate is right, the hosts may be the limit: raise --num_threads, or try another \
             --backend. Otherwise look at the switch and the MTU, or correct --link_rate."
        }
        (_, Part::Everything { .. }) => {
            "No one part stands out, so look at what all share: the model, firmware and drivers, the \
             switches, and whether the goal suits this hardware."
        }
        (_, Part::Hosts(..) | Part::Link(..)) if is_networked => {
            "Check the cables and switch ports on the way between the two. With only two hosts, it \
             may also be the NIC of either."
        }
        _ if is_networked => {
            "Check that NIC, its cable and its switch port: the negotiated rate, the error counters \
             (`ethtool -S`), its PCIe link, and traffic shaping (`tc qdisc show`)."
        }
        _ => {
            "Check the width and speed of the PCIe link under load (`lspci -vv`), the slot, any bridge \
             between the GPUs, and whether something else uses them."
        }
    }
}
