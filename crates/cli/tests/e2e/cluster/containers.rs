//! Ranks that have no network, PID or IPC namespace in common.

use std::fs;
use std::path::Path;
use std::process::Command;

use lanebench_test_drivers::level_zero::{LevelZero, Loader};
use lanebench_test_drivers::{Emulation, GpuConfig, Installed, Network};
use serde_json::Value;

use super::process::{Process, the_one_row};
use crate::support::{SMALL, VRAM, on_host};
use crate::vendor::assert_route;

const VARIABLE: &str = "LANEBENCH_SOCKET_DIR";

/// The program in PID, IPC and mount namespaces of its own, where `shared` is also at /mnt.
fn contained(drivers: &Installed, shared: &Path, words: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--pid", "--ipc", "--mount-proc", "--kill-child", "sh", "-c"]);
    command.arg(r#"mount --bind "$0" /mnt && exec "$@""#).arg(shared);
    command.arg(env!("CARGO_BIN_EXE_lanebench")).args(words.split_whitespace());
    drivers.apply(&mut command).env("LANEBENCH_SECRET", "shared");
    command
}

/// A server in one container, and its clients in another.
struct Pods<'a> {
    _server: Process,
    drivers: Installed,
    shared: tempfile::TempDir,
    network: &'a Network,
}

impl<'a> Pods<'a> {
    fn start(network: &'a Network, drivers: Emulation, server_sees: &str) -> Self {
        // Longer than the address of a socket can be.
        let shared = tempfile::TempDir::with_prefix("a volume ".repeat(14)).unwrap();
        let drivers = drivers.install();
        network.far.enter();
        let mut serve =
            contained(&drivers, shared.path(), "serve --listen 10.0.0.2:5270 --socket_dir /mnt");
        let (server, _) = Process::server(serve.env("ZE_AFFINITY_MASK", server_sees));
        Self { _server: server, drivers, shared, network }
    }

    fn client(&self, flags: &str) -> Command {
        self.network.near.enter();
        let words = format!("run {SMALL} --peer 10.0.0.2:5270 --json - {flags}");
        let mut client = contained(&self.drivers, self.shared.path(), &words);
        client.env(VARIABLE, self.shared.path()).env("ZE_AFFINITY_MASK", "0");
        client
    }

    fn row(&self, flags: &str) -> Value {
        the_one_row([Process::of(&mut self.client(flags))])
    }
}

#[test]
fn a_directory_gives_the_same_host_path_and_leaves_the_network_usable() {
    Network::run(|network| {
        let pods = Pods::start(network, Emulation::new(), "");
        let row = pods.row("--notify");
        assert!(row["route"]["name"] == "ipc/memcpy" && row["limit_gb_s"].is_f64(), "{row:#}");
        assert_route(&pods.row("--host_memory private")["route"], true, "another PID namespace");
        assert_eq!(pods.row("--backend TCP")["links"][0]["target"], "10.0.0.2");

        let elsewhere = tempfile::tempdir().unwrap();
        let mut stranger = pods.client("--socket_dir");
        let row = the_one_row([Process::of(stranger.arg(elsewhere.path()))]);
        assert_route(&row["route"], false, "shares no socket directory");
        crate::faults::eventually(|| fs::read_dir(&pods.shared).unwrap().count() == 0);
    });
}

#[test]
fn intel_cards_in_two_pods_copy_directly_although_each_sees_only_its_own() {
    let Some(loader) = Loader::conda_forge() else { return };
    Network::run(|network| {
        let drivers = Emulation::new().level_zero(&loader, &LevelZero::with_cards(2));
        let pods = Pods::start(network, drivers, "1");
        for op in ["READ", "WRITE"] {
            let before = pods.drivers.count("peer copy");
            let row = pods.row(&format!("{VRAM} --vram_provider level-zero --op_type {op}"));
            assert_route(&row["route"], false, "same host");
            assert!(pods.drivers.count("peer copy") > before);
        }
    });
}

#[test]
fn cuda_memory_goes_direct_if_it_is_shared_by_descriptor() {
    Network::run(|network| {
        let pods = Pods::start(network, Emulation::new().cuda(GpuConfig::default()), "");
        assert_route(&pods.row(&format!("{VRAM} --enable_vmm"))["route"], false, "same host");
        assert_route(&pods.row(VRAM)["route"], true, "that of the VMM API");
    });
}

#[test]
fn a_directory_that_is_missing_or_of_no_use_is_refused() {
    on_host(&format!("run {SMALL} --socket_dir /absent")).failed(1, &["/absent", "must exist"]);
    on_host("run --worker_type nixl --socket_dir /absent").failed(2, &["no effect"]);
}
