//! Hosts that run out of what the kernel rations.

use lanebench_test_drivers::{Emulation, Network, libfabric};

use super::process::{Process, after};
use crate::support::{Ended, lanebench};

const ROOMY: &str = "--block_size 4K --total_buffer_size 4M --duration 4ms";
const MANY_CONNECTIONS: &str = "--backend TCP --num_threads 16 --tcp_connections 64";

#[test]
fn too_few_descriptors_are_named_with_every_backend() {
    Network::run(|network| {
        network.show_in_sysfs();
        let run = |libraries: Emulation, limit, flags| {
            let mut run = after(&format!("ulimit -n {limit}"), &format!("run {ROOMY} {flags}"));
            Ended::of(libraries.install().apply(&mut run)).failed(1, &["`ulimit -n`"]);
        };
        run(Emulation::new(), 1024, MANY_CONNECTIONS);
        run(Emulation::new(), 16, "--num_initiator_dev 8 --num_target_dev 8");
        for directory in libfabric::packaged() {
            let library = Emulation::new().real_libfabric(&directory, "tcp");
            run(library, 128, "--backend LIBFABRIC --num_threads 32");
        }
        Emulation::each_ucx().for_each(|ucx| run(ucx, 128, "--backend UCX --num_threads 32"));
    });
}

#[test]
fn a_target_that_has_too_few_says_so_to_its_initiator() {
    Network::run(|_| {
        let (_server, at) = Process::server(&mut after("ulimit -n 100", "serve"));
        Process::run(&format!("{ROOMY} {MANY_CONNECTIONS} --peer {at}"))
            .end()
            .failed(1, &["in its process", "`ulimit -n`"]);
    });
}

#[test]
fn too_few_local_ports_are_named() {
    Network::run(|_| {
        std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "40000 40039").unwrap();
        Ended::of(&mut lanebench(&format!("run {ROOMY} {MANY_CONNECTIONS}")))
            .failed(1, &["no local port left", "ip_local_port_range"]);
    });
}

#[test]
fn too_little_shared_memory_is_named() {
    Network::run(|_| {
        for directory in libfabric::packaged() {
            let library = Emulation::new().real_libfabric(&directory, "shm").install();
            let flags = format!("run {ROOMY} --backend LIBFABRIC --libfabric_provider shm");
            let mut run = after("mount -t tmpfs -o size=1m none /dev/shm", &flags);
            Ended::of(library.apply(&mut run)).failed(1, &["/dev/shm, which has 1 MiB free"]);
        }
    });
}
