//! Opens a result file, or says what is wrong with it.

use std::num::NonZeroU64;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::run::is_possible;
use super::{Content, Saved, SavedRun};
use crate::result::SCHEMA;
use crate::result::acceptance::Acceptance;
use crate::result::reach::{FIGURES, Reach};
use crate::settings::{MAX_HOSTS, read_json_text};

/// Tens of thousands of rows.
const MAX_BYTES: u64 = 64 << 20;
/// Of one host. Their matrix grows with the square.
const MAX_DEVICES: usize = 256;
const REMEDY: &str =
    "name a file that `lanebench run`, `survey`, `check` or `p2p` wrote with --json";

impl Saved {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let content = read_json_text(path, MAX_BYTES).and_then(|text| Content::parse(&text));
        let content = content.with_context(|| format!("cannot read {path:?}"))?;
        Ok(Self { name: path.display().to_string(), content })
    }
}

/// What tells the kinds of result apart. Reading it builds nothing, whatever else a file holds.
#[derive(Deserialize)]
struct Outline {
    schema: NonZeroU64,
    rows: Option<IgnoredAny>,
    pairs: Option<IgnoredAny>,
    links: Option<IgnoredAny>,
    providers: Option<IgnoredAny>,
}

impl Content {
    pub(in crate::report) fn parse(text: &str) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "it is empty; {REMEDY}");
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| match error.is_eof() {
            true => anyhow!("it is cut short at line {}; copy it again", error.line()),
            false => anyhow!("it is not JSON ({error}); {REMEDY}"),
        })?;
        let Ok(Outline { schema, rows, pairs, links, providers }) = serde_json::from_str(text)
        else {
            bail!("it is not a lanebench result, which has a whole number as \"schema\"; {REMEDY}");
        };
        ensure!(
            schema.get() <= SCHEMA.into(),
            "it has schema {schema}, and this version reads up to {SCHEMA}; use a newer lanebench"
        );
        if rows.is_some() {
            let run: SavedRun = typed(text)?;
            run.check()?;
            Ok(Self::Run(Box::new(run)))
        } else if pairs.is_some() {
            let reach: Reach = typed(text)?;
            ensure!(is_square(&reach), "it is damaged: its pairs do not match its devices");
            let of_pairs =
                reach.pairs.iter().flat_map(|pair| FIGURES.map(|(_, figure)| figure(pair)));
            let of_devices =
                reach.devices.iter().flat_map(|it| [it.to_host_gb_s, it.from_host_gb_s]);
            let is_sound = of_pairs.chain(of_devices).flatten().all(is_possible);
            ensure!(is_sound, "it is damaged: it has a negative or absurd figure");
            Ok(Self::Reach(reach))
        } else if links.is_some() {
            let check: Acceptance = typed(text)?;
            ensure!(fits_its_hosts(&check), "it is damaged: its links do not match its hosts");
            let figures =
                check.links.iter().flat_map(|it| [it.bandwidth_gb_s, it.latency_us, it.spread]);
            ensure!(
                figures.flatten().all(is_possible),
                "it is damaged: it has a negative or absurd figure"
            );
            Ok(Self::Check(Box::new(check)))
        } else if providers.is_some() {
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

fn fits_its_hosts(check: &Acceptance) -> bool {
    let ends = check.links.iter().flat_map(|link| [&link.from, &link.to]);
    let mut ends = ends.chain(check.all_at_once.iter().map(|share| &share.at));
    let mut hosts = check.hosts.iter().enumerate();
    check.hosts.len() <= MAX_HOSTS
        && hosts.all(|(rank, host)| host.rank == rank && host.devices.len() <= MAX_DEVICES)
        && ends.all(|end| end.rank < check.hosts.len())
}
