//! `p2p` on emulated machines, and what `run` says of the same pairs.

use lanebench_test_drivers::level_zero::{Card, LEGACY_DRIVER, LevelZero, Loader};
use lanebench_test_drivers::{
    Emulation, Faults, GpuConfig, Installed, NeuronConfig, PeerFault, Sysfs,
};
use serde_json::{Value, json};

use crate::support::{Ended, SMALL, VRAM, on};

const PROVE: &str = "p2p --block_size 16K --duration 1ms --json -";
const QUERY: &str = "p2p --query_only --json -";
const FIGURES: [&str; 3] = ["bandwidth_gb_s", "read_gb_s", "latency_us"];

/// The card on `bus`, in a slot of its own under `root`.
fn slot(root: u8, bus: u8) -> String {
    format!("pci0000:{root:02x}/0000:{root:02x}:{:02x}.0/0000:{bus:02x}:00.0", bus % 32)
}

fn intel(config: &LevelZero, sysfs: &Sysfs) -> Option<Emulation> {
    let emulation = Emulation::new().level_zero(&Loader::debian()?, config);
    Some(emulation.env("LANEBENCH_SYSFS_ROOT", sysfs.root()))
}

fn one_root() -> Sysfs {
    Sysfs::with((0x10..0x14).map(|bus| slot(0, bus)))
}

/// Denies access between cards of different groups.
fn split(cards: Vec<Card>, group_of: fn(usize) -> usize) -> LevelZero {
    let all = || 0..cards.len();
    let pairs = all().flat_map(|from| all().map(move |to| (from, to)));
    let denied = pairs.filter(|&(from, to)| group_of(from) != group_of(to)).collect();
    LevelZero { denied, ..LevelZero::of(cards) }
}

/// The result, and the report that goes to stderr beside it.
struct Found(Value, String);

impl Found {
    fn of(ended: Ended) -> Self {
        assert!(ended.stderr.lines().all(|line| line.len() <= 100 || line.starts_with("error")));
        Self(ended.json(), ended.stderr)
    }

    fn on(drivers: &Installed, words: &str) -> Self {
        Self::of(on(drivers, words).succeeded())
    }

    fn pair(&self, from: usize, to: usize) -> &Value {
        let id = |device: usize| &self.0["devices"][device]["id"];
        let mut pairs = self.0["pairs"].as_array().unwrap().iter();
        pairs.find(|pair| pair["from"] == *id(from) && pair["to"] == *id(to)).unwrap()
    }

    /// Checks the claim, the proof, and that only a proved pair has figures.
    #[track_caller]
    fn expect(&self, from: usize, to: usize, access: bool, verified: Option<bool>, words: &str) {
        let pair = self.pair(from, to);
        assert_eq!((&pair["access"], &pair["verified"]), (&json!(access), &json!(verified)));
        for figure in FIGURES {
            assert_eq!(is_measured(&pair[figure]), verified == Some(true), "{pair:#}");
        }
        let said = &pair[if verified == Some(false) { "failure" } else { "reason" }];
        assert!(said.as_str().unwrap().contains(words), "{pair:#}");
    }

    /// Ignores how the words are spaced and wrapped.
    #[track_caller]
    fn shows(&self, words: &str) {
        let report = self.1.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(report.contains(words), "no {words:?} in:\n{}", self.1);
    }
}

fn is_measured(figure: &Value) -> bool {
    figure.as_f64().is_some_and(|figure| figure > 0.0)
}

#[test]
fn each_claim_is_proved_and_measured() {
    let sysfs = one_root();
    let mut machines = vec![Emulation::new().cuda(GpuConfig::default())];
    machines.push(Emulation::new().rocm(GpuConfig::default()));
    machines.extend(intel(&LevelZero::with_cards(2), &sysfs));
    for drivers in machines.into_iter().map(Emulation::install) {
        let found = Found::on(&drivers, PROVE);
        assert_eq!((&found.0["schema"], &found.0["status"]), (&json!(1), &json!("complete")));
        for (from, to) in [(0, 1), (1, 0)] {
            found.expect(from, from, true, Some(true), "its own peer");
            found.expect(from, to, true, Some(true), "the driver allows access");
            let (pair, device) = (found.pair(from, to), &found.0["devices"][from]);
            assert!(is_measured(&pair["both_ways_gb_s"]) && is_measured(&pair["staged_gb_s"]));
            assert!(is_measured(&device["to_host_gb_s"]) && is_measured(&device["from_host_gb_s"]));
        }
        found.shows("From To Write GB/s Staged GB/s Read GB/s Both ways GB/s Latency us");
        assert!(drivers.count("peer copy") > 0);
    }
}

