//! Keeps one library's C++ runtime from shutting out the next library.
//!
//! A process holds one `libstdc++.so.6`: the one that the first C++ library to be loaded finds. A
//! library from another prefix that needs a newer one then cannot be loaded at all. Each release
//! serves all that was built for earlier ones, so the newest is loaded before any of them.

use std::cmp::Reverse;
use std::fs::File;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::SHT_GNU_VERDEF;
use elf::endian::AnyEndian;

use crate::{Library, SearchPath};

const SONAME: &str = "libstdc++.so.6";

/// Loads the newest C++ runtime on the search path and in `directories`, if they differ and the
/// process has none yet. [`Library::open`] does so by itself: call this for a library that will be
/// opened later, from a directory of its own.
pub fn settle_cpp_runtime(directories: impl IntoIterator<Item = PathBuf>) {
    if Library::already_open(SONAME).is_some() {
        return;
    }
    let places = SearchPath::of_this_process().places().into_iter().map(|place| place.directory);
    let directories = places.chain(directories).filter(|directory| directory.is_absolute());
    let files = directories.map(|directory| directory.join(SONAME));
    let mut found = Vec::from_iter(files.filter_map(|file| Some((versions_in(&file)?, file))));
    found.sort_by_key(|&(versions, _)| Reverse(versions));
    let oldest = found.last().map_or(0, |&(versions, _)| versions);
    // One may be for another architecture, or need a newer C library.
    found.iter().any(|(versions, file)| *versions > oldest && Library::load(file.as_ref()).is_ok());
}

/// Each release defines the symbol versions of the one before, and more.
fn versions_in(path: &Path) -> Option<u32> {
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    let library = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    let mut sections = library.section_headers().iter();
    Some(sections.find(|section| section.sh_type == SHT_GNU_VERDEF)?.sh_info)
}

/// What to do if the dynamic linker's `reason` is that the runtime is too old.
pub(crate) fn remedy(reason: &str) -> &'static str {
    match reason.contains(&format!("{SONAME}: version")) {
        true => ": this process has an older C++ runtime; name the newer one in LD_PRELOAD",
        false => "",
    }
}
