//! The search, on a made-up file system. Tests that load what it finds are beside the provider.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;

const GPU: &str = GPU_DRIVERS[0];

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, directory: &str, name: &str, bytes: &[u8]) -> PathBuf {
        fs::create_dir_all(self.path(directory)).unwrap();
        let path = self.path(directory).join(name);
        fs::write(&path, bytes).unwrap();
        path
    }

    fn install(&self, directory: &str, name: &str) -> PathBuf {
        self.write(directory, name, &elf_header())
    }

    /// In both lists, `@` stands for the machine's root.
    fn search(&self, library_path: &str, driver_list: &str) -> Search {
        let rooted = |list: &str| list.replace('@', self.0.path().to_str().unwrap());
        let path = SearchPath {
            library_path: rooted(library_path).into(),
            built_in: Some("$ORIGIN/../lib"),
            executable: Some(self.path("prefix/bin/lanebench")),
            root: self.0.path().into(),
        };
        Search::run(&path, rooted(driver_list).as_ref())
    }
}

fn elf_header() -> [u8; 20] {
    let mut header = [0; 20];
    fs::File::open("/proc/self/exe").unwrap().read_exact(&mut header).unwrap();
    header
}

fn drivers(search: &Search) -> Vec<&PathBuf> {
    search.drivers.iter().map(|file| &file.path).collect()
}

fn prepared(search: Search) -> Installation {
    Installation { search, prepared: true, conda_hint: None }
}

#[test]
fn the_loader_and_a_driver_are_each_taken_from_the_first_place_that_has_one() {
    let machine = Machine::new();
    let conf = machine.path("configured").display().to_string();
    machine.write("etc", "ld.so.conf", b"include ld.so.conf.d/*.conf");
    machine.write("etc/ld.so.conf.d", "intel.conf", conf.as_bytes());
    let multiarch = format!("usr/lib/{}-linux-gnu", env::consts::ARCH);
    let order =
        ["a", "b", "c", "prefix/lib", "usr/lib", &multiarch, "usr/local/lib64", "configured"];
    for directory in order.into_iter().rev() {
        let (loader, driver) =
            (machine.install(directory, LOADER), machine.install(directory, GPU));
        let search = machine.search("@/a:@/b;@/c", "");
        assert_eq!(drivers(&search), [&driver]);
        assert_eq!(search.loader.unwrap().path, loader);
    }
}

#[test]
fn layers_are_confined_unless_the_dynamic_linker_will_find_the_loaders_own() {
    let machine = Machine::new();
    let layer_directory = || machine.search("@/alone", "").layer_directory;
    for (directory, confined) in [("usr/lib", false), ("prefix/lib", true)] {
        machine.install(directory, LOADER);
        machine.install(directory, "libze_tracing_layer.so.1");
        assert_eq!(layer_directory(), confined.then(|| machine.path(directory)));
    }
    machine.install("alone", LOADER);
    assert_eq!(layer_directory(), Some(machine.path("alone")));
}

#[test]
fn every_known_driver_is_listed_with_gpus_first() {
    let machine = Machine::new();
    let npus = NPU_DRIVERS.map(|name| machine.install("a", name));
    let gpus = GPU_DRIVERS.map(|name| machine.install("usr/lib64", name));
    let search = machine.search("@/a", "");
    let expected: Vec<_> = gpus.iter().chain(&npus).map(|path| path.to_str().unwrap()).collect();
    assert_eq!(search.driver_list(), *expected.join(","));
    let notes = prepared(search).notes();
    assert_eq!(notes.len(), 2);
    assert!(notes[1].starts_with(&format!("{} drives NPUs", npus[1].display())), "{notes:?}");
}

#[test]
fn entries_that_depend_on_the_working_directory_are_skipped() {
    let machine = Machine::new();
    machine.install("a", GPU);
    let to_root = "../".repeat(env::current_dir().unwrap().components().count());
    let search = machine.search(&format!(":.:{to_root}@/a"), "");
    assert!(search.drivers.is_empty());
    assert!(search.log[0].starts_with("\"\" (LD_LIBRARY_PATH): skipped"), "{:?}", search.log);
    assert!(search.log[1..3].iter().all(|line| line.contains("skipped")), "{:?}", search.log);
}