#[test]
fn without_a_gpu_each_provider_says_why() {
    let drivers = Emulation::new().cuda(GpuConfig { devices: 0, ..GpuConfig::default() }).install();
    let found = Found::on(&drivers, PROVE);
    assert_eq!((&found.0["devices"], &found.0["pairs"]), (&json!([]), &json!([])));
    for words in ["No GPU was found", "neuron", "cuda", "rocm", "level-zero"] {
        found.shows(words);
    }
}

#[test]
fn one_gpu_is_measured_with_itself_and_the_host() {
    let drivers = Emulation::new().cuda(GpuConfig { devices: 1, ..GpuConfig::default() }).install();
    let found = Found::on(&drivers, PROVE);
    found.expect(0, 0, true, Some(true), "its own peer");
    assert!(is_measured(&found.0["devices"][0]["to_host_gb_s"]));
    found.shows("there is only one device");
}

#[test]
fn a_query_explains_generations_and_integrated_gpus_and_moves_nothing() {
    let older = |bus| Card { generation: (12, 55), ..Card::discrete(bus) };
    let cards = vec![Card::discrete(0x10), Card::discrete(0x11), older(0x12), Card::integrated()];
    let config = LevelZero { denied: vec![(0, 1), (0, 2), (0, 3)], ..LevelZero::of(cards) };
    let sysfs = one_root();
    let Some(drivers) = intel(&config, &sysfs).map(Emulation::install) else { return };
    let found = Found::on(&drivers, QUERY);
    found.expect(1, 0, true, None, "both are under PCIe root pci0000:00");
    found.expect(0, 1, false, None, "where Intel's guidance expects it; try a newer driver");
    found.expect(0, 2, false, None, "different generations (20.1 and 12.55)");
    found.expect(2, 0, true, None, "Intel's guidance expects none");
    found.expect(0, 3, false, None, "one is integrated and the other discrete");
    found.shows("0 level-zero:0 yes+ no no no");
    assert_eq!(drivers.count("zeMemAllocDevice") + drivers.count("zeContextCreate"), 0);
}

#[test]
fn tiles_and_fabric_links_bring_atomics() {
    let cards = [Card::two_tiles(0x10), Card::two_tiles(0x11), Card::two_tiles(0x12)];
    let config = LevelZero { fabric: vec![(0, 1)], ..LevelZero::of(cards) };
    let sysfs = one_root();
    let Some(emulation) = intel(&config, &sysfs) else { return };
    let drivers = emulation.env("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE").install();
    let found = Found::on(&drivers, QUERY);
    for (to, atomics, words) in [(1, true, "fabric"), (2, false, "root"), (3, true, "one card")] {
        found.expect(0, to, true, None, words);
        assert_eq!(found.pair(0, to)["atomics"], atomics);
    }
    found.shows("3 level-zero:3 Emulated Intel GPU, part of level-zero:0");

    let tiles = Found::on(&drivers, &format!("{PROVE} --gpus level-zero:3,level-zero:4"));
    assert_eq!(tiles.0["pairs"].as_array().unwrap().len(), 4);
    tiles.expect(0, 1, true, Some(true), "both are parts of one card");
}

#[test]
fn other_drivers_and_vendors_are_listed_and_reached_through_the_host() {
    let sysfs = one_root();
    let Some(emulation) = intel(&LevelZero::with_cards(1), &sysfs) else { return };
    let emulation = emulation.driver(LEGACY_DRIVER, &LevelZero::of([Card::integrated()]));
    let emulation = emulation.cuda(GpuConfig { devices: 1, ..GpuConfig::default() });
    let drivers = emulation.neuron(NeuronConfig::default()).install();
    let found = Found::on(&drivers, PROVE);
    found.expect(0, 1, false, None, "a NeuronCore copies only its own memory");
    found.expect(2, 3, false, None, "different vendors");
    found.expect(4, 3, false, None, "different drivers");
    assert!([(2, 3), (4, 3)].iter().all(|&(a, b)| is_measured(&found.pair(a, b)["staged_gb_s"])));
    assert!(is_measured(&found.0["devices"][1]["to_host_gb_s"]));
    found.shows("Staged GB/s 0 1 2 3 4");
    assert_eq!(drivers.count("zeDeviceCanAccessPeer"), 0);
}

