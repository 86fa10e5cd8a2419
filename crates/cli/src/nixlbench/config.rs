//! The config file, which may hold keys that are meant for other programs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, read_to_string};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Arg;
use toml::{Spanned, Value};

use super::flags::{Given, Kind, SHORTHANDS, Vocabulary};

const MAX_BYTES: usize = 1 << 20;

pub(super) fn read(
    path: &Path,
    vocabulary: &Vocabulary,
    warnings: &mut Vec<String>,
) -> Result<Vec<Given>> {
    let text = File::open(path)
        .and_then(|file| read_to_string(file.take(MAX_BYTES as u64 + 1)))
        .with_context(|| format!("cannot read config file {path:?}"))?;
    ensure!(text.len() <= MAX_BYTES, "config file {path:?} has more than {MAX_BYTES} bytes");
    let place = |offset: usize| {
        let before = text.bytes().take(offset);
        format!("config file {path:?}, line {}", before.filter(|&it| it == b'\n').count() + 1)
    };
    // The error's own text would quote the line, which may hold a secret.
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text)
        .map_err(|why| anyhow!("{}: {}", place(why.span().unwrap_or(0..0).start), why.message()))?;

    let mut given = Vec::new();
    for (key, value) in table {
        let (name, place) = (key.get_ref().replace('-', "_"), place(key.span().start));
        let why_ignored = match vocabulary.kind(&name) {
            _ if value.is_table() => "only keys at the top level count".into(),
            _ if name == "config_file" => "one config file cannot name another".into(),
            None => format!("the nearest known key is {}", vocabulary.nearest(&name)),
            Some(kind) => {
                let delimiter = vocabulary.in_run(&name).and_then(Arg::get_value_delimiter);
                let text = as_text(&value, kind, delimiter).context(name.clone());
                given.push(text.and_then(|text| kind.read(&name, &text)).context(place)?);
                continue;
            }
        };
        warnings.push(format!("{place}: ignoring {name:?}; {why_ignored}"));
    }
    // Keys have no order, so the more specific one wins.
    given.sort_by_key(|given| !SHORTHANDS.contains(&given.name.as_str()));
    Ok(given)
}

/// Whole numbers and Booleans stand for each other, as they do for nixlbench.
fn as_text(value: &Value, kind: Kind, delimiter: Option<char>) -> Result<String> {
    Ok(match (value, delimiter) {
        (Value::String(text), _) => text.clone(),
        (Value::Integer(number), _) if kind == Kind::Switch => (*number != 0).to_string(),
        (Value::Integer(number), _) => number.to_string(),
        (Value::Float(number), _) => number.to_string(),
        (Value::Boolean(truth), _) => u8::from(*truth).to_string(),
        (Value::Array(items), Some(delimiter)) => {
            let items: Result<Vec<_>> = items.iter().map(|it| as_text(it, kind, None)).collect();
            items?.join(&delimiter.to_string())
        }
        (other, _) => bail!("expected a string, number or Boolean, not this {}", other.type_str()),
    })
}
