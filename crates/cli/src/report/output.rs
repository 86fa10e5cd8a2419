//! Sends any subcommand's results where the user asked.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::destination::{Destination, write_stream};
use super::saved::Content;
use super::text::is_unprintable;
use super::{Saved, csv, html};
use crate::result::Document;
use crate::settings::{OutputOptions, name_of};

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Csv,
    Html,
    Svg,
}

#[derive(Debug)]
struct Target {
    format: Format,
    /// As the user wrote it.
    path: PathBuf,
    destination: Destination,
}

/// The owner of stdout and of the result files.
#[derive(Debug)]
pub(crate) struct Output {
    targets: Vec<Target>,
}

impl Output {
    /// Checks the paths, so that a bad one costs no measurement. No file changes yet.
    pub(crate) fn open(options: &OutputOptions) -> Result<Self> {
        let OutputOptions { json, csv, html } = options;
        Self::check(&[(Format::Json, json), (Format::Csv, csv), (Format::Html, html)])
    }

    /// Like [`Output::open`], for [`Output::draw`].
    pub(crate) fn for_drawings(html: &Option<PathBuf>, svg: &Option<PathBuf>) -> Result<Self> {
        Self::check(&[(Format::Html, html), (Format::Svg, svg)])
    }

    fn check(paths: &[(Format, &Option<PathBuf>)]) -> Result<Self> {
        let mut targets: Vec<Target> = Vec::new();
        for &(format, path) in paths {
            let Some(path) = path.clone() else { continue };
            let flag = name_of(format);
            let destination = Destination::check(&path)
                .with_context(|| format!("cannot write --{flag} to {path:?}"))?;
            if let Some(other) = targets.iter().find(|other| other.destination == destination) {
                let other = name_of(other.format);
                bail!("--{other} and --{flag} both go to {path:?}; give each its own path");
            }
            targets.push(Target { format, path, destination });
        }
        Ok(Self { targets })
    }

    /// Refuses to replace a file that the command reads.
    pub(crate) fn sparing<'a>(self, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<Self> {
        for input in inputs.into_iter().filter_map(|input| input.canonicalize().ok()) {
            let input = Destination::File(input);
            for Target { format, path, destination } in &self.targets {
                let flag = name_of(format);
                ensure!(*destination != input, "--{flag} {path:?} is an input; name another file");
            }
        }
        Ok(self)
    }

    /// Shows text to the user: on stdout, or on stderr when a document has taken stdout.
    pub(crate) fn print(&self, text: &str) -> Result<()> {
        if self.targets.iter().any(|target| target.destination == Destination::Stdout) {
            write_stream(io::stderr(), text.as_bytes()).context("cannot write to stderr")
        } else {
            write_stream(io::stdout(), text.as_bytes()).context("cannot write to stdout")
        }
    }

    /// Saves the results so far to regular files. Streams wait for [`Output::finish`].
    pub(crate) fn save(&self, document: &impl Document) -> Result<()> {
        let is_file = |target: &&Target| matches!(target.destination, Destination::File(_));
        write_all(self.targets.iter().filter(is_file), |format| encode(format, document))
    }

    /// Writes the final results everywhere. Call it once: a stream takes one document.
    pub(crate) fn finish(&self, document: &impl Document) -> Result<()> {
        write_all(self.targets.iter(), |format| encode(format, document))
    }

    /// Draws results that were read from files.
    pub(crate) fn draw(self, results: &[Saved]) -> Result<()> {
        write_all(self.targets.iter(), |format| drawing(format, results))
    }
}

/// A failure of one target does not keep the results from the others.
fn write_all<'a>(
    targets: impl Iterator<Item = &'a Target>,
    encode: impl Fn(Format) -> Result<Vec<u8>>,
) -> Result<()> {
    let write = |target: &Target| {
        let bytes = encode(target.format)?;
        target.destination.write(&bytes).with_context(|| format!("cannot write {:?}", target.path))
    };
    let outcomes: Vec<_> = targets.map(write).collect();
    outcomes.into_iter().collect()
}

fn encode(format: Format, document: &impl Document) -> Result<Vec<u8>> {
    match format {
        Format::Json => Ok(json(document)?.into_bytes()),
        Format::Csv => csv::render(document),
        // By way of the JSON, so that `report` draws the same from a saved file.
        Format::Html | Format::Svg => {
            let content = Content::parse(&serde_json::to_string(document)?)?;
            drawing(format, &[Saved { name: String::new(), content }])
        }
    }
}

fn drawing(format: Format, results: &[Saved]) -> Result<Vec<u8>> {
    let markup = match format {
        Format::Svg => html::chart(results).context("--svg needs a run or a survey with rows")?,
        _ => html::page(results),
    };
    Ok((markup.into_string() + "\n").into_bytes())
}

/// JSON allows some characters in strings that a terminal would act on. They are escaped too.
fn json(document: &impl Serialize) -> Result<String> {
    let mut text = String::new();
    for character in serde_json::to_string_pretty(document)?.chars() {
        if character != '\n' && is_unprintable(character) {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    Ok(text + "\n")
}
