//! `--version`, and the build script behind it, which Cargo runs here for a program of one line.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use lanebench_test_drivers::prerequisite;
use tempfile::TempDir;

use crate::support::{Ended, on_host};

const PLAIN: &str = "1.2.3";

/// Sources that are laid out as ours are, in a directory of their own within `outer`.
struct Sources {
    outer: TempDir,
    root: PathBuf,
}

impl Sources {
    fn new() -> Option<Self> {
        prerequisite::require("git", Command::new("git").arg("version").output().ok())?;
        let outer = TempDir::new().unwrap();
        let sources = Self { root: outer.path().join("our sources"), outer };
        let manifest = "workspace = {}\n[package]\nname = 'a'\nversion = '1.2.3'\nedition = '2024'";
        sources.write("Cargo.toml", manifest);
        sources.write("build.rs", include_str!("../../build.rs"));
        sources.write("src/main.rs", r#"fn main() { print!(env!("LANEBENCH_VERSION")) }"#);
        Some(sources)
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.root.join("crates/cli").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Returns the version, and whether anything was compiled.
    fn build(&self) -> (String, bool) {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["run", "--offline", "--color=never", "--config=term.quiet=false"]);
        for variable in ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"] {
            cargo.env(variable, self.outer.path().join("target"));
        }
        // As in a hook of the enclosing repository.
        cargo.env("GIT_COMMON_DIR", self.outer.path().join(".git"));
        let ended = Ended::of(cargo.current_dir(self.root.join("crates/cli"))).succeeded();
        (ended.stdout, ended.stderr.contains("Compiling"))
    }
}

fn git(directory: &Path, words: &str) -> String {
    let mut git = Command::new("git");
    git.env_clear().env("PATH", env::var_os("PATH").unwrap()).current_dir(directory);
    git.args(["-c", "user.name=test", "-c", "user.email=test@localhost"]).args(words.split(' '));
    Ended::of(&mut git).succeeded().stdout
}

/// Returns the version that names the new commit.
fn commit(directory: &Path) -> String {
    git(directory, "commit --allow-empty --message change");
    format!("{PLAIN} ({:.12})", git(directory, "rev-parse HEAD"))
}

fn track_everything(directory: &Path) -> String {
    git(directory, "init --initial-branch topic/a");
    git(directory, "add .");
    commit(directory)
}

#[test]
fn the_program_prints_what_the_build_script_found() {
    let printed = on_host("--version").succeeded().stdout;
    assert_eq!(printed, concat!("lanebench ", env!("LANEBENCH_VERSION"), "\n"));
}

#[test]
fn the_version_follows_head_and_only_head_causes_a_build() {
    let Some(sources) = Sources::new() else { return };
    let root = &sources.root;
    let first = track_everything(root);
    assert_eq!(sources.build(), (first.clone(), true));

    sources.write("notes", "");
    git(root, "add .");
    git(root, "branch topic/b");
    assert_eq!(sources.build(), (first.clone(), false));
    assert_eq!((commit(root), true), sources.build());

    git(root, "pack-refs --all");
    let (packed, _) = sources.build();
    assert_eq!(sources.build(), (packed, false));
    assert_eq!((commit(root), true), sources.build());

    git(root, "switch --detach topic/b");
    assert_eq!(sources.build(), (first, true));
}

#[test]
fn only_our_own_repository_or_package_names_a_commit() {
    let Some(sources) = Sources::new() else { return };
    track_everything(sources.outer.path());
    assert_eq!(sources.build().0, PLAIN, "within another repository");
    assert!(!sources.build().1);

    let build_afresh = || {
        sources.write("build.rs", include_str!("../../build.rs"));
        sources.build().0
    };
    git(&sources.root, "init");
    commit(&sources.root);
    assert_eq!(build_afresh(), PLAIN, "unpacked into a repository that does not track it");

    git(&sources.root, "add .");
    commit(&sources.root);
    sources.write("Cargo.toml.orig", "");
    assert_eq!(build_afresh(), PLAIN, "a package that records no commit");

    let record = r#"{"git": {"sha1": "0123456789abcdef0123456789abcdef01234567"}}"#;
    sources.write(".cargo_vcs_info.json", record);
    assert_eq!(build_afresh(), "1.2.3 (0123456789ab)");
}
