use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use lanebench_test_drivers::level_zero::{GPU_DRIVER, LEGACY_DRIVER, NPU_DRIVER};
use lanebench_test_drivers::{broken, prerequisite};

use super::*;

const LOADER: &str = "libze_loader.so.1";

/// Runs `body` with each loader and no driver, in a process that is not yet prepared.
fn with_each_loader(body: impl Fn(&Installed, &Loader)) {
    for loader in Loader::all_without_drivers() {
        Emulation::new().level_zero_loader(&loader).run(|installed| body(installed, &loader));
    }
}

/// Installs a driver whose one card is named after its `path`.
fn add_driver(installed: &Installed, path: &str) -> PathBuf {
    let card = Card { name: path.into(), ..Card::discrete(1) };
    let path = installed.directory().join(path);
    installed.add_driver(&path, &LevelZero::of([card]));
    path
}

fn set(name: &str, value: impl AsRef<OsStr>) {
    // SAFETY: the process runs one test, and its only other thread waits for that.
    unsafe { std::env::set_var(name, value) };
}

fn is_mapped(file: impl AsRef<Path>) -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains(file.as_ref().to_str().unwrap())
}

fn names() -> Vec<&'static str> {
    assert_eq!(probe().problem, None);
    probe().devices.iter().map(|device| &*device.name).collect()
}

fn problem() -> &'static str {
    probe().problem.as_deref().unwrap()
}

#[test]
fn nothing_is_loaded_until_the_probe_which_reports_what_it_loaded() {
    with_each_loader(|installed, loader| {
        let driver = add_driver(installed, GPU_DRIVER);
        prepare();
        assert!(!is_mapped("libze_"));

        assert_eq!(names(), [GPU_DRIVER]);
        assert_eq!(probe().drivers, [driver]);
        assert_eq!(probe().library, Some(loader.directory.join(LOADER)));
        assert!(probe().version.as_ref().unwrap().starts_with("1."));
        assert!(is_mapped(loader.directory.join("libze_validation_layer")));
        let first_place =
            format!("{} (LD_LIBRARY_PATH): {GPU_DRIVER}", installed.directory().display());
        assert_eq!(probe().searched[0], first_place);
        assert_eq!(installed.count("zeContextCreate"), 0);
    });
}

#[test]
fn the_driver_that_was_found_is_loaded_and_not_one_beside_the_loader() {
    with_each_loader(|installed, loader| {
        let (wanted, decoy) = (format!("lib64/{GPU_DRIVER}"), format!("lib/{GPU_DRIVER}"));
        let (driver, decoy) = (add_driver(installed, &wanted), add_driver(installed, &decoy));
        fs::copy(loader.directory.join(LOADER), decoy.with_file_name(LOADER)).unwrap();
        set("LD_LIBRARY_PATH", format!("{0}/lib64:{0}/lib", installed.directory().display()));
        prepare();
        assert_eq!(names(), [wanted]);
        assert_eq!(probe().library, Some(decoy.with_file_name(LOADER)));
        assert!(is_mapped(&driver) && !is_mapped(decoy));
        assert_eq!(probe().drivers, [driver]);
    });
}

#[test]
fn a_loader_without_layers_does_not_pick_up_those_of_an_older_one() {
    let [old, current] = &Loader::all_without_drivers()[..] else { return };
    Emulation::new().level_zero(old, &LevelZero::with_cards(1)).run(|installed| {
        for name in [LOADER, "libstdc++.so.6"] {
            fs::copy(current.directory.join(name), installed.directory().join(name)).unwrap();
        }
        let alone = installed.directory().join(LOADER);
        prepare();
        assert_eq!((names().len(), &probe().library), (1, &Some(alone)));
        assert!(!is_mapped("libze_tracing_layer"));
    });
}

/// Installs conda-forge's loader beside its C++ runtime, out of the dynamic linker's sight.
fn in_a_prefix_of_its_own(body: impl FnOnce()) {
    let [_, current] = &Loader::all_without_drivers()[..] else { return };
    Emulation::new().driver(GPU_DRIVER, &LevelZero::with_cards(1)).run(|installed| {
        let path = std::env::join_paths([installed.directory(), &current.directory]).unwrap();
        set("LD_LIBRARY_PATH", path);
        prepare();
        body();
    });
}

#[test]
fn another_vendors_library_does_not_pin_an_older_cpp_runtime() {
    let Some(_hip) = prerequisite::file("/usr/include/hip") else { return };
    in_a_prefix_of_its_own(|| {
        assert!(Vendor::Rocm.probe().library.is_some(), "{:?}", Vendor::Rocm.probe());
        assert_eq!(names().len(), 1);
    });
}

#[test]
fn an_older_cpp_runtime_of_the_applications_is_named() {
    in_a_prefix_of_its_own(|| {
        // SAFETY: the library's initialisers have no preconditions.
        assert!(!unsafe { libc::dlopen(c"libstdc++.so.6".as_ptr(), libc::RTLD_NOW) }.is_null());
        assert_mentions(problem(), &["older C++ runtime", "LD_PRELOAD"]);
    });
}

