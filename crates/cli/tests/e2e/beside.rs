//! `--beside_compute`, whose load the emulated driver interprets.

use lanebench_test_drivers::{Emulation, GpuConfig};

use crate::support::{SMALL, VRAM, on, on_host};

#[test]
fn the_load_runs_on_every_kind_of_route_and_its_steps_give_the_slowdown() {
    for sides in [VRAM, "--target_seg_type VRAM", "--target_seg_type VRAM --backend TCP"] {
        let drivers = Emulation::new().cuda(GpuConfig::default()).install();
        let run = format!("run {SMALL} {sides} --beside_compute --timeout 60s --json -");
        let row = on(&drivers, &run).verified_row();
        let figure = |name: &str| row["beside_compute"][name].as_f64().unwrap();
        let ratio = figure("step_ms") / figure("step_ms_alone");
        assert!((figure("slowdown") / ratio - 1.0).abs() < 1e-9, "{row:#}");
        assert_eq!(drivers.count("cuStreamBeginCapture_v2"), drivers.count("cuGraphExecDestroy"));
        // Two steps or more, both alone and beside the row.
        assert!(drivers.count("cuGraphLaunch") >= 4 && figure("weights_bytes") >= 1e6);
    }
}

#[test]
fn the_table_and_the_page_tell_the_slowdown() {
    let drivers = Emulation::new().cuda(GpuConfig::default()).install();
    let run = format!("run {SMALL} {VRAM} --beside_compute --timeout 60s --html -");
    let ended = on(&drivers, &run).succeeded();
    for shown in [ended.stderr, ended.stdout] {
        assert!(shown.contains("Beside compute: a decode step takes"), "{shown}");
    }
}

#[test]
fn it_is_refused_without_an_nvidia_gpu() {
    on_host("run --beside_compute").failed(2, &["--beside_compute would have no effect"]);
    let amd = Emulation::new().rocm(GpuConfig::default()).install();
    on(&amd, &format!("run {SMALL} {VRAM} --beside_compute")).failed(1, &["NVIDIA", "rocm:0"]);
}
