//! Explains a driver's answer about two devices. The answer itself always stands.

use serde::{Deserialize, Serialize};

use super::{Iommu, Placement};
use crate::device::{DeviceInfo, PeerAnswer};
use crate::memory::Vendor;

/// **For the benchmark.** What a driver claims about one device's access to another's memory. Only
/// a copy proves it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeerAccess {
    /// Whether copies can go directly, without host memory.
    pub access: bool,
    /// Whether atomic operations work too, if the driver tells.
    pub atomics: Option<bool>,
    /// Why, and what to change where something would help.
    pub reason: String,
}

pub(super) struct End<'a> {
    pub(super) info: &'a DeviceInfo,
    pub(super) at: Placement,
}

/// `answer` is `None` for devices that no one driver knows. The reason names neither device, so
/// that pairs which are alike get the same one.
pub(super) fn explain(from: &End, to: &End, answer: Option<PeerAnswer>) -> PeerAccess {
    let (a, b) = (from.info.id, to.info.id);
    let reason = match answer {
        None if a.vendor != b.vendor => "they are of different vendors".into(),
        None => "they belong to different drivers, which cannot share memory".into(),
        Some(_) if a == b => "a device is its own peer".into(),
        Some(answer) if answer.access => allowed(from, to, answer),
        Some(_) if a.vendor == Vendor::Neuron => {
            "a NeuronCore copies only its own memory and the host's".into()
        }
        Some(answer) => denied(from, to, answer),
    };
    let PeerAnswer { access, atomics, .. } = answer.unwrap_or_default();
    PeerAccess { access, atomics, reason }
}

fn allowed(from: &End, to: &End, answer: PeerAnswer) -> String {
    if let Some(bond) = bond(from, to, answer) {
        return format!("the driver allows access: {bond}");
    }
    let mut reason = String::from("the driver allows access");
    if let Some(obstacle) = obstacle(from, to) {
        reason += &format!(", although {}", obstacle.fact);
        if is_intel(from) {
            reason += "; Intel's guidance expects none, so trust only a verified copy";
        }
    } else if let Some(place) = meeting_place(from, to) {
        reason += &format!(": both are under {place}");
    }
    if redirects(from, to) && shared_switch(from, to).is_some() {
        reason += "; ACS sends their traffic round by the root, which is slower";
    }
    reason
}

fn denied(from: &End, to: &End, answer: PeerAnswer) -> String {
    let reason = if let Some(bond) = bond(from, to, answer) {
        format!(", although {bond}; try a newer driver")
    } else if let Some(Obstacle { fact, remedy }) = obstacle(from, to) {
        format!(": {fact}; {remedy}")
    } else if let Some(place) = meeting_place(from, to) {
        let alike = generations(from, to).is_some_and(|(first, second)| first == second);
        let expected = is_intel(from) && !from.info.integrated && alike;
        let guidance =
            if expected { " and of one generation, where Intel's guidance expects it" } else { "" };
        format!(", although both are under {place}{guidance}; {}", suspects(from, to))
    } else {
        format!(", and their place in the PCIe tree is unknown; {}", suspects(from, to))
    };
    format!("the driver denies access{reason}")
}

/// A connection that does not depend on the PCIe tree.
fn bond(from: &End, to: &End, answer: PeerAnswer) -> Option<&'static str> {
    let card = |end: &End| end.info.parent.unwrap_or(end.info.id);
    // Tiles that are listed as devices have no parent, but share an address.
    let address = &from.info.pci_address;
    if card(from) == card(to) || (address.is_some() && *address == to.info.pci_address) {
        Some("both are parts of one card")
    } else {
        (answer.fabric == Some(true)).then_some("a fabric link joins them")
    }
}

struct Obstacle {
    fact: String,
    remedy: &'static str,
}

/// What speaks against access. Moving a card cannot cure the first two, so they come first.
fn obstacle(from: &End, to: &End) -> Option<Obstacle> {
    if from.info.integrated != to.info.integrated {
        let fact = "one is integrated and the other discrete".into();
        return Some(Obstacle { fact, remedy: "use two discrete cards" });
    }
    if let Some((first, second)) = generations(from, to)
        && first.split('.').next() != second.split('.').next()
    {
        let fact = format!("they are of different generations ({first} and {second})");
        return Some(Obstacle { fact, remedy: "use cards of one generation" });
    }
    let (first, second) = from.at.root.as_ref().zip(to.at.root.as_ref())?;
    (first != second).then(|| Obstacle {
        fact: format!("they are under different PCIe roots ({first} and {second})"),
        remedy: "move the cards to slots under one root or switch",
    })
}

/// Each is `architecture.release`. Cards of one generation often differ in the release.
fn generations<'a>(from: &End<'a>, to: &End<'a>) -> Option<(&'a str, &'a str)> {
    from.info.generation.as_deref().zip(to.info.generation.as_deref())
}

/// The lowest point that two devices under one root have in common.
fn meeting_place(from: &End, to: &End) -> Option<String> {
    let root = from.at.root.as_ref().filter(|_| from.at.root == to.at.root)?;
    Some(match shared_switch(from, to) {
        Some(switch) => format!("PCIe switch {switch}"),
        None => format!("PCIe root {root}"),
    })
}

fn shared_switch<'a>(from: &'a End, to: &End) -> Option<&'a String> {
    from.at.switches.iter().rfind(|switch| to.at.switches.contains(switch))
}

/// What to look at when the layout does not explain a refusal.
fn suspects(from: &End, to: &End) -> String {
    let either = |test: fn(&Placement) -> bool| test(&from.at) || test(&to.at);
    let unlike = generations(from, to).is_some_and(|(first, second)| first != second);
    let suspects = [
        (unlike, "use cards of one model"),
        (either(|at| at.physical_function.is_some()), "use whole cards, not virtual functions"),
        (redirects(from, to), "turn off ACS redirection on the bridges above them"),
        (either(|at| at.iommu == Some(Iommu::Translated)), "boot with iommu=pt"),
        (true, "try a newer driver and kernel"),
    ];
    let found: Vec<_> = suspects.iter().filter(|(seen, _)| *seen).map(|(_, cure)| *cure).collect();
    found.join(", or ")
}

fn redirects(from: &End, to: &End) -> bool {
    from.at.acs_redirects == Some(true) || to.at.acs_redirects == Some(true)
}

fn is_intel(end: &End) -> bool {
    end.info.id.vendor == Vendor::LevelZero
}
