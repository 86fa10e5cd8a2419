//! What the rows and the topology show. Each finding appears only with its evidence.

use super::flags::Request;
use super::ladder::{Rung, worst_spread};
use super::paths::{End, label};
use super::site::Site;
use super::{network, nics};
use crate::report::figure;
use crate::result::{Finding, Row, Setback, backend_of, path_of};
use crate::settings::format_size;

/// How many times faster another backend must be for a change to be worth advising.
const WORTH_CHANGING: f64 = 1.25;
/// The share of a link's rate that is left for data, with some room for noise.
const FULL_LINK: f64 = 0.8;
/// The share of unstable rows above which a survey as a whole is in doubt.
const NOISY_SHARE: f64 = 1.0 / 3.0;

/// How many times as long a decode step must take for that to be more than noise.
const SLOWED: f64 = 1.2;

fn finding(summary: String, evidence: String, remedy: &str) -> Finding {
    Finding { summary, evidence, remedy: remedy.into() }
}

/// The gravest come first.
pub(super) fn all(rows: &[Row], failures: &[Setback], sites: &[Site]) -> Vec<Finding> {
    let rungs: Vec<_> = Rung::all(rows).collect();
    let automatic = || rungs.iter().copied().filter(|rung| rung.is_automatic());
    let mut found = Vec::from_iter(rungs.iter().copied().filter_map(wrong_bytes));
    found.extend(failed(failures));
    found.extend(rungs.iter().copied().filter_map(network::above_link));
    found.extend(automatic().filter_map(|rung| network::asymmetry(rung, &rungs)));
    found.extend(noise(rows));
    found.extend(sites.iter().filter_map(|site| slow_link(site, rows)));
    found.extend(sites.iter().filter_map(distant_nic));
    found.extend(nics::idle_or_slow(&rungs));
    found.extend(automatic().filter_map(staged));
    found.extend(automatic().filter_map(slows_a_model));
    found
        .extend(automatic().filter(|rung| !network::is_slow_way(*rung, &rungs)).filter_map(on_tcp));
    found.extend(page_cache(rows));
    found.extend(automatic().filter_map(|rung| outrun(rung, &rungs)));
    found.extend(descriptors(&rungs));
    found
}

fn wrong_bytes(rung: Rung) -> Option<Finding> {
    let wrong = rung.0.iter().find_map(|row| row.failure.clone())?;
    Some(finding(
        format!("{} delivers wrong bytes from {}", rung.name(), rung.path()),
        wrong,
        "Do not use it there. `lanebench selftest` and `lanebench p2p` narrow the fault down.",
    ))
}

/// One finding for each backend, with its first error.
fn failed(failures: &[Setback]) -> Vec<Finding> {
    let of_backend = |(index, first): (usize, &Setback)| {
        let is_same = |other: &&Setback| other.backend == first.backend;
        let paths: Vec<_> = failures.iter().filter(is_same).map(|it| &it.path[..]).collect();
        failures[..index].iter().find(is_same).is_none().then(|| {
            finding(
                format!("The backend {} failed from {}", first.backend, paths.join(", ")),
                first.error.clone(),
                "Use another backend there, or repeat it alone with `lanebench run`.",
            )
        })
    };
    failures.iter().enumerate().filter_map(of_backend).collect()
}

fn noise(rows: &[Row]) -> Option<Finding> {
    let unstable = rows.iter().filter(|row| row.unstable).count();
    let known = rows.iter().filter(|row| row.spread.is_some()).count();
    let worst = worst_spread(rows)?;
    (unstable as f64 > NOISY_SHARE * known as f64).then(|| {
        finding(
            "The survey was too noisy to show small differences".into(),
            format!(
                "The speed drifted in {unstable} of {known} rows that were long enough to tell, by \
                 up to {:.0}%.",
                100.0 * worst
            ),
            "Stop other work on the machine, or give a longer --duration.",
        )
    })
}

fn slow_link(site: &Site, rows: &[Row]) -> Option<Finding> {
    let (link, max) = site.link.zip(site.max_link).filter(|(now, max)| now.gb_s() < max.gb_s())?;
    let gpu = End::Gpu(site.gpu.id);
    let across = [label(End::Host, gpu), label(gpu, End::Host)];
    let rows = rows.iter().filter(|row| across.iter().any(|path| path == path_of(row)));
    // Without traffic the link may merely be idle, and more traffic than it can carry refutes it.
    let best = rows.filter_map(|row| row.bandwidth_gb_s).reduce(f64::max)?;
    (best <= link.gb_s()).then(|| {
        finding(
            format!("The PCIe link of {gpu} is trained low"),
            format!(
                "Right after transfers it ran at {link} ({} GB/s), and it can do {max} ({} GB/s). \
                 The best transfer reached {} GB/s.",
                figure(link.gb_s()),
                figure(max.gb_s()),
                figure(best)
            ),
            if link.width < max.width {
                "Check the slot, the riser and the firmware's lane settings."
            } else {
                "Check the firmware's PCIe generation, the riser and the GPU's power management."
            },
        )
    })
}

fn distant_nic(site: &Site) -> Option<Finding> {
    let (gpu, node) = (site.gpu.id, site.numa_node?);
    let elsewhere = |(nic, at): &(String, Option<u32>)| {
        at.filter(|&at| at != node).map(|at| format!("{nic} on node {at}"))
    };
    let nics = site.nics.iter().map(elsewhere).collect::<Option<Vec<_>>>()?;
    (!nics.is_empty()).then(|| {
        finding(
            format!("{gpu} and its NIC are on different NUMA nodes"),
            format!("{gpu} is on node {node}, and {}.", nics.join(", ")),
            "For traffic between hosts, pair a GPU and a NIC of one node, or move one of the cards.",
        )
    })
}

