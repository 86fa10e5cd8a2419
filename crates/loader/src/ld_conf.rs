//! Reads `ld.so.conf` the way `ldconfig` does.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The directories that `file` and its includes name, in order. What cannot be read adds nothing.
pub(super) fn directories(file: &Path) -> Vec<PathBuf> {
    let mut directories = Vec::new();
    read(file, &mut Vec::new(), &mut directories);
    directories
}

fn read(file: &Path, seen: &mut Vec<PathBuf>, directories: &mut Vec<PathBuf>) {
    let Ok(real) = file.canonicalize() else { return };
    if seen.contains(&real) || !real.is_file() {
        return;
    }
    seen.push(real);
    for line in std::fs::read(file).unwrap_or_default().split(|&byte| byte == b'\n') {
        let line = before(b'#', line).trim_ascii();
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        match words.next() {
            Some(b"include") => {
                // A relative pattern counts from the directory of the file that holds it.
                let patterns = words.map(|word| file.with_file_name(OsStr::from_bytes(word)));
                for included in patterns.flat_map(|pattern| glob(&pattern)) {
                    read(&included, seen, directories);
                }
            }
            Some(b"hwcap") | None => {}
            // An obsolete `=TYPE` may follow the directory.
            Some(_) => directories.push(OsStr::from_bytes(before(b'=', line).trim_ascii()).into()),
        }
    }
}

fn before(separator: u8, text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == separator).next().unwrap_or(text)
}

/// The sorted matches of a shell pattern.
fn glob(pattern: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    glob::glob_with(&pattern.to_string_lossy(), options).into_iter().flatten().flatten()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(files: &[(&str, &str)]) -> Vec<String> {
        let etc = tempfile::tempdir().unwrap();
        std::fs::create_dir(etc.path().join("conf.d")).unwrap();
        for (name, text) in files {
            let text = text.replace("ETC", etc.path().to_str().unwrap());
            std::fs::write(etc.path().join(name), text).unwrap();
        }
        let found = directories(&etc.path().join("ld.so.conf"));
        found.iter().map(|path| path.display().to_string()).collect()
    }

    #[test]
    fn ignores_comments_indentation_and_obsolete_syntax() {
        let text = "# /no\n\n  /a # why\r\n\t/b c\n/d=libc6\nhwcap 1 nosegneg\n/included";
        assert_eq!(parse(&[("ld.so.conf", text)]), ["/a", "/b c", "/d", "/included"]);
    }

    #[test]
    fn follows_nested_includes_in_sorted_order_and_survives_a_cycle() {
        let found = parse(&[
            ("ld.so.conf", "/first\ninclude\tETC/conf.d/*.conf  nodot absent*\n/last"),
            ("conf.d/2.conf", "/two\ninclude ../ld.so.conf ../conf.d"),
            ("conf.d/1.conf", "/one\ninclude nested"),
            ("conf.d/3.conf.bak", "/backup"),
            ("conf.d/.4.conf", "/hidden"),
            ("conf.d/nested", "/nested"),
            ("nodot", "/nodot"),
        ]);
        assert_eq!(found, ["/first", "/one", "/nested", "/two", "/nodot", "/last"]);
    }

    #[test]
    fn a_missing_file_names_nothing() {
        assert!(parse(&[]).is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_directory_is_found_whatever_surrounds_it(
            lines in prop::collection::vec(
                (
                    "((#.*|hwcap .*|include [a-c*?\\[ ]*| *)\n){0,2}[ \t]*",
                    "/[a-zé/ ]{0,8}[a-z]",
                    "[ \t]*(=libc6)?(#.*)?\r?\n",
                ),
                0..5,
            ),
        ) {
            let text: String = lines.iter().map(|(a, b, c)| format!("{a}{b}{c}")).collect();
            let expected: Vec<_> = lines.into_iter().map(|(_, directory, _)| directory).collect();
            prop_assert_eq!(parse(&[("ld.so.conf", &text)]), expected);
        }
    }
}
