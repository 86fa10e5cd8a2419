//! The keys of a TOML config file, before either dialect gives them a meaning.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::de::{DeTable, DeValue};

use super::sweep::SHORTHANDS;
use super::text_file::{line_at, read_text};

const MAX_BYTES: u64 = 1 << 20;
const MAX_KEYS: usize = 1024;

pub(crate) struct ConfigKey<'a> {
    /// With underscores for dashes.
    pub(crate) name: String,
    /// The file and the line, for messages.
    pub(crate) place: String,
    pub(crate) value: &'a DeValue<'a>,
}

impl ConfigKey<'_> {
    /// Shows `visit` each key at the top level, in an order in which the later should win.
    pub(crate) fn each_in(
        path: &Path,
        mut visit: impl FnMut(&ConfigKey) -> Result<()>,
    ) -> Result<()> {
        let text = read_text(path, MAX_BYTES)
            .with_context(|| format!("cannot read config file {path:?}"))?;
        let line = |offset| line_at(text.as_bytes(), offset);
        let place = |offset| format!("config file {path:?}, line {}", line(offset));
        // The error's own text would quote the line, which may hold a secret.
        let table = DeTable::parse(&text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let remedy = remedy(text.lines().nth(line(offset) - 1).unwrap_or_default());
            anyhow!("{}: {}; {remedy}", place(offset), error.message())
        })?;
        let table = table.get_ref();
        ensure!(table.len() <= MAX_KEYS, "config file {path:?} has more than {MAX_KEYS} keys");

        let mut keys = Vec::from_iter(table.iter().map(|(key, value)| {
            (key.get_ref().replace('-', "_"), key.span().start, value.get_ref())
        }));
        // Keys have no order, so the more specific one wins.
        keys.sort_by_key(|(name, offset, _)| (!SHORTHANDS.contains(&name.as_str()), *offset));
        let mut seen = HashSet::new();
        keys.into_iter().try_for_each(|(name, offset, value)| {
            let key = ConfigKey { name, place: place(offset), value };
            ensure!(seen.insert(key.name.clone()), "{}: {} is set twice", key.place, key.name);
            visit(&key).context(key.place)
        })
    }

    /// The value as a flag takes it, where `delimiter` parts the entries of a flag that takes a
    /// list. `None` for an empty list, which sets nothing.
    pub(crate) fn text(&self, delimiter: Option<char>) -> Result<Option<String>> {
        let (DeValue::Array(items), Some(delimiter)) = (self.value, delimiter) else {
            return self.scalar(self.value).map(Some);
        };
        let items: Vec<_> =
            items.iter().map(|item| self.scalar(item.get_ref())).collect::<Result<_>>()?;
        ensure!(
            !items.iter().any(|item| item.contains(delimiter)),
            "an entry of {} holds {delimiter:?}, which would make it two",
            self.name
        );
        Ok((!items.is_empty()).then(|| items.join(&delimiter.to_string())))
    }

    fn scalar(&self, value: &DeValue) -> Result<String> {
        let name = &self.name;
        Ok(match value {
            DeValue::String(text) => text.to_string(),
            DeValue::Boolean(value) => value.to_string(),
            // So 2.0 and 1e6 count as whole numbers.
            DeValue::Float(number) => number.as_str().parse::<f64>()?.to_string(),
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .with_context(|| format!("{name} is out of range"))?
                .to_string(),
            other => {
                bail!("{name} takes a string, number or Boolean, not this {}", other.type_str())
            }
        })
    }
}

/// For a line that is not TOML. One from a web page or a word processor may look as if it were.
fn remedy(line: &str) -> String {
    let deceives =
        |it: &char| !it.is_ascii() && (it.is_whitespace() || "‘’“”\u{200b}".contains(*it));
    match line.chars().find(deceives).map(u32::from) {
        Some(code) => format!("replace its U+{code:04X} with a plain space or quote"),
        None => "write lines such as block_size = \"16K\"".into(),
    }
}

/// The one of `known` that a mistyped `name` most likely means.
pub(crate) fn nearest_name<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    let name: String = name.to_lowercase().chars().take(100).collect();
    let scored = known.map(|other| (strsim::sorensen_dice(&name, other), other));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).map_or("", |(_, other)| other)
}