#[test]
fn a_driver_in_the_working_directory_is_never_loaded() {
    for loader in Loader::all_without_drivers() {
        Emulation::new().level_zero_loader(&loader).env("LD_LIBRARY_PATH", "").run(|installed| {
            let driver = add_driver(installed, &format!("downloads/{GPU_DRIVER}"));
            std::env::set_current_dir(driver.parent().unwrap()).unwrap();
            prepare();
            assert_mentions(problem(), &["no Level Zero GPU driver", "install"]);
            assert!(!is_mapped(driver));
        });
    }
}

#[test]
fn the_users_list_replaces_the_search() {
    with_each_loader(|installed, _| {
        add_driver(installed, GPU_DRIVER);
        let chosen = add_driver(installed, "debug/driver.so");
        set("ZE_ENABLE_ALT_DRIVERS", format!("{},", chosen.display()));
        prepare();
        assert_eq!(names(), ["debug/driver.so"]);
        assert_eq!(probe().drivers, [chosen]);
    });
}

#[test]
fn a_directory_may_have_a_comma_in_its_name() {
    with_each_loader(|installed, loader| {
        let driver = add_driver(installed, &format!("a,b/{GPU_DRIVER}"));
        let path = std::env::join_paths([driver.parent().unwrap(), &loader.directory]).unwrap();
        set("LD_LIBRARY_PATH", path);
        prepare();
        assert_eq!(names().len(), 1);
        assert_eq!(probe().drivers, [driver]);
    });
}

#[test]
fn an_unprepared_process_reports_the_driver_that_the_loader_chose() {
    with_each_loader(|installed, loader| {
        let chosen = add_driver(installed, GPU_DRIVER);
        // Only searches read the variable again. The dynamic linker keeps the value it began with.
        let passed_over = add_driver(installed, &format!("first/{GPU_DRIVER}"));
        let path =
            std::env::join_paths([passed_over.parent().unwrap(), &loader.directory]).unwrap();
        set("LD_LIBRARY_PATH", path);
        assert_eq!(names(), [GPU_DRIVER]);
        assert_eq!(probe().drivers, [chosen]);
        prepare();
        assert_eq!(std::env::var_os("ZE_ENABLE_ALT_DRIVERS"), None);
    });
}

#[test]
fn an_unprepared_process_is_told_of_a_driver_that_the_loader_missed() {
    with_each_loader(|installed, loader| {
        let missed = add_driver(installed, &format!("prefix/{GPU_DRIVER}"));
        let path = std::env::join_paths([missed.parent().unwrap(), &loader.directory]).unwrap();
        set("LD_LIBRARY_PATH", path);
        assert_mentions(problem(), &[missed.to_str().unwrap(), "prepare_process"]);
        assert!(probe().drivers.is_empty());
    });
}

#[test]
fn a_driver_in_the_conda_prefix_is_named_but_not_loaded() {
    with_each_loader(|installed, _| {
        let driver = add_driver(installed, &format!("conda/lib/{GPU_DRIVER}"));
        set("CONDA_PREFIX", installed.directory().join("conda"));
        prepare();
        assert_mentions(probe().notes.join("\n"), &[driver.to_str().unwrap(), "LD_LIBRARY_PATH"]);
        assert!(!is_mapped(driver));
    });
}

#[test]
fn a_missing_dependency_is_named() {
    for prepared in [true, false] {
        with_each_loader(|installed, _| {
            broken::missing_dependency(&installed.directory().join(GPU_DRIVER));
            if prepared {
                prepare();
            }
            assert_mentions(problem(), &[GPU_DRIVER, "cannot be loaded", "libigc-absent.so"]);
            assert!(probe().drivers.is_empty());
        });
    }
}

#[test]
fn a_driver_without_devices_says_so() {
    emulate(&LevelZero::with_cards(0), |_| {
        assert_mentions(problem(), &[GPU_DRIVER, "reports no GPU", "/dev/dri"]);
        assert!(!problem().contains("prepare_process"));
    });
}

#[test]
fn a_broken_driver_does_not_hide_another() {
    with_each_loader(|installed, _| {
        broken::missing_dependency(&installed.directory().join(GPU_DRIVER));
        let legacy = add_driver(installed, LEGACY_DRIVER);
        prepare();
        assert_eq!(names(), [LEGACY_DRIVER]);
        assert_eq!(probe().drivers, [legacy]);
        assert_mentions(probe().notes.join("\n"), &["libigc-absent.so"]);
    });
}

#[test]
fn an_npu_is_listed_and_never_used() {
    for gpus in [0, 1] {
        let install = |emulation: Emulation, loader: &Loader| {
            let emulation = emulation.level_zero(loader, &LevelZero::with_cards(gpus));
            emulation.driver(NPU_DRIVER, &LevelZero::of([Card::npu()]))
        };
        emulate_with(install, |_| {
            assert_eq!(probe().devices.len(), usize::from(gpus));
            assert_mentions(
                probe().notes.join("\n"),
                &[NPU_DRIVER, "Emulated Intel NPU is an NPU"],
            );
        });
    }
}
