//! One host, with emulated GPUs.

use lanebench_test_drivers::{BusFault, Emulation, Faults, GpuConfig, PeerFault, broken};
use serde_json::Value;

use super::{QUICK, findings, hard_findings, links, name};
use crate::support::{on, on_host};

fn check(config: GpuConfig, flags: &str) -> Value {
    let ended =
        on(&Emulation::new().cuda(config).install(), &format!("check {QUICK} --json - {flags}"));
    let result = ended.json();
    assert_eq!(ended.status, Some(i32::from(result["passed"] == false)), "{}", ended.stderr);
    result
}

fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

#[test]
fn each_gpu_is_verified_against_the_host_both_ways_and_against_each_other() {
    let result = check(GpuConfig { devices: 3, ..GpuConfig::default() }, "--gpus cuda:0,cuda:2");
    let mut found =
        Vec::from_iter(links(&result).iter().map(|it| name(it).replace(&(host() + "/"), "")));
    found.sort();
    let expected = "cuda:0>cuda:2 cuda:0>host cuda:2>cuda:0 cuda:2>host host>cuda:0 host>cuda:2";
    assert_eq!((&*found.join(" "), hard_findings(&result)), (expected, vec![]));
    for link in links(&result) {
        assert!(link["verified"] == true && link["latency_us"].is_number(), "{link:#}");
        assert_eq!(link["both_ways_gb_s"].is_number(), name(link).contains("/host"), "{link:#}");
    }
}

#[test]
fn a_gpu_without_peer_access_is_named_and_its_partners_are_not() {
    let no_peer_access = (0..3).flat_map(|other| [(3, other), (other, 3)]).collect();
    let result = check(GpuConfig { devices: 4, no_peer_access, ..GpuConfig::default() }, "");
    let expected = format!("cuda:3 of {} lacks the peer access that the others have", host());
    assert_eq!(hard_findings(&result), [expected]);
}

#[test]
fn a_pair_that_corrupts_or_hangs_spoils_no_other() {
    let peer_copies = vec![(0, 1, PeerFault::Hang), (2, 1, PeerFault::Corrupt)];
    let faults = Faults { peer_copies, ..Faults::default() };
    let result = check(GpuConfig { devices: 3, ..GpuConfig::with(faults) }, "--timeout 3s");
    let link = |from| format!("The link from cuda:{from} of {0} to cuda:1 of {0} delivers", host());
    assert_eq!(hard_findings(&result), [link(2) + " wrong bytes", link(0) + " nothing"]);
    assert_eq!(links(&result).iter().filter(|link| link["verified"] == true).count(), 10);
}

#[test]
fn a_gpu_with_a_slow_or_corrupting_link_to_its_host_is_named() {
    let with = |host_copies| GpuConfig {
        devices: 3,
        ..GpuConfig::with(Faults { host_copies, ..Faults::default() })
    };
    let rates = [5e6, 5e6, 2.5e5].map(BusFault::Rate).into_iter().enumerate();
    let result = check(with(rates.collect()), "");
    let slow = format!("cuda:2 of {} sends and receives at ", host());
    let is_it = |it: &&str| it.starts_with(&slow) && it.ends_with("on its link to the host");
    assert!(findings(&result).iter().any(is_it), "{:#}", result["findings"]);

    let result = check(with(vec![(1, BusFault::Corrupt)]), "");
    let wrong = format!("cuda:1 of {} sends and receives wrong bytes", host());
    assert!(matches!(hard_findings(&result)[..], [it] if it.starts_with(&wrong)), "{result:#}");
}

#[test]
fn a_driver_that_fails_or_crashes_is_a_finding_and_one_without_devices_is_not() {
    let failing = GpuConfig::with(Faults { start_fails: true, ..Faults::default() });
    let expected = format!("A GPU driver of {} does not start", host());
    let result = check(failing, "");
    assert_eq!(findings(&result), [&expected]);
    assert!(result["findings"].to_string().contains("CUDA_ERROR_NOT_INITIALIZED"), "{result:#}");
    assert_eq!(check(GpuConfig { devices: 0, ..GpuConfig::default() }, "")["passed"], true);

    let drivers = Emulation::new().rocm(GpuConfig::default()).install();
    broken::crashing(&drivers.directory().join("libcuda.so.1"));
    on(&drivers, &format!("check {QUICK}")).failed(1, &[&expected]);
    on(&drivers, &format!("check {QUICK} --gpus rocm:0")).succeeded();
}

#[test]
fn without_gpus_host_memory_is_checked_and_held_to_the_budget() {
    let none = Emulation::new().install();
    let ended = on(&none, &format!("check {QUICK}")).succeeded();
    assert!(ended.stdout.contains("No GPU was found") && ended.stdout.contains("PASSED: 1 link"));
    for budget in ["--min_bandwidth 9000", "--max_latency 1ns"] {
        let result =
            on(&none, &format!("check {QUICK} {budget} --json -")).failed(1, &[budget]).json();
        assert_eq!(result["links"][0]["measurements"], 3);
    }
}

#[test]
fn flags_that_make_no_check_are_refused() {
    for (flags, words) in [
        ("--hosts 2", "needs a way to meet"),
        ("--rendezvous 127.0.0.1:1", "add --hosts"),
        ("--etcd_endpoints 127.0.0.1:1", "add --hosts"),
        ("--duration 0", "from 1ms to 1h"),
        ("--hosts 0", "from 1 to 1024"),
        ("--hosts 2 --rendezvous 127.0.0.1:1 --rank 2", "--hosts makes 2 ranks"),
        ("--peer 127.0.0.1:1", "use --rendezvous"),
        ("--backend POSIX", "use one of"),
        ("--block_size 0", "from 1 to 1 GiB"),
        ("--gpus cuda:99", "this machine lacks"),
        ("--json /absent/r.json", "cannot write"),
    ] {
        on_host(&format!("check {flags}")).failed(2, &[words]);
    }
}
