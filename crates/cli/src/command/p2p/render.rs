//! The report that people read. Devices go by their positions, which keeps a matrix narrow.

use lanebench_engine::{ProviderInfo, Vendor};

use super::reasons::grouped;
use crate::report::{figure, grid, indented};
use crate::result::reach::{Device, FIGURES, Pair, Reach};
use crate::settings::name_of;

/// With more devices, a line for each pair is too long to read, and each figure gets a matrix.
const MAX_LISTED_DEVICES: usize = 4;

pub(super) fn report(reach: &Reach, providers: &[(Vendor, ProviderInfo)]) -> String {
    if reach.devices.is_empty() {
        let problems = providers.iter().filter_map(|(vendor, provider)| {
            Some(indented(&format!("  {:<12}", vendor.name()), provider.problem.as_ref()?))
        });
        return section("No GPU was found, so there are no pairs.", problems.collect());
    }
    let failures = grouped(reach, |pair| pair.failure.as_deref())
        + &device_remarks(reach, " and the host", |device| device.failure.as_deref());
    let mut sections = vec![
        section("Devices", devices(reach)),
        section("PCIe", tree(reach) + &device_remarks(reach, "", |it| it.link_warning.as_deref())),
        section("Access, from the row's device to the column's", access(reach)),
        section("Reasons", reasons(reach)),
    ];
    sections.extend(figures(reach));
    sections.push(section("Failures", failures));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn section(heading: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("{heading}\n{body}") }
}

fn devices(reach: &Reach) -> String {
    let rows = reach.devices.iter().enumerate().map(|(index, device)| {
        let Device { info, placement, to_host_gb_s, from_host_gb_s, .. } = device;
        let mut name = vec![info.name.clone()];
        name.extend(info.integrated.then(|| "integrated".into()));
        name.extend(info.parent.map(|parent| format!("part of {parent}")));
        name.extend(
            placement.physical_function.iter().map(|it| format!("virtual function of {it}")),
        );
        let (up, down) = (figure(*to_host_gb_s), figure(*from_host_gb_s));
        vec![index.to_string(), info.id.to_string(), name.join(", "), up, down]
    });
    table(&["#", "Id", "Name", "GB/s to host", "From host"], rows, 3)
}

fn tree(reach: &Reach) -> String {
    fn known(fact: Option<impl ToString>) -> String {
        fact.map_or("-".into(), |fact| fact.to_string())
    }
    let rows = reach.devices.iter().enumerate().map(|(index, Device { info, placement, .. })| {
        let path = placement.root.iter().chain(&placement.switches).chain(&info.pci_address);
        let path = path.map(String::as_str).collect::<Vec<_>>().join(" > ");
        vec![
            index.to_string(),
            known(placement.max_link),
            known(placement.numa_node),
            known(placement.nearest_nic.as_ref()),
            known(placement.iommu.map(name_of)),
            known(placement.acs_redirects.map(|on| if on { "on" } else { "off" })),
            known(Some(path).filter(|path| !path.is_empty())),
        ]
    });
    let headings = ["#", "Best link", "NUMA", "NIC", "IOMMU", "ACS", "Root > switches > device"];
    table(&headings, rows, headings.len())
}

fn device_remarks(reach: &Reach, subject: &str, remark: fn(&Device) -> Option<&str>) -> String {
    let remarks = reach.devices.iter().enumerate().filter_map(|(index, device)| {
        Some(indented("  - ", &format!("{index}{subject}: {}", remark(device)?)))
    });
    remarks.collect()
}

fn access(reach: &Reach) -> String {
    let has_atomics = |pair: &Pair| pair.atomics == Some(true);
    let mut legend = reach.legend();
    legend
        .extend(reach.pairs.iter().any(has_atomics).then(|| "+: atomics are claimed too.".into()));
    matrix(reach, |pair| format!("{}{}", pair.symbol(), if has_atomics(pair) { '+' } else { ' ' }))
        + &indented("  ", &legend.join(" "))
}

fn reasons(reach: &Reach) -> String {
    if let [pair] = &reach.pairs[..] {
        return indented("  - ", &format!("there is only one device, and {}", pair.reason));
    }
    grouped(reach, |pair| (pair.from != pair.to).then_some(&pair.reason))
}

fn figures(reach: &Reach) -> Vec<String> {
    let measured =
        FIGURES.into_iter().filter(|(_, value)| reach.pairs.iter().any(|it| value(it).is_some()));
    let (headings, values): (Vec<_>, Vec<_>) = measured.unzip();
    if reach.devices.len() > MAX_LISTED_DEVICES || values.is_empty() {
        let each = headings.iter().zip(values);
        return each
            .map(|(it, value)| section(it, matrix(reach, |pair| figure(value(pair)))))
            .collect();
    }
    let rows = reach.pairs.iter().map(|pair| {
        let ends = [pair.from, pair.to].map(|id| id.to_string());
        ends.into_iter().chain(values.iter().map(|value| figure(value(pair)))).collect()
    });
    vec![section("Speed", table(&[&["From", "To"], &headings[..]].concat(), rows, 2))]
}

fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>, labels: usize) -> String {
    let headings = headings.iter().map(|&heading| heading.into()).collect();
    grid(&[headings].into_iter().chain(rows).collect::<Vec<_>>(), labels, 2)
}

fn matrix(reach: &Reach, cell: impl Fn(&Pair) -> String) -> String {
    let all = || 0..reach.devices.len();
    let heading = [String::new()].into_iter().chain(all().map(|to| format!("{to:>3} ")));
    let rows = all().map(|from| {
        let label = format!("{from:<2} {}", reach.devices[from].info.id);
        [label].into_iter().chain(all().map(|to| cell(reach.pair(from, to)))).collect()
    });
    grid(&[heading.collect()].into_iter().chain(rows).collect::<Vec<_>>(), 1, 1)
}
