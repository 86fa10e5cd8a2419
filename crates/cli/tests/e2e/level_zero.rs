//! Intel GPUs, on an emulated driver behind each real loader.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lanebench_test_drivers::Emulation;
use lanebench_test_drivers::level_zero::{Card, GPU_DRIVER, LevelZero, Loader};
use serde_json::json;

use crate::devices::provider;
use crate::support::{Ended, SMALL, VRAM, on};
use crate::vendor::{assert_route, must_be_staged, passes_selftest, route_between};

pub(crate) const LOADER: &str = "libze_loader.so.1";

#[test]
fn passes_the_conformance_suite() {
    for loader in Loader::all() {
        let drivers = Emulation::new().level_zero(&loader, &LevelZero::with_cards(2)).install();
        passes_selftest(&drivers, "IPC level-zero:0 to level-zero:1");
    }
}

#[test]
fn reads_and_writes_directly_under_each_hierarchy_and_mask() {
    let config = LevelZero::of([Card::two_tiles(1), Card::two_tiles(2)]);
    for loader in Loader::all() {
        // The last column says whether the two devices are on different cards.
        for (hierarchy, mask, target, crosses) in [
            ("FLAT", "", 0, false),
            ("FLAT", "1,2", 1, true),
            ("COMBINED", "", 1, false),
            ("COMPOSITE", "", 0, false),
            ("COMPOSITE", "", 1, true),
            ("COMPOSITE", "", 4, true),
            ("COMPOSITE", "1", 2, false),
            ("COMPOSITE", "0.1,1", 3, true),
        ] {
            let emulation = Emulation::new().level_zero(&loader, &config);
            let emulation = emulation.env("ZE_FLAT_DEVICE_HIERARCHY", hierarchy);
            let drivers = emulation.env("ZE_AFFINITY_MASK", mask).install();
            let flags = format!("--vram_provider level-zero --target_gpus {target}");
            assert_route(&route_between(&drivers, &flags), false, "level-zero:0");
            assert_eq!(drivers.count("peer copy") > 0, crosses, "{hierarchy} {mask}");
            assert_eq!(drivers.count("copy on a compute engine"), 0);
        }
    }
}

#[test]
fn a_whole_card_is_staged_on_a_driver_that_cannot_share_it() {
    let Some(loader) = Loader::debian() else { return };
    let config = LevelZero { no_extensions: true, ..LevelZero::of([Card::two_tiles(1)]) };
    let emulation = Emulation::new().level_zero(&loader, &config);
    let drivers = emulation.env("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE").install();
    must_be_staged(&drivers, "--vram_provider level-zero", "spread over its tiles");
}

#[test]
fn engines_are_listed_and_chosen_by_number() {
    let Some(loader) = Loader::debian() else { return };
    let drivers =
        Emulation::new().level_zero(&loader, &LevelZero::of([Card::two_tiles(1)])).install();
    let listed = on(&drivers, "devices").succeeded().stdout;
    assert!(listed.contains("level-zero:1   0 compute, 1 copy, 2 to 9 link"), "{listed}");

    let run = format!("run {VRAM} {SMALL} --vram_provider level-zero --json -");
    on(&drivers, &format!("{run} --gpu_engines 5,7 --num_threads 2")).verified_row();
    // The limit is that of the whole path, whose first engines are 1 and 2.
    let is_used = |engine: &u8| drivers.count(&format!("list on engine {engine}")) > 0;
    assert_eq!(Vec::from_iter((3..10).filter(is_used)), [5, 7]);
    on(&drivers, &format!("{run} --gpu_engines 10")).failed(1, &["has no engine 10", "0 to 9"]);
    on(&drivers, &format!("{run} --gpu_engines 1 --gpu_copy kernel")).failed(2, &["no effect"]);
}

#[test]
fn the_kernel_writes_many_regions_of_another_process() {
    let Some(loader) = Loader::conda_forge() else { return };
    let drivers = Emulation::new().level_zero(&loader, &LevelZero::with_cards(2)).install();
    let flags =
        "--vram_provider level-zero --target_gpus 1 --regions 2 --batch_size 4 --gpu_copy kernel";
    assert_eq!(route_between(&drivers, flags)["name"], "ipc/level-zero-kernel");
}

/// Builds the program as a packager would. Cargo reuses the dependencies of the test's own build,
/// and keeps the two loaders apart because their profiles differ.
fn relocatable_build() -> PathBuf {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let target = scratch.join("relocatable");
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--frozen", "--bin", "lanebench"])
        .args(["--config", "profile.dev.package.lanebench-loader.codegen-units=3"])
        .env("CARGO_BUILD_BUILD_DIR", scratch.parent().unwrap())
        .env("CARGO_TARGET_DIR", &target)
        .env("L0_LOADER_EXTRA_DRIVER_DIR", "$ORIGIN/../lib");
    Ended::of(&mut cargo).succeeded();
    target.join("debug/lanebench")
}

/// Copies the loader, with the C++ library that conda-forge's expects beside it.
pub(crate) fn copy_loader(loader: &Loader, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in [LOADER, "libstdc++.so.6"] {
        fs::copy(loader.directory.join(name), to.join(name)).unwrap();
    }
}

#[test]
fn a_relocatable_build_works_in_a_moved_prefix_with_an_empty_environment() {
    let loaders = Loader::all_without_drivers();
    if loaders.is_empty() {
        return;
    }
    let built = relocatable_build();
    for loader in loaders {
        let drivers = Emulation::new().install();
        let root = drivers.directory().canonicalize().unwrap();
        let (first, moved) = (root.join("first"), root.join("moved elsewhere"));
        copy_loader(&loader, &first.join("lib"));
        drivers.add_driver(&first.join("lib").join(GPU_DRIVER), &LevelZero::with_cards(1));
        fs::create_dir(first.join("bin")).unwrap();
        fs::hard_link(&built, first.join("bin/lanebench")).unwrap();
        fs::hard_link(env!("CARGO_BIN_EXE_lanebench"), first.join("bin/ordinary")).unwrap();
        fs::rename(first, &moved).unwrap();
        let run = |program: &str, words: &str| {
            let mut command = Command::new(moved.join("bin").join(program));
            Ended::of(command.env_clear().args(words.split_whitespace()))
        };

        let found = provider(&run("lanebench", "devices --json -").succeeded(), "level-zero");
        assert_eq!(found["library"], json!(moved.join("lib").join(LOADER)));
        assert_eq!(found["drivers"], json!([moved.join("lib").join(GPU_DRIVER)]));
        // The search for a vendor passes HIP, which asks for the system's older C++ runtime.
        let vram = format!("run {VRAM} {SMALL} --json -");
        for op in ["READ", "WRITE"] {
            run("lanebench", &format!("{vram} --op_type {op}")).verified_row();
        }
        run("ordinary", &vram).failed(1, &["no Level Zero GPU driver"]);
    }
}
