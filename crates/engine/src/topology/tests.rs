use std::fs;

use lanebench_test_drivers::Sysfs;
use proptest::prelude::*;

use super::peer::{End, explain};
use super::sysfs::Function;
use super::*;
use crate::device::PeerAnswer;
use crate::memory::Vendor;

/// Two GPUs behind a switch, a third on another port of that root, and a fourth under another root.
const SWITCHED: &str = "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:00.0/0000:03:00.0";
const SIBLING: &str = "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:01.0/0000:04:00.0";
const DIRECT: &str = "pci0000:00/0000:00:02.0/0000:05:00.0";
const FAR: &str = "pci0000:80/0000:80:01.0/0000:81:00.0";

fn machine() -> Sysfs {
    Sysfs::with([SWITCHED, SIBLING, DIRECT, FAR])
}

fn placement_in(machine: &Sysfs, path: &str) -> Placement {
    Topology::at(machine.root()).placement(&gpu(0, path))
}

fn reason_in(
    machine: &Sysfs,
    from: &DeviceInfo,
    to: &DeviceInfo,
    answer: Option<PeerAnswer>,
) -> String {
    let end = |info| End { info, at: Topology::at(machine.root()).placement(info) };
    let explained = explain(&end(from), &end(to), answer);
    assert_eq!(explained.access, answer.is_some_and(|answer| answer.access));
    explained.reason
}

