//! Reads a TOML config file as the flags that it stands for.

use std::error::Error as _;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, Command, value_parser};
use toml::de::{DeTable, DeValue};

use super::sweep::SHORTHANDS;
use super::{FILES, format_size};

pub(super) const FLAG: &str = "config_file";

const MAX_BYTES: u64 = 1 << 20;

/// A subcommand that has this flag takes all its other flags from the file too.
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
    let text = read_text(path).with_context(|| format!("cannot read config file {path:?}"))?;
    let place = |offset: usize| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        format!("config file {path:?}, line {line}")
    };
    let table = DeTable::parse(&text).map_err(|error| {
        let place = place(error.span().map_or(0, |span| span.start));
        anyhow!("{place}: {}; write lines such as block_size = \"16K\"", error.message())
    })?;

    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut flags: Vec<(String, String)> = Vec::new();
    for (key, value) in entries {
        let name = key.get_ref().replace('-', "_");
        let place = || place(key.span().start);
        ensure!(flags.iter().all(|(seen, _)| *seen != name), "{}: {name} is set twice", place());
        let word = to_flag(&name, value.get_ref(), command).with_context(place)?;
        flags.push((name, word));
    }
    // Keys have no order, so the more specific one wins.
    flags.sort_by_key(|(name, _)| !SHORTHANDS.contains(&name.as_str()));
    Ok(flags.into_iter().map(|(_, word)| word).collect())
}

fn to_flag(name: &str, value: &DeValue, command: &Command) -> Result<String> {
    ensure!(name != FLAG, "one config file cannot name another");
    ensure!(!value.is_table(), "{name:?} is a table; put every key at the top level");
    let Some(flag) = command.get_arguments().find(|flag| flag.get_long() == Some(name)) else {
        bail!("unknown key {name:?}; the nearest is {}", nearest_key(name, command));
    };
    let text = match (value, flag.get_value_delimiter()) {
        (DeValue::Array(items), Some(delimiter)) => {
            let items: Result<Vec<_>> =
                items.iter().map(|item| scalar(name, item.get_ref())).collect();
            items?.join(&delimiter.to_string())
        }
        _ => scalar(name, value)?,
    };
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

fn scalar(name: &str, value: &DeValue) -> Result<String> {
    Ok(match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Boolean(value) => value.to_string(),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
            .with_context(|| format!("{name} is out of range"))?
            .to_string(),
        other => bail!("{name} takes a string, number or Boolean, not this {}", other.type_str()),
    })
}

fn nearest_key<'a>(name: &str, command: &'a Command) -> &'a str {
    let name: String = name.to_lowercase().chars().take(100).collect();
    let likeness = |key: &str| strsim::sorensen_dice(&name, key);
    let keys = command.get_arguments().filter_map(Arg::get_long).filter(|&key| key != FLAG);
    keys.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

/// Reads UTF-8, or the UTF-16 with a byte-order mark that Windows tools write.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {}", format_size(MAX_BYTES));
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
    };
    let text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.filter(|text| !text.contains('\0')).context("it is not UTF-8 text; save it as UTF-8")
}