#[test]
fn sixteen_devices_fit_a_terminal_and_share_their_reasons() {
    let sysfs = Sysfs::with((0x10..0x20).map(|bus| slot(if bus < 0x18 { 0 } else { 0x80 }, bus)));
    let config = split(LevelZero::with_cards(16).cards, |card| card / 8);
    let Some(drivers) = intel(&config, &sysfs).map(Emulation::install) else { return };
    let found = Found::on(&drivers, QUERY);
    assert_eq!(found.0["pairs"].as_array().unwrap().len(), 256);
    found.shows("among 8-15: the driver allows access: both are under PCIe root pci0000:80");
    found.shows("0-7 to 8-15: the driver denies access: they are under different PCIe roots");
    assert_eq!(found.1.matches("the driver denies").count(), 2);
}

#[test]
fn the_tree_is_shown_with_slow_links_and_virtual_functions() {
    let card = "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:00.0/0000:10:00.0";
    let sysfs = Sysfs::with([card]);
    sysfs.add_virtual_function(&card.replace("10:00.0", "10:00.1"), card);
    sysfs.add_nic("infiniband/mlx5_0", &slot(0, 0x22));
    sysfs.set_link("0000:01:00.0", "current", 16.0, 4);
    sysfs.set_acs("0000:02:00.0", 0x1d);
    sysfs.set(card, "numa_node", "1\n");
    sysfs.set(card, "iommu_group/type", "identity\n");
    let function = Card { pci_address: [0, 0x10, 0, 1], ..Card::discrete(0) };
    let config = LevelZero::of([Card::discrete(0x10), function]);
    let Some(drivers) = intel(&config, &sysfs).map(Emulation::install) else { return };
    let found = Found::on(&drivers, QUERY);
    found.shows("0 16 GT/s x16 1 mlx5_0 passthrough on pci0000:00 > 0000:01:00.0 > 0000:10:00.0");
    found.shows("0: the PCIe link runs at 16 GT/s x4, below its maximum of 16 GT/s x16");
    found.shows("virtual function of 0000:10:00.0");
    assert_eq!(found.0["devices"][0]["link"], json!({"speed_gt_s": 16.0, "width": 4}));
}

#[test]
fn cards_under_two_roots_are_never_copied_between_and_run_says_the_same() {
    let sysfs = Sysfs::with([slot(0, 0x10), slot(0x80, 0x11)]);
    sysfs.set_link("0000:11:00.0", "max", 8.0, 8);
    let config = split(LevelZero::with_cards(2).cards, |card| card);
    let Some(drivers) = intel(&config, &sysfs).map(Emulation::install) else { return };
    let found = Found::on(&drivers, PROVE);
    found.expect(0, 1, false, None, "different PCIe roots (pci0000:00 and pci0000:80)");
    assert!(is_measured(&found.pair(0, 1)["staged_gb_s"]));

    let reason = found.pair(0, 1)["reason"].as_str().unwrap();
    let run = format!("run {VRAM} {SMALL} --target_gpus 1 --json -");
    let row = on(&drivers, &run).verified_row();
    assert_eq!(row["route"]["staged"], true);
    assert!(row["route"]["reason"].as_str().unwrap().contains(reason), "{row:#}");
    assert_eq!(format!("{:.2}", row["limit_gb_s"].as_f64().unwrap()), "7.88");
    on(&drivers, &format!("{run} --staging never")).failed(1, &["staging is forbidden", reason]);
    assert_eq!(drivers.count("peer copy"), 0);
}

