//! Reads a TOML config file as the flags that it stands for.

use std::error::Error as _;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::{Arg, Command, value_parser};

use super::{ConfigKey, FILES, nearest_name};

pub(super) const FLAG: &str = "config_file";

/// A subcommand that has this flag takes all its other flags from the file too. The command line
/// and each key are also parsed alone, so rules between those flags cannot be left to clap.
pub(super) fn flag() -> Arg {
    Arg::new(FLAG)
        .long(FLAG)
        .value_name("PATH")
        .value_parser(value_parser!(PathBuf))
        .help_heading(FILES)
        .help("TOML file whose keys are these flags; the command line wins")
}

/// The file's settings as `--name=value`, each known to be valid for `command`.
pub(super) fn read(path: &Path, command: &Command) -> Result<Vec<String>> {
    let mut words = Vec::new();
    ConfigKey::each_in(path, |key| {
        let flag = flag_of(key, command)?;
        if let Some(text) = key.text(flag.get_value_delimiter())? {
            words.push(checked_word(flag, &key.name, &text)?);
        }
        Ok(())
    })?;
    Ok(words)
}

fn flag_of<'a>(ConfigKey { name, value, .. }: &ConfigKey, command: &'a Command) -> Result<&'a Arg> {
    ensure!(name != FLAG, "one config file cannot name another");
    ensure!(!value.is_table(), "{name:?} is a table; put every key at the top level");
    let Some(flag) = command.get_arguments().find(|flag| flag.get_long() == Some(name)) else {
        let keys = command.get_arguments().filter_map(Arg::get_long).filter(|&key| key != FLAG);
        bail!("unknown key {name:?}; the nearest is {}", nearest_name(name, keys));
    };
    Ok(flag)
}

fn checked_word(flag: &Arg, name: &str, text: &str) -> Result<String> {
    let word = format!("--{name}={text}");
    let alone = Command::new(FLAG).no_binary_name(true).arg(flag.clone());
    if let Err(error) = alone.try_get_matches_from([&word]) {
        let choices: Vec<_> =
            flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        match error.source() {
            Some(cause) => bail!("{name} cannot be {text:?}: {cause}"),
            None if choices.is_empty() => bail!("{name} cannot be {text:?}"),
            None => bail!("{name} cannot be {text:?}: use one of {}", choices.join(", ")),
        }
    }
    Ok(word)
}
