//! The flags that say how many devices and processes each side has.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::quantity::parse_count;
use super::{PROCESSES, name_of};

const MAX_DEVICES: usize = 1024;

#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sides {
    /// Which devices of the two sides form pairs
    #[arg(long, help_heading = PROCESSES, default_value = "pairwise")]
    pub(crate) scheme: Scheme,

    /// One process for each device (SG), or for each side (MG)
    #[arg(long, help_heading = PROCESSES, default_value = "SG")]
    pub(crate) mode: Mode,

    /// GPUs, or buffers of DRAM, on the side that posts the requests
    #[arg(long, help_heading = PROCESSES, value_name = "N", default_value = "1")]
    #[arg(value_parser = parse_count::<usize>)]
    pub(crate) num_initiator_dev: usize,

    /// The same on the other side
    #[arg(long, help_heading = PROCESSES, value_name = "N", default_value = "1")]
    #[arg(value_parser = parse_count::<usize>)]
    pub(crate) num_target_dev: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub(crate) enum Scheme {
    Pairwise,
    ManyToOne,
    OneToMany,
    Tp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[value(rename_all = "UPPER")]
pub(crate) enum Mode {
    Sg,
    Mg,
}

impl Sides {
    /// Under every scheme, each device of the larger side has exactly one partner.
    pub(crate) fn pairs(&self) -> usize {
        self.num_initiator_dev.max(self.num_target_dev)
    }

    pub(crate) fn ranks(&self) -> usize {
        match self.mode {
            Mode::Sg => self.num_initiator_dev.saturating_add(self.num_target_dev),
            Mode::Mg => 2,
        }
    }

    /// How many pairs share the busiest process.
    pub(crate) fn pairs_in_a_process(&self) -> usize {
        match self.mode {
            Mode::Sg => self.pairs() / self.num_initiator_dev.min(self.num_target_dev),
            Mode::Mg => self.pairs(),
        }
    }

    pub(super) fn check(&self, on_storage: bool) -> Result<()> {
        let (initiators, targets) = (self.num_initiator_dev, self.num_target_dev);
        for (flag, count) in [("--num_initiator_dev", initiators), ("--num_target_dev", targets)] {
            ensure!(
                (1..=MAX_DEVICES).contains(&count),
                "{flag} is {count}; it must be from 1 to {MAX_DEVICES}"
            );
        }
        let (fits, need) = match self.scheme {
            Scheme::Pairwise => (initiators == targets, "as many targets as initiators"),
            Scheme::ManyToOne => (targets == 1, "one target"),
            Scheme::OneToMany => (initiators == 1, "one initiator"),
            Scheme::Tp => (
                self.pairs().is_multiple_of(initiators.min(targets)),
                "one count to divide the other",
            ),
        };
        ensure!(
            fits || on_storage,
            "--scheme {} needs {need}, but --num_initiator_dev is {initiators} and \
             --num_target_dev is {targets}; change a count or the scheme",
            name_of(self.scheme)
        );
        Ok(())
    }
}
