//! What is wrong with the hosts themselves: those that are missing, and those that lack GPUs or a
//! working driver.

use std::collections::BTreeMap;

use crate::result::Finding;
use crate::result::acceptance::Member;

/// A finding names no more than this many hosts.
const MAX_LISTED: usize = 16;

pub(super) fn findings(hosts: &[Member]) -> Vec<Finding> {
    let names = Member::names(hosts);
    let lost = hosts.iter().filter_map(|host| lost(host, &names[host.rank]));
    let driverless = hosts.iter().filter(|host| !host.driver_failures.is_empty()).map(|host| Finding {
        summary: format!("A GPU driver of {} does not start", names[host.rank]),
        evidence: format!("{}.", host.driver_failures.join(". ")),
        remedy: "Run `lanebench devices` there and read `dmesg`. If the host does not need that driver, \
                 take its library out of the search path, or name the devices with --gpus."
            .into(),
    });
    absent(hosts)
        .into_iter()
        .chain(lost)
        .chain(driverless)
        .chain(short_of_gpus(hosts, &names))
        .collect()
}

/// Of one that arrived, and was not measured to the end.
fn lost(host: &Member, name: &str) -> Option<Finding> {
    let (own_name, problem) = host.host.as_ref().zip(host.problem.as_ref())?;
    let (summary, remedy) = match host.shares_host_with {
        Some(_) => (
            format!("{own_name} has a process too many, so a host is missing"),
            "Start one process on each host, as with `srun --ntasks-per-node=1`.",
        ),
        None => (
            format!("{name} dropped out"),
            "Read its own output and its `dmesg`, and check again once it is back.",
        ),
    };
    let evidence = format!("It is rank {}, and {problem}.", host.rank);
    Some(Finding { summary, evidence, remedy: remedy.into() })
}

fn absent(hosts: &[Member]) -> Option<Finding> {
    let absent = Vec::from_iter(hosts.iter().filter(|host| host.host.is_none()));
    let mut ranks =
        Vec::from_iter(absent.iter().take(MAX_LISTED).map(|host| host.rank.to_string()));
    ranks.extend(
        (absent.len() > MAX_LISTED).then(|| format!("and {} more", absent.len() - MAX_LISTED)),
    );
    let (noun, pronoun) = if absent.len() == 1 { ("Rank", "It") } else { ("Ranks", "They") };
    Some(Finding {
        summary: format!("{noun} {} never arrived", ranks.join(", ")),
        evidence: format!("{pronoun} {}.", absent.first()?.problem.as_ref()?),
        remedy: "See which host the matrix lacks, and that it started, has the same secret and \
                 reaches that address; or raise --join_timeout."
            .into(),
    })
}

/// Those with fewer than is commonest among the hosts that have any.
fn short_of_gpus(hosts: &[Member], names: &[String]) -> Vec<Finding> {
    let present = || hosts.iter().filter(|host| host.problem.is_none());
    let mut counts = BTreeMap::new();
    for host in present().filter(|host| !host.devices.is_empty()) {
        *counts.entry(host.devices.len()).or_insert(0) += 1;
    }
    let Some((usual, owners)) = counts.into_iter().max_by_key(|&(gpus, hosts)| (hosts, gpus))
    else {
        return Vec::new();
    };
    let finding = |host: &Member| {
        let mut evidence = format!("{owners} of the {} hosts found {usual}.", present().count());
        evidence.extend(host.remarks.iter().map(|remark| format!(" Here, {remark}.")));
        Finding {
            summary: format!(
                "{} has {} of the {usual} GPUs that others have",
                names[host.rank],
                host.devices.len()
            ),
            evidence,
            remedy:
                "Run `lanebench devices` there, and see which GPUs the job is given. Check hosts \
                     of different builds apart."
                    .into(),
        }
    };
    let is_unexplained = |host: &&Member| host.driver_failures.is_empty();
    present()
        .filter(|host| host.devices.len() < usual)
        .filter(is_unexplained)
        .map(finding)
        .collect()
}