fn staged(rung: Rung) -> Option<Finding> {
    let row = rung.row(Request::Large).filter(|row| row.route.staged)?;
    Some(finding(
        format!("Data from {} is staged through host memory", rung.path()),
        format!(
            "{} reached {} GB/s; {}.",
            rung.name(),
            figure(row.bandwidth_gb_s),
            row.route.reason
        ),
        "Between GPUs, `lanebench p2p` shows which pairs have direct access. Between hosts, it \
         takes an RDMA NIC and a library that can register GPU memory.",
    ))
}

fn slows_a_model(rung: Rung) -> Option<Finding> {
    let row = rung.row(Request::Scattered)?;
    let cost = row.service.beside_compute.filter(|cost| cost.slowdown > SLOWED)?;
    Some(finding(
        format!("Transfers from {} would slow a model on the GPU", rung.path()),
        format!(
            "While {} moves scattered blocks without a pause, {}.",
            row.route.name,
            cost.words()
        ),
        "Try `lanebench run --beside_compute` with your own --rate, and then with --gpu_units 4 or \
         --gpu_copy engine.",
    ))
}

fn on_tcp(rung: Rung) -> Option<Finding> {
    let row = rung.row(Request::Large).filter(|row| row.route.name.contains("tcp"))?;
    let share = row.bandwidth_gb_s.zip(row.limit_gb_s.filter(|_| row.limit_is_link));
    let remedy = match share.map(|(speed, link)| speed / link) {
        // No transport gets more out of a link that is full.
        Some(FULL_LINK..) => return None,
        Some(_) => {
            "With RDMA NICs, install libfabric or UCX on both hosts. Without, try `lanebench run` with \
                    more --tcp_connections, or several NICs in --device_list."
        }
        None => {
            "With RDMA NICs, install libfabric or UCX on both hosts. Give --link_rate \
                 to learn whether TCP already fills the link."
        }
    };
    Some(finding(
        format!("Data from {} falls back to TCP", rung.path()),
        format!(
            "{} reached {} GB/s; {}.",
            row.route.name,
            figure(row.bandwidth_gb_s),
            row.route.reason
        ),
        remedy,
    ))
}

fn page_cache(rows: &[Row]) -> Option<Finding> {
    let row = rows.iter().find(|row| row.storage.is_some_and(|io| io.page_cache))?;
    Some(finding(
        "The figures for files are those of memory".into(),
        format!(
            "The page cache served {} from {} despite direct I/O.",
            backend_of(row),
            path_of(row)
        ),
        "Give a --filepath on the device that you want to measure.",
    ))
}

fn outrun(automatic: Rung, rungs: &[Rung]) -> Option<Finding> {
    let usual = automatic.row(Request::Large)?;
    let rivals =
        rungs.iter().filter(|rung| rung.path() == automatic.path() && !rung.is_above_link());
    let best = rivals
        .filter(|&&rung| {
            automatic.is_outrun_by(Request::Large, (rung, Request::Large), WORTH_CHANGING)
        })
        .filter_map(|rung| rung.row(Request::Large))
        .max_by(|a, b| {
            a.bandwidth_gb_s.unwrap_or(0.0).total_cmp(&b.bandwidth_gb_s.unwrap_or(0.0))
        })?;
    Some(finding(
        format!("{} is faster than the automatic choice from {}", backend_of(best), path_of(best)),
        format!(
            "With a large block it reached {} GB/s, and {} {} GB/s.",
            figure(best.bandwidth_gb_s),
            backend_of(usual),
            figure(usual.bandwidth_gb_s)
        ),
        &format!("Use --worker_type {} --backend {}.", best.worker, best.backend),
    ))
}

/// One finding for each backend whose scattered request spends more time on descriptors than on bytes.
fn descriptors(rungs: &[Rung]) -> Vec<Finding> {
    let mut cases: Vec<_> =
        rungs.iter().filter_map(|&rung| Some((rung.name(), descriptor_cost(rung)?))).collect();
    cases.sort_by_key(|&(name, _)| name);
    let of_backend = |cases: &[(&str, String)]| {
        finding(
            format!("The cost of each descriptor dominates scattered requests on {}", cases[0].0),
            Vec::from_iter(cases.iter().map(|(_, evidence)| &evidence[..])).join(" "),
            "Use larger pages, keep a request's pages next to each other, or take a backend whose \
             scattered figure is higher.",
        )
    };
    cases.chunk_by(|a, b| a.0 == b.0).map(of_backend).collect()
}

fn descriptor_cost(rung: Rung) -> Option<String> {
    let (large, scattered) = (rung.row(Request::Large)?, rung.row(Request::Scattered)?);
    let (whole, in_blocks) = (large.bandwidth_gb_s?, scattered.bandwidth_gb_s?);
    let block = scattered.block_size;
    let extra_us = block as f64 * (1.0 / in_blocks - 1.0 / whole) / 1e3;
    rung.is_outrun_by(Request::Scattered, (rung, Request::Large), 2.0).then(|| {
        format!(
            "From {}: {} GB/s against {} in one block, so {} us for each {}.",
            rung.path(),
            figure(in_blocks),
            figure(whole),
            figure(extra_us),
            format_size(block as u64)
        )
    })
}