fn address(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

pub(super) fn gpu(index: usize, path: &str) -> DeviceInfo {
    DeviceInfo {
        id: DeviceId { vendor: Vendor::LevelZero, index },
        name: "GPU".into(),
        uuid: [0; 16],
        driver: 0,
        parent: None,
        generation: Some("20.1".into()),
        memory_bytes: None,
        cache_bytes: None,
        pci_address: Some(address(path).into()),
        integrated: false,
        dma_buf: true,
        engines: Vec::new(),
    }
}

fn pcie(speed_gt_s: f64, width: u32) -> Option<PcieLink> {
    Some(PcieLink { speed_gt_s, width })
}

const YES: Option<PeerAnswer> = Some(PeerAnswer { access: true, atomics: None, fabric: None });
const NO: Option<PeerAnswer> = Some(PeerAnswer { access: false, atomics: None, fabric: None });

#[test]
fn rates_follow_each_generations_coding() {
    let speeds = ["2.5 GT/s", "5 GT/s", "8.0 GT/s PCIe", "32.0 GT/s PCIe", "64.0 GT/s PCIe"];
    let rates = speeds.map(|speed| format!("{:.2}", PcieLink::parse(speed, "16").unwrap().gb_s()));
    assert_eq!(rates, ["4.00", "8.00", "15.75", "63.02", "121.00"]);
    for (speed, width) in [("Unknown", "16"), ("inf GT/s", "1"), ("8 GT/s", "0"), ("8 GT/s", "255")]
    {
        assert_eq!(PcieLink::parse(speed, width), None);
    }
}

#[test]
fn a_device_is_placed_in_the_tree() {
    let machine = machine();
    machine.set(SWITCHED, "numa_node", "1\n");
    machine.set(SWITCHED, "iommu_group/type", "identity\n");
    let expected = Placement {
        root: Some("pci0000:00".into()),
        switches: vec!["0000:01:00.0".into()],
        link: pcie(16.0, 16),
        max_link: pcie(16.0, 16),
        numa_node: Some(1),
        iommu: Some(Iommu::Passthrough),
        ..Placement::default()
    };
    assert_eq!(placement_in(&machine, SWITCHED), expected);
    assert_eq!(expected.link_warning(), None);
    assert!(placement_in(&machine, DIRECT).switches.is_empty());
}

#[test]
fn the_slowest_link_on_the_path_counts() {
    let machine = machine();
    machine.set_link("0000:00:01.0", "max", 8.0, 16);
    machine.set_link("0000:01:00.0", "current", 8.0, 4);
    let placement = placement_in(&machine, SWITCHED);
    assert_eq!((placement.link, placement.max_link), (pcie(8.0, 4), pcie(8.0, 16)));
    let warning = placement.link_warning().unwrap();
    assert!(warning.contains("8 GT/s x4, below its maximum of 8 GT/s x16; check the slot"));

    machine.set_link(DIRECT, "current", 2.5, 16);
    assert!(placement_in(&machine, DIRECT).link_warning().unwrap().contains("idle"));
}

#[test]
fn the_nominal_link_inside_a_card_does_not_count() {
    let machine = machine();
    machine.set_link(SWITCHED, "current", 2.5, 1);
    assert_eq!(placement_in(&machine, SWITCHED).link, pcie(2.5, 1));
    machine.set_link(SWITCHED, "max", 2.5, 1);
    let placement = placement_in(&machine, SWITCHED);
    assert_eq!((placement.link, placement.max_link), (pcie(16.0, 16), pcie(16.0, 16)));
}

#[test]
fn a_virtual_function_has_the_link_of_its_card() {
    let machine = machine();
    machine.add_virtual_function("pci0000:00/0000:00:02.0/0000:05:00.1", DIRECT);
    let placement = placement_in(&machine, "0000:05:00.1");
    assert_eq!(placement.physical_function.as_deref(), Some("0000:05:00.0"));
    assert_eq!(placement.link, pcie(16.0, 16));
}

#[test]
fn what_cannot_be_read_is_unknown() {
    let machine = machine();
    assert_eq!(placement_in(&machine, "0000:99:00.0"), Placement::default());
    assert_eq!(placement_in(&machine, ".."), Placement::default());
    machine.set(SWITCHED, "numa_node", "-1\n");
    machine.set("0000:01:00.0", "current_link_speed", b"\xff");
    let placement = placement_in(&machine, SWITCHED);
    assert_eq!((placement.numa_node, placement.link, placement.iommu), (None, None, None));
    fs::create_dir_all(machine.root().join("kernel/iommu_groups")).unwrap();
    assert_eq!(placement_in(&machine, SWITCHED).iommu, Some(Iommu::Off));
}

#[test]
fn acs_is_read_from_the_configuration_space() {
    let machine = machine();
    let (port, redirects) = ("0000:00:02.0", || placement_in(&machine, DIRECT).acs_redirects);
    machine.set_acs(port, 0x1d);
    assert_eq!(redirects(), Some(true));
    machine.set_acs(port, 0x01);
    assert_eq!(redirects(), Some(false));
    let looping = 0x1001_0001_u32.to_le_bytes().repeat(1024);
    for (config, expected) in [(vec![0; 4096], Some(false)), (vec![0; 64], None), (looping, None)] {
        machine.set(port, "config", config);
        assert_eq!(redirects(), expected);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_link_has_a_plausible_rate_or_is_unknown(
        speed in "(-?[0-9]{1,3}(\\.[0-9])?(e-?[0-9]{1,3})?|inf|NaN) GT/s( PCIe)?",
        width in "-1|[0-9]{0,2}",
    ) {
        let rate = PcieLink::parse(&speed, &width).map(PcieLink::gb_s);
        prop_assert!(rate.is_none_or(|rate| (0.25..40_000.0).contains(&rate)), "{rate:?}");
    }

    #[test]
    fn acs_is_found_at_the_end_of_any_list_of_capabilities(
        places in prop::sample::subsequence(Vec::from_iter(0x21..0x200_usize), 0..6).prop_shuffle(),
        control: u8,
        readable in prop_oneof![Just(4096), 0..4096_usize],
    ) {
        let (mut config, mut at) = (vec![0; 4096], 0x100);
        for next in places.into_iter().map(|place| place * 8) {
            config[at..][..4].copy_from_slice(&((next as u32) << 20 | 1).to_le_bytes());
            at = next;
        }
        (config[at], config[at + 6]) = (0x0d, control);
        let port = Sysfs::with(["pci0000:00/0000:00:02.0"]);
        port.set("0000:00:02.0", "config", &config[..readable]);
        let found = Function::with_address(port.root(), "0000:00:02.0").unwrap().acs_redirects();
        prop_assert!(found == Some(control & 0x2c != 0) || (found.is_none() && readable < 4096));
    }
}

#[test]
fn the_nearest_nic_shares_the_most_of_the_path() {
    let machine = machine();
    let nearest = |path| placement_in(&machine, path).nearest_nic;
    fs::create_dir_all(machine.root().join("class/net/lo")).unwrap();
    assert_eq!(nearest(SWITCHED), None);
    machine.add_nic("net/eth0", "pci0000:80/0000:80:02.0/0000:82:00.0/virtio0");
    machine.add_nic("net/eth1", "pci0000:00/0000:00:03.0/0000:06:00.0");
    assert_eq!(nearest(SWITCHED).unwrap(), "eth1");
    for name in ["net/eth2", "infiniband/mlx5_0"] {
        machine.add_nic(name, "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:02.0/0000:07:00.0");
    }
    assert_eq!(nearest(SWITCHED).unwrap(), "mlx5_0");
    assert_eq!(nearest(FAR).unwrap(), "eth0");
}

#[test]
fn each_answer_is_explained() {
    let machine = machine();
    let first = gpu(0, SWITCHED);
    let near = gpu(1, SIBLING);
    let older = DeviceInfo { generation: Some("12.55".into()), ..gpu(1, FAR) };
    let related = DeviceInfo { generation: Some("20.2".into()), ..near.clone() };
    let integrated = DeviceInfo { integrated: true, ..near.clone() };
    let tile = DeviceInfo { parent: Some(first.id), pci_address: None, ..near.clone() };
    let other = DeviceInfo { id: "cuda:0".parse().unwrap(), ..near.clone() };
    let fabric = Some(PeerAnswer { access: true, atomics: Some(true), fabric: Some(true) });
    for (to, answer, expected) in [
        (&first, YES, "a device is its own peer"),
        (&tile, YES, "allows access: both are parts of one card"),
        (&gpu(1, SWITCHED), NO, "denies access, although both are parts of one card"),
        (&gpu(1, FAR), fabric, "allows access: a fabric link joins them"),
        (&near, YES, "allows access: both are under PCIe switch 0000:01:00.0"),
        (&gpu(1, DIRECT), YES, "allows access: both are under PCIe root pci0000:00"),
        (&gpu(1, FAR), NO, "different PCIe roots (pci0000:00 and pci0000:80); move the cards"),
        (&older, NO, "different generations (20.1 and 12.55); use cards of one generation"),
        (&older, YES, "(20.1 and 12.55); Intel's guidance expects none"),
        (&related, NO, "switch 0000:01:00.0; use cards of one model"),
        (&integrated, NO, "one is integrated and the other discrete"),
        (&near, NO, "where Intel's guidance expects it; try a newer driver"),
        (&gpu(1, "0000:99:00.0"), NO, "their place in the PCIe tree is unknown"),
        (&near, None, "belong to different drivers"),
        (&other, None, "they are of different vendors"),
    ] {
        let reason = reason_in(&machine, &first, to, answer);
        assert!(reason.contains(expected), "{reason:?} lacks {expected:?}");
    }
}

#[test]
fn settings_of_the_machine_are_named_only_when_seen() {
    let machine = machine();
    let [from, to] = [(0, SWITCHED), (1, SIBLING)].map(|(index, path)| DeviceInfo {
        id: DeviceId { vendor: Vendor::Cuda, index },
        ..gpu(index, path)
    });
    let denial = "the driver denies access, although both are under PCIe switch 0000:01:00.0;";
    assert_eq!(
        reason_in(&machine, &from, &to, NO),
        format!("{denial} try a newer driver and kernel")
    );

    machine.set_acs("0000:02:01.0", 0x0c);
    machine.set(SWITCHED, "iommu_group/type", "DMA-FQ\n");
    let reason = reason_in(&machine, &from, &to, NO);
    assert!(reason.contains("turn off ACS") && reason.contains("iommu=pt"), "{reason}");
    assert!(
        reason_in(&machine, &from, &to, YES).contains("ACS sends their traffic round by the root")
    );
}
