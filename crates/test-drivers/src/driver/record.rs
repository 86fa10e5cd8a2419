//! What a driver tells the test: violations and counters. Both survive a killed process.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use super::Pages;
use super::settings::SETTINGS;

pub(crate) const VIOLATIONS: &str = "violations";
const COUNTERS_PREFIX: &str = "counters";

/// A counter is a name padded with NULs, then a 64-bit count.
const NAME_BYTES: usize = 120;
const COUNTER_BYTES: usize = NAME_BYTES + size_of::<u64>();
const MAX_COUNTERS: usize = 512;

/// Records wrong use of the driver, which fails the test.
pub fn violation(what: impl Display) {
    let line = format!("process {}: {what}\n", std::process::id());
    let log = File::options().append(true).create(true).open(SETTINGS.records.join(VIOLATIONS));
    // The directory is gone if the test has ended already.
    let _ = log.and_then(|mut log| log.write_all(line.as_bytes()));
}

/// Runs `check` when the process exits normally, to look for leaks. Other threads may still be
/// running, so it must not wait for a lock.
pub fn at_exit(check: extern "C" fn()) {
    // SAFETY: glibc runs the handler no later than it unloads this library.
    unsafe { libc::atexit(check) };
}

/// Adds one to the counter `name`, which tests read with [`Installed::count`](crate::Installed::count).
pub fn count(name: &'static str) {
    static COUNTERS: LazyLock<Mutex<Counters>> = LazyLock::new(|| Mutex::new(Counters::create()));
    COUNTERS.lock().unwrap().increment(name);
}

/// This library's counters in this process, in a mapped file.
struct Counters {
    file: Pages,
    slots: HashMap<&'static str, usize>,
}

impl Counters {
    fn create() -> Self {
        let file = tempfile::NamedTempFile::with_prefix_in(COUNTERS_PREFIX, &SETTINGS.records);
        let (file, _) = file.and_then(|file| Ok(file.keep()?)).expect("a file for counters");
        file.set_len((MAX_COUNTERS * COUNTER_BYTES) as u64).expect("room for counters");
        Self { file: Pages::from_fd(file.into()).expect("mapped counters"), slots: HashMap::new() }
    }

    fn increment(&mut self, name: &'static str) {
        let unused = self.slots.len();
        let slot = *self.slots.entry(name).or_insert(unused);
        assert!(slot < MAX_COUNTERS && name.len() <= NAME_BYTES);
        // SAFETY: the slot lies within the mapping and is aligned, and only this value writes it.
        unsafe {
            let counter = self.file.bytes().add(slot * COUNTER_BYTES);
            counter.copy_from_nonoverlapping(name.as_ptr(), name.len());
            *counter.add(NAME_BYTES).cast::<u64>() += 1;
        }
    }
}

/// The sum of the counter `name` over every process and library that recorded in `records`.
pub(crate) fn total(records: &Path, name: &str) -> u64 {
    let mut total = 0;
    for entry in fs::read_dir(records).unwrap().map(Result::unwrap) {
        if !entry.file_name().to_string_lossy().starts_with(COUNTERS_PREFIX) {
            continue;
        }
        for counter in fs::read(entry.path()).unwrap().chunks_exact(COUNTER_BYTES) {
            let (padded, count) = counter.split_at(NAME_BYTES);
            if padded.split(|&byte| byte == 0).next() == Some(name.as_bytes()) {
                total += u64::from_ne_bytes(count.try_into().unwrap());
            }
        }
    }
    total
}
