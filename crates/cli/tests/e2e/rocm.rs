//! AMD GPUs, on an emulated driver.

use lanebench_test_drivers::{Emulation, GpuConfig};

use crate::vendor::{assert_route, passes_selftest, route_between};

#[test]
fn passes_the_conformance_suite() {
    passes_selftest(&Emulation::new().rocm(GpuConfig::default()).install(), "IPC rocm:0 to rocm:1");
}

#[test]
fn each_version_of_hip_reads_and_writes_directly() {
    for hip_version in 5..=7 {
        let config = GpuConfig { hip_version, ..GpuConfig::default() };
        let drivers = Emulation::new().rocm(config).install();
        let route = |flags| route_between(&drivers, &format!("--vram_provider rocm {flags}"));
        assert_route(&route(""), false, "both buffers are on rocm:0");
        assert_route(&route("--target_gpus 1"), false, "rocm:0 has peer access");
    }
}