/// Three cards, with a fault in the copies from the first to the second.
fn with_faulty_pair(fault: PeerFault, sysfs: &Sysfs) -> Option<Installed> {
    let faults = Faults { peer_copies: vec![(0, 1, fault)], ..Faults::default() };
    intel(&LevelZero { faults, ..LevelZero::with_cards(3) }, sysfs).map(Emulation::install)
}

fn only_the_faulty_pair_is_broken(drivers: &Installed, flags: &str, words: &str) {
    let ended = on(drivers, &format!("{PROVE} {flags}")).failed(1, &["2 of 9 pairs are broken"]);
    let found = Found::of(ended);
    assert_eq!(found.0["status"], "failed");
    found.expect(0, 1, true, Some(false), words);
    // Its reads take the same way.
    found.expect(1, 0, true, Some(false), "a read");
    assert!(is_measured(&found.pair(0, 1)["staged_gb_s"]));
    for (from, to) in [(0, 2), (2, 0), (1, 2), (2, 1)] {
        found.expect(from, to, true, Some(true), "allows access");
    }
    found.shows("0 level-zero:0 ok+ BAD ok");
}

#[test]
fn a_pair_that_corrupts_is_broken_and_staging_avoids_it() {
    let sysfs = one_root();
    let Some(drivers) = with_faulty_pair(PeerFault::Corrupt, &sysfs) else { return };
    only_the_faulty_pair_is_broken(&drivers, "", "a write delivered wrong bytes");
    let run = format!("run {VRAM} {SMALL} --target_gpus 1 --json -");
    on(&drivers, &run).failed(1, &["verification failed"]);
    let row = on(&drivers, &format!("{run} --staging always")).verified_row();
    assert_eq!(row["route"]["staged"], true);
}

#[test]
fn a_pair_that_hangs_is_broken() {
    let sysfs = one_root();
    let Some(drivers) = with_faulty_pair(PeerFault::Hang, &sysfs) else { return };
    only_the_faulty_pair_is_broken(&drivers, "--timeout 2s", "timed out");
}

#[test]
fn a_pair_that_loses_the_device_is_broken() {
    let sysfs = one_root();
    let Some(drivers) = with_faulty_pair(PeerFault::LoseDevice, &sysfs) else { return };
    only_the_faulty_pair_is_broken(&drivers, "", "a write failed");
}

#[test]
fn a_claim_that_the_driver_then_refuses_is_broken() {
    let sysfs = one_root();
    let config = LevelZero { unmappable: vec![(0, 1)], ..LevelZero::with_cards(2) };
    let Some(drivers) = intel(&config, &sysfs).map(Emulation::install) else { return };
    let found = Found::of(on(&drivers, PROVE).failed(1, &["1 of 4 pairs"]));
    found.expect(0, 1, true, Some(false), "zeMemOpenIpcHandle");
    found.expect(1, 0, true, Some(true), "allows access");
}

#[test]
fn a_driver_that_shares_no_memory_leaves_its_claim_unproved() {
    let faults = Faults { no_ipc: true, ..Faults::default() };
    let found = Found::on(&Emulation::new().rocm(GpuConfig::with(faults)).install(), PROVE);
    found.expect(0, 1, true, None, "unproved, as the driver shares no memory between processes");
    assert!(is_measured(&found.pair(0, 1)["staged_gb_s"]));
}

#[test]
fn a_device_without_free_memory_is_untested_and_not_broken() {
    let faults = Faults { memory_limit: Some(4096), ..Faults::default() };
    let drivers = Emulation::new().rocm(GpuConfig { devices: 1, ..GpuConfig::with(faults) });
    let found = Found::of(on(&drivers.install(), PROVE).failed(1, &["could not be tested"]));
    found.expect(0, 0, true, None, "its own peer");
    found.shows("0 and the host: no copy was tried");
}

#[test]
fn bad_flags_are_refused() {
    let drivers = Emulation::new().cuda(GpuConfig::default()).install();
    on(&drivers, "p2p --gpus cuda:2").failed(2, &["--gpus names cuda:2", "lanebench devices"]);
    on(&drivers, "p2p --block_size 0").failed(2, &["--block_size is 0", "from 1 to"]);
    on(&drivers, "p2p --block_size 9T").failed(2, &["--block_size is 9", "from 1 to"]);
    on(&drivers, "p2p --duration 0s").failed(2, &["--duration"]);
}