#[test]
fn what_is_no_library_for_this_machine_is_passed_over_with_the_reason() {
    let machine = Machine::new();
    machine.write("empty", GPU, b"");
    let mut header = elf_header();
    header[libc::EI_CLASS] = libc::ELFCLASS32;
    machine.write("i386", GPU, &header);
    fs::create_dir_all(machine.path("directory").join(GPU)).unwrap();
    fs::create_dir(machine.path("fifo")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, machine.path("fifo").join(GPU), 0o600.into()).unwrap();
    let good = machine.install("good", GPU);
    machine.install("late", GPU);

    let search = machine.search("@/empty:@/i386:@/directory:@/fifo:@/absent:@/good:@/late", "");
    assert_eq!(drivers(&search), [&good]);
    let seen = search.log.iter().map(|line| line.split_once("): ").unwrap().1.replace(GPU, "gpu"));
    let (junk, foreign) = ("gpu (not a library)", "gpu (built for another architecture)");
    let expected = [junk, foreign, junk, junk, "nothing", "gpu", "gpu (found earlier)"];
    assert_eq!(seen.take(7).collect::<Vec<_>>(), expected);
    assert_eq!(search.rejected.len(), 4);
}

#[test]
fn the_users_list_replaces_the_search_and_is_tidied() {
    let machine = Machine::new();
    let standard = machine.install("usr/lib", GPU);
    let (by_path, by_name) = (machine.install("a", "one.so"), machine.install("lib", "two.so"));
    let search = machine.search("", "@/a/one.so,,two.so,@/absent.so,@/a/../a/one.so,");
    assert_eq!(drivers(&search), [&by_path, &by_name]);

    for unset_or_inherited in ["", ",", standard.to_str().unwrap()] {
        let search = machine.search("", unset_or_inherited);
        assert_eq!((drivers(&search), search.listed), (vec![&standard], false));
    }

    let problem = prepared(machine.search("", "@/absent.so")).with_drivers(|| ()).err().unwrap();
    assert!(problem.to_string().starts_with("ZE_ENABLE_ALT_DRIVERS names no usable"), "{problem}");
}

#[test]
fn a_missing_loader_and_a_missing_driver_have_their_own_remedies() {
    let machine = Machine::new();
    machine.install("usr/lib", "libze_loader.so");
    machine.write("usr/lib", GPU, b"");
    let installation = prepared(machine.search("", ""));
    let no_loader = installation.open_found_loader().err().unwrap().to_string();
    assert!(no_loader.contains("loader (libze_loader.so.1) was not found; install"), "{no_loader}");
    let no_driver = installation.with_drivers(|| panic!("the loader would search by itself"));
    let no_driver = no_driver.err().unwrap().to_string();
    assert!(no_driver.starts_with("no Level Zero GPU driver"), "{no_driver}");
    assert!(no_driver.ends_with("was passed over: not a library"), "{no_driver}");
}

#[test]
fn a_driver_that_is_replaced_after_the_search_is_never_loaded() {
    let machine = Machine::new();
    let driver = machine.install("usr/lib", GPU);
    let installation = prepared(machine.search("", ""));
    fs::rename(machine.install("usr/lib", "new"), driver).unwrap();
    let problem = installation.with_drivers(|| panic!("the loader would load it")).err().unwrap();
    assert!(problem.to_string().contains("was replaced or removed"), "{problem}");
}

#[test]
fn a_driver_in_the_conda_prefix_is_pointed_out_until_it_is_used() {
    let machine = Machine::new();
    machine.install("conda/lib64", GPU);
    let hint = |library_path| machine.search(library_path, "").conda_hint(&machine.path("conda"));
    let remedy = format!("put {} first on LD_LIBRARY_PATH", machine.path("conda/lib64").display());
    assert!(hint("").unwrap().ends_with(&remedy));
    assert_eq!(hint("@/conda/lib64"), None);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_header_passes_only_whole_and_with_its_magic_class_and_machine(
        at in 0..20_usize,
        flip in 1..=u8::MAX,
        len in 17..=20_usize,
    ) {
        let (machine, mut header) = (Machine::new(), elf_header());
        header[at] ^= flip;
        let passes = LibraryFile::check(&machine.write("lib", GPU, &header[..len])).is_ok();
        prop_assert_eq!(passes, len == 20 && (5..18).contains(&at));
    }

    #[test]
    fn any_search_path_and_driver_list_give_distinct_drivers_by_absolute_paths(
        library_path in "(@/a|@/a,b|@/a/\\.\\./a|\\$ORIGIN|a|:|;){0,5}",
        driver_list in "((@/a/)?libze_intel_gpu\\.so\\.1|absent|,){0,4}",
    ) {
        let machine = Machine::new();
        for directory in ["a", "a,b"] {
            machine.install(directory, GPU);
        }
        let search = machine.search(&library_path, &driver_list);
        let list = search.driver_list().into_string().unwrap();
        let listed: Vec<_> = list.split_terminator(',').map(Path::new).collect();
        let files: BTreeSet<_> = listed.iter().map(|path| path.canonicalize().unwrap()).collect();
        prop_assert!(listed.iter().all(|path| path.is_absolute()));
        prop_assert!(files.len() == listed.len() && files.len() == search.drivers.len());
    }
}
