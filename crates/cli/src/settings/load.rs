//! The flags that say when requests are due, and what a row has to achieve.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{ArgAction, Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::quantity::{optional_time_as_text, parse_bandwidth, parse_time};

const LOAD: &str = "Load and budget";

/// In requests a second.
pub(crate) const RATES: RangeInclusive<f64> = 0.001..=1e9;
/// With fewer, the 99th percentile is merely the slowest request.
pub(crate) const REQUESTS_FOR_P99: u64 = 100;

#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Load {
    /// Requests a second for each pair, with latency counted from when each is due; a list tries
    /// each, and max finds the highest that keeps --max_latency [default: as fast as they complete]
    #[arg(long, help_heading = LOAD, value_name = "N|max")]
    #[arg(action = ArgAction::Set, value_delimiter = ',')]
    pub(crate) rate: Vec<Rate>,

    /// Whether the requests of --rate come evenly, or at random as those of independent users do
    #[arg(long, help_heading = LOAD, value_name = "HOW", default_value = "fixed")]
    pub(crate) arrivals: Arrivals,

    /// Also report each stretch of this length within a row, as it ends
    #[arg(long, help_heading = LOAD, value_name = "TIME", value_parser = parse_time)]
    #[serde(with = "optional_time_as_text")]
    pub(crate) interval: Option<Duration>,

    #[command(flatten)]
    #[serde(flatten)]
    pub(crate) budget: Budget,
}

/// What every pair has to keep.
#[derive(Args, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Budget {
    /// Fail if any pair is slower than this many GB/s, or than a rate such as 100Gbit
    #[arg(long, help_heading = LOAD, value_name = "GB/s", value_parser = parse_bandwidth)]
    pub(crate) min_bandwidth: Option<f64>,

    /// Fail if any pair's p99 is longer; with fewer than 100 requests, its slowest one
    #[arg(long, help_heading = LOAD, value_name = "TIME", value_parser = parse_latency)]
    #[serde(with = "optional_time_as_text")]
    pub(crate) max_latency: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Rate {
    /// The highest that keeps the budget.
    Max,
    #[serde(untagged)]
    PerSecond(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Arrivals {
    Fixed,
    Poisson,
}

impl Load {
    /// Those that are numbers.
    pub(crate) fn rates(&self) -> impl Iterator<Item = f64> {
        self.rate.iter().filter_map(|rate| match rate {
            Rate::Max => None,
            Rate::PerSecond(rate) => Some(*rate),
        })
    }

    /// In place of the default of `--duration`, in which a low rate would have one request.
    pub(super) fn default_duration(&self) -> Option<Duration> {
        let enough = self.rate.iter().map(|rate| match rate {
            Rate::Max => 2,
            Rate::PerSecond(rate) => (REQUESTS_FOR_P99 as f64 / rate).ceil() as u64,
        });
        enough.max().map(|seconds| Duration::from_secs(seconds.clamp(1, 10)))
    }

    /// One of the flags that were given, if any was.
    pub(crate) fn given_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--rate", !self.rate.is_empty()),
            ("--interval", self.interval.is_some()),
            ("--min_bandwidth", self.budget.min_bandwidth.is_some()),
            ("--max_latency", self.budget.max_latency.is_some()),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

impl FromStr for Rate {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("max") {
            return Ok(Self::Max);
        }
        let rate = text.strip_suffix("/s").unwrap_or(text).parse();
        let rate =
            rate.map_err(|_| anyhow!("expected requests a second, such as 5 or 0.5, or max"))?;
        ensure!(
            RATES.contains(&rate),
            "the rate must be from {} to {} requests a second; without --rate, each request follows \
             the last",
            RATES.start(),
            RATES.end()
        );
        Ok(Self::PerSecond(rate))
    }
}

impl Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Max => formatter.write_str("max"),
            Self::PerSecond(rate) => rate.fmt(formatter),
        }
    }
}

fn parse_latency(text: &str) -> Result<Duration> {
    let time = parse_time(text)?;
    ensure!(!time.is_zero(), "no request can complete in no time; give a time such as 100ms");
    Ok(time)
}
