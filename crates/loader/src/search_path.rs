//! The directories that may hold vendors' libraries.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::ld_conf;

/// Evaluated by the compiler, so a bad value fails the build.
const BUILT_IN_DIRECTORY: Option<&str> = match built_in_directory(
    option_env!("L0_LOADER_EXTRA_DRIVER_DIR"),
    option_env!("ZE_LOADER_EXTRA_DRIVER_DIR"),
) {
    Ok(directory) => directory,
    Err(problem) => panic!("{}", problem),
};

const fn built_in_directory<'a>(
    current: Option<&'a str>,
    older: Option<&'a str>,
) -> Result<Option<&'a str>, &'static str> {
    let directory = match (current, older) {
        (Some(directory), _) if !directory.is_empty() => directory,
        (_, Some(directory)) if !directory.is_empty() => directory,
        _ => return Ok(None),
    };
    if directory.as_bytes()[0] == b'/' || after_origin(directory.as_bytes()).is_some() {
        return Ok(Some(directory));
    }
    Err("L0_LOADER_EXTRA_DRIVER_DIR (or ZE_LOADER_EXTRA_DRIVER_DIR) must be an absolute path or \
         begin with $ORIGIN, as in '$ORIGIN/../lib'")
}

/// What follows a first component of `$ORIGIN`.
const fn after_origin(path: &[u8]) -> Option<&[u8]> {
    match path {
        [b'$', b'O', b'R', b'I', b'G', b'I', b'N', rest @ ..]
            if matches!(rest, [] | [b'/', ..]) =>
        {
            Some(rest)
        }
        _ => None,
    }
}

/// The [`Place::source`] of the directory that a packager chose.
pub const BUILT_IN: &str = "built in";

/// One entry of the search path. It is searched only if it is absolute.
pub struct Place {
    /// With `$ORIGIN` expanded.
    pub directory: PathBuf,
    /// What put it on the path.
    pub source: &'static str,
}

/// All that the search path depends on.
pub struct SearchPath {
    /// The value of `LD_LIBRARY_PATH`.
    pub library_path: OsString,
    /// The directory that a packager chose.
    pub built_in: Option<&'static str>,
    /// Its directory is `$ORIGIN`.
    pub executable: Option<PathBuf>,
    /// What the system directories and `etc` lie under.
    pub root: PathBuf,
}

impl SearchPath {
    /// From the environment and the build.
    pub fn of_this_process() -> Self {
        Self {
            library_path: std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default(),
            built_in: BUILT_IN_DIRECTORY,
            executable: std::env::current_exe().ok(),
            root: "/".into(),
        }
    }

    /// Each directory once, in the order of the search.
    pub fn places(&self) -> Vec<Place> {
        let mut places: Vec<Place> = Vec::new();
        let mut add = |source, directory: PathBuf| {
            if places.iter().all(|place| place.directory != directory) {
                places.push(Place { directory, source });
            }
        };
        if !self.library_path.is_empty() {
            for entry in self.library_path.as_bytes().split(|byte| b":;".contains(byte)) {
                add("LD_LIBRARY_PATH", self.expand_origin(entry));
            }
        }
        if let Some(directory) = self.built_in {
            add(BUILT_IN, self.expand_origin(directory.as_bytes()));
        }
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        for lib in ["lib", &multiarch, "lib64"] {
            for prefix in ["", "usr", "usr/local"] {
                add("system", self.root.join(prefix).join(lib));
            }
        }
        for directory in ld_conf::directories(&self.root.join("etc/ld.so.conf")) {
            add("ld.so.conf", directory);
        }
        places
    }

    fn expand_origin(&self, entry: &[u8]) -> PathBuf {
        let origin = self.executable.as_deref().and_then(Path::parent);
        let (Some(mut rest), Some(mut origin)) = (after_origin(entry), origin) else {
            return OsStr::from_bytes(entry).into();
        };
        // The kernel gives the executable's path without links, so `..` can be resolved as text.
        while let (Some(below @ [b'/', ..]), Some(up)) =
            (rest.strip_prefix(b"/.."), origin.parent())
        {
            (rest, origin) = (below, up);
        }
        let mut directory = origin.as_os_str().to_owned();
        directory.push(OsStr::from_bytes(rest));
        Path::new(&directory).components().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_directory_is_absolute_or_begins_with_origin() {
        for good in ["/opt/lib", "$ORIGIN", "$ORIGIN/../lib"] {
            assert_eq!(built_in_directory(Some(good), None), Ok(Some(good)));
            assert_eq!(built_in_directory(None, Some(good)), Ok(Some(good)));
        }
        for bad in ["lib", ".", "../lib", " /lib", "~/lib", "$ORIGINAL", "${ORIGIN}", "a/$ORIGIN"] {
            assert!(built_in_directory(Some(bad), Some("/good")).is_err(), "{bad}");
            assert!(built_in_directory(Some(""), Some(bad)).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_current_name_wins_and_empty_counts_as_unset() {
        assert_eq!(built_in_directory(Some("/new"), Some("/old")), Ok(Some("/new")));
        assert_eq!(built_in_directory(Some(""), Some("/old")), Ok(Some("/old")));
        assert_eq!(built_in_directory(Some(""), Some("")), Ok(None));
        assert_eq!(built_in_directory(None, None), Ok(None));
    }

    #[test]
    fn origin_is_the_directory_of_the_executable() {
        let path = SearchPath {
            executable: Some("/prefix/bin/lanebench".into()),
            ..SearchPath::of_this_process()
        };
        for (entry, expanded) in [
            ("$ORIGIN", "/prefix/bin"),
            ("$ORIGIN/../lib", "/prefix/lib"),
            ("$ORIGIN/../../lib/", "/lib"),
            ("$ORIGIN/..lib", "/prefix/bin/..lib"),
            ("$ORIGIN/link/../lib", "/prefix/bin/link/../lib"),
            ("$ORIGINAL", "$ORIGINAL"),
        ] {
            assert_eq!(path.expand_origin(entry.as_bytes()).as_os_str(), expanded);
        }
    }
}
