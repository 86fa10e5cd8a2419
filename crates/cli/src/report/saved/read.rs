//! Opens a result file, or says what is wrong with it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Content, Saved, SavedRun};
use crate::report::SCHEMA;
use crate::report::reach::Reach;
use crate::settings::format_size;

/// Tens of thousands of rows.
const MAX_BYTES: u64 = 64 << 20;
const REMEDY: &str = "name a file that `lanebench run`, `survey` or `p2p` wrote with --json";

impl Saved {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let content = text_of(path).and_then(|text| Content::parse(&text));
        let content = content.with_context(|| format!("cannot read {path:?}"))?;
        Ok(Self { name: path.display().to_string(), content })
    }
}

fn text_of(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    let limit = format_size(MAX_BYTES);
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {limit}; {REMEDY}");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.with_context(|| format!("it is not UTF-8 text; convert it, or {REMEDY}"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl Content {
    pub(in crate::report) fn parse(text: &str) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "it is empty; {REMEDY}");
        let outline: Value = serde_json::from_str(text).map_err(|error| match error.is_eof() {
            true => anyhow!("it is cut short at line {}; copy it again", error.line()),
            false => anyhow!("it is not JSON ({error}); {REMEDY}"),
        })?;
        let schema =
            outline["schema"].as_u64().filter(|&schema| schema > 0).with_context(|| {
                format!(
                    "it is not a lanebench result, which has a whole number as \"schema\"; {REMEDY}"
                )
            })?;
        ensure!(
            schema <= SCHEMA.into(),
            "it has schema {schema}, and this version reads up to {SCHEMA}; use a newer lanebench"
        );
        let has = |field| outline.get(field).is_some();
        if has("rows") {
            let run: SavedRun = typed(text)?;
            run.check()?;
            Ok(Self::Run(Box::new(run)))
        } else if has("pairs") {
            let reach: Reach = typed(text)?;
            ensure!(is_square(&reach), "it is damaged: its pairs do not match its devices");
            Ok(Self::Reach(reach))
        } else if has("providers") {
            bail!("it is a list of devices, which has no figures; {REMEDY}")
        } else {
            bail!("it is not a lanebench result; {REMEDY}")
        }
    }
}

/// From the text once more, so that an error has a line number.
fn typed<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).context("it is damaged")
}

fn is_square(reach: &Reach) -> bool {
    let ids = || reach.devices.iter().map(|device| device.info.id);
    let expected = ids().flat_map(|from| ids().map(move |to| (from, to)));
    reach.pairs.iter().map(|pair| (pair.from, pair.to)).eq(expected)
}
