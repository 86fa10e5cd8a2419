//! `lanebench completions`, in real shells.

use std::collections::BTreeSet;
use std::process::Command;
use std::{fs, io};

use lanebench_test_drivers::prerequisite;
use tempfile::TempDir;

use crate::support::{Ended, lanebench, on_host};

const FILE: &str = "a result.json";

/// Prints what the shell offers for the last word of the line that it is passed.
const BASH: &str = r#"source ./script
    read -ra COMP_WORDS <<<"$1"
    [[ $1 == *' ' ]] && COMP_WORDS+=('')
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    _lanebench lanebench "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    printf '%s\n' "${COMPREPLY[@]}""#;
const FISH: &str = "source script; complete --do-complete $argv[2]";

/// Has the shell's script, and one more file.
fn home_of(shell: &str) -> TempDir {
    let home = TempDir::new().unwrap();
    let script = on_host(&format!("completions {shell}")).succeeded().stdout;
    fs::write(home.path().join("script"), script).unwrap();
    fs::write(home.path().join(FILE), "").unwrap();
    home
}

fn set(words: &str) -> BTreeSet<String> {
    words.split(' ').map(String::from).collect()
}

/// The first word of each entry in a help text, if it starts with `prefix` and is indented so far.
fn listed(words: &str, indent: usize, prefix: &str) -> BTreeSet<String> {
    let help = on_host(words).succeeded().stdout;
    let entries = help.lines().filter_map(|line| line.strip_prefix(&" ".repeat(indent)));
    let names = entries.filter_map(|entry| entry.split([' ', '[']).next());
    names.filter(|name| !name.is_empty() && name.starts_with(prefix)).map(String::from).collect()
}

fn offers_what_the_help_shows(shell: &str, program: &str) {
    let Some(path) = prerequisite::file(&format!("/bin/{shell}")) else { return };
    let home = home_of(shell);
    let offers = |line: &str| -> BTreeSet<String> {
        let mut command = Command::new(&path);
        command.args(["-c", program, shell, &format!("lanebench {line}")]);
        command.env_clear().env("HOME", home.path()).current_dir(&home);
        let offered = Ended::of(&mut command).succeeded().stdout;
        // fish adds a description after a tab.
        let words = offered.lines().filter_map(|line| line.split('\t').next());
        words.filter(|it| !it.is_empty()).map(String::from).collect()
    };
    let without_flags = |mut words: BTreeSet<String>| {
        words.retain(|word| !word.starts_with('-'));
        words
    };
    let commands = without_flags(listed("--help", 2, ""));
    assert!(commands.contains("run") && !commands.contains("overhead"), "{commands:?}");
    assert_eq!(without_flags(offers("")), commands);

    for command in ["run", "devices", "compare"] {
        let flags = &listed(&format!("{command} --help"), 6, "--") | &set("--help --verbose");
        assert_eq!(offers(&format!("{command} --")), flags, "{command}");
    }
    for (line, values) in [
        ("run --op_type ", "READ WRITE"),
        ("run --notify --layout s", "scattered"),
        ("run --backend ", "auto IPC LIBFABRIC UCX TCP POSIX"),
        ("run --vram_provider l", "level-zero"),
        ("run --posix_api_type ", "AIO URING POSIXAIO"),
        ("run --check_consistency ", "true false"),
    ] {
        assert_eq!(offers(line), set(values), "{line}");
    }
    assert_eq!(offers("run --json a"), [FILE.into()].into());
    assert!(!offers("run --block_size ").contains(FILE));
}

#[test]
fn bash_offers_what_the_help_shows() {
    offers_what_the_help_shows("bash", BASH);
}

#[test]
fn fish_offers_what_the_help_shows() {
    offers_what_the_help_shows("fish", FISH);
}

/// zsh completes only at a terminal.
#[test]
fn the_script_for_zsh_is_valid_and_has_every_flag() {
    let Some(zsh) = prerequisite::file("/bin/zsh") else { return };
    let home = home_of("zsh");
    let path = home.path().join("script");
    Ended::of(Command::new(zsh).args(["--no-rcs", "--no-exec"]).arg(&path)).succeeded();

    let (script, flags) = (fs::read_to_string(path).unwrap(), listed("run --help", 6, "--"));
    assert!(flags.contains("--block_size") && !script.contains("overhead"));
    for flag in flags {
        assert!(["[", "=["].iter().any(|next| script.contains(&format!("{flag}{next}"))), "{flag}");
    }
}

#[test]
fn a_closed_pipe_is_no_failure_but_a_full_disk_is() {
    let (_, closed) = io::pipe().unwrap();
    assert_eq!(Ended::of(lanebench("completions bash").stdout(closed)).succeeded().stderr, "");

    let full = fs::File::create("/dev/full").unwrap();
    Ended::of(lanebench("completions bash").stdout(full)).failed(1, &["cannot write to stdout"]);
}
