//! The config file, which may hold keys that are meant for other programs.

use std::path::Path;

use anyhow::Result;
use clap::Arg;
use toml::de::DeValue;

use super::flags::{Given, Kind, Vocabulary};
use crate::settings::ConfigKey;

/// The flags of the file that the last `--config_file` among `given` names, if any.
pub(super) fn read(
    given: &[Given],
    vocabulary: &Vocabulary,
    warnings: &mut Vec<String>,
) -> Result<Vec<Given>> {
    let mut flags = Vec::new();
    let flag = given.iter().rfind(|given| given.name == "config_file");
    let Some(flag) = flag.filter(|flag| !flag.value.is_empty()) else { return Ok(flags) };
    ConfigKey::each_in(Path::new(&flag.value), |key| {
        let ConfigKey { name, place, value } = key;
        let why_ignored = match vocabulary.kind(name) {
            _ if value.is_table() => "only keys at the top level count".into(),
            _ if name == "config_file" => "one config file cannot name another".into(),
            None => format!("the nearest known key is {}", vocabulary.nearest(name)),
            Some(kind) => {
                let delimiter = vocabulary.in_run(name).and_then(Arg::get_value_delimiter);
                if let Some(text) = as_text(key, kind, delimiter)? {
                    flags.push(kind.read(name, &text)?);
                }
                return Ok(());
            }
        };
        warnings.push(format!("{place}: ignoring {name:?}; {why_ignored}"));
        Ok(())
    })?;
    Ok(flags)
}

/// Whole numbers and Booleans stand for each other, as they do for nixlbench.
fn as_text(key: &ConfigKey, kind: Kind, delimiter: Option<char>) -> Result<Option<String>> {
    Ok(key.text(delimiter)?.map(|text| match key.value {
        DeValue::Integer(_) if kind == Kind::Switch => (text != "0").to_string(),
        DeValue::Boolean(truth) => u8::from(*truth).to_string(),
        _ => text,
    }))
}
