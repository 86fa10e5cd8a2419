//! The command line as gflags reads it.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};

use super::flags::{Given, Kind, Vocabulary, truth};

pub(super) enum Wish {
    Help,
    Version,
    Flags(Vec<Given>),
}

pub(super) fn read(
    words: &[OsString],
    vocabulary: &Vocabulary,
    warnings: &mut Vec<String>,
) -> Result<Wish> {
    let words: Option<Vec<_>> = words.iter().map(|word| word.to_str()).collect();
    let mut words = words.context("an argument is not UTF-8 text")?.into_iter().peekable();
    let (mut given, mut unknown, mut tolerated) = (Vec::new(), Vec::new(), String::new());
    while let Some(word) = words.next_if(|&word| word != "--") {
        let Some((name, attached)) = split(word) else { continue };
        let mut value =
            || attached.or_else(|| words.next()).with_context(|| format!("--{name} needs a value"));
        let negated =
            name.strip_prefix("no").filter(|name| vocabulary.kind(name) == Some(Kind::Switch));
        match (name.as_str(), vocabulary.kind(&name), negated) {
            ("help" | "helpshort" | "helpfull", ..) => return Ok(Wish::Help),
            ("version", ..) => return Ok(Wish::Version),
            ("flagfile" | "fromenv" | "tryfromenv", ..) => {
                bail!("--{name} is not supported; use --config_file")
            }
            ("undefok", ..) => tolerated = value()?.replace('-', "_"),
            (_, Some(Kind::Switch), _) if attached.is_none() => {
                if let Some(next) = words.peek().filter(|next| truth(next) == Some(false)) {
                    warnings.push(format!(
                        "`--{name} {next}` sets the flag to true, as in nixlbench; for false \
                         write --{name}={next}"
                    ));
                }
                given.push(Kind::Switch.read(&name, "true")?);
            }
            (_, Some(kind), _) => given.push(kind.read(&name, value()?)?),
            (_, None, Some(name)) => given.push(Kind::Switch.read(name, "false")?),
            (_, None, None) => unknown.push(name),
        }
    }
    for name in unknown {
        ensure!(
            tolerated.split(',').any(|it| it == name || Some(it) == name.strip_prefix("no")),
            "unknown flag --{name}; the nearest is --{}",
            vocabulary.nearest(&name)
        );
    }
    Ok(Wish::Flags(given))
}

/// The valid ones among the flags with these `names`, which take values, whatever else is wrong.
pub(super) fn pick(words: &[OsString], names: &[&str], vocabulary: &Vocabulary) -> Vec<Given> {
    let mut words = words.iter().filter_map(|word| word.to_str()).take_while(|&word| word != "--");
    let mut given = Vec::new();
    while let Some(word) = words.next() {
        if let Some((name, attached)) = split(word)
            && let Some(kind) = vocabulary.kind(&name).filter(|&kind| kind != Kind::Switch)
            && let Some(value) = attached.or_else(|| words.next())
            && names.contains(&name.as_str())
        {
            given.extend(kind.read(&name, value).ok());
        }
    }
    given
}

/// A flag's name with underscores, and what follows its `=`. `None` for any other word.
fn split(word: &str) -> Option<(String, Option<&str>)> {
    let flag = word.strip_prefix("--").or(word.strip_prefix('-')).filter(|it| !it.is_empty())?;
    let (name, value) = flag.split_once('=').map_or((flag, None), |(name, it)| (name, Some(it)));
    Some((name.replace('-', "_"), value))
}
