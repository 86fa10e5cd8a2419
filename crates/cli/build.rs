//! Sets `LANEBENCH_VERSION` to the version, followed by the commit where that is known.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Named outright, since a search could end at some other repository that encloses the sources.
const GIT_DIR: &str = "../../.git";
const SHOWN_DIGITS: usize = 12;

fn main() {
    // With nothing to watch, Cargo would run this again after a change to any file.
    watch(Path::new("build.rs"));

    let is_package = Path::new("Cargo.toml.orig").exists();
    let commit = if is_package { commit_of_package() } else { commit_of_checkout() };
    let suffix = commit.map(|hash| format!(" ({hash:.SHOWN_DIGITS$})")).unwrap_or_default();
    println!("cargo::rustc-env=LANEBENCH_VERSION={}{suffix}", env!("CARGO_PKG_VERSION"));
}

fn commit_of_package() -> Option<String> {
    let record = Path::new(".cargo_vcs_info.json");
    watch(record);
    let text = fs::read_to_string(record).ok()?;
    let hash = text.split('"').skip_while(|&piece| piece != "sha1").nth(2)?;
    is_hash(hash).then(|| hash.into())
}

fn commit_of_checkout() -> Option<String> {
    watch_head()?;
    git(&["cat-file", "-e", "HEAD:crates/cli/build.rs"])?;
    git(&["rev-parse", "HEAD"]).filter(|hash| is_hash(hash))
}

/// Watches what changes when HEAD moves, and as little else as git's layout allows.
fn watch_head() -> Option<()> {
    let place = |name: &str| git(&["rev-parse", "--git-path", name]).map(PathBuf::from);
    watch(&place("HEAD")?);
    if watch(&place("reftable")?) {
        // A linked worktree has tables of its own, but its branch is in the shared ones.
        watch(&Path::new(&git(&["rev-parse", "--git-common-dir"])?).join("reftable"));
    } else if let Some(branch) = git(&["symbolic-ref", "HEAD"]) {
        // A packed branch has no file until it moves, which then changes a directory above it.
        place(&branch)?.ancestors().find(|path| watch(path));
    }
    Some(())
}

/// Returns false for a missing path, which Cargo would count as changed in every build.
fn watch(path: &Path) -> bool {
    path.exists().then(|| println!("cargo::rerun-if-changed={}", path.display())).is_some()
}

fn git(arguments: &[&str]) -> Option<String> {
    let mut git = Command::new("git");
    // In a git hook, the environment describes the hook's repository.
    git.env_clear()
        .envs(env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"GIT_")));
    let output = git.args(["--git-dir", GIT_DIR]).args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim_end().into())
}

fn is_hash(text: &str) -> bool {
    text.len() >= SHOWN_DIGITS && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
