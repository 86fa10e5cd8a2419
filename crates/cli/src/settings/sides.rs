//! The flags that say how many devices and processes each side has.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::quantity::parse_count;
use super::{PROCESSES, name_of};

pub(super) const MAX_DEVICES: usize = 1024;

#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sides {
    /// Which devices of the two sides form pairs; in alltoall, each of either side posts to all others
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

    /// Both ends of each pair post at once; the row is the sum, and each direction has its line
    #[arg(long, help_heading = PROCESSES)]
    #[serde(default)]
    pub(crate) bidirectional: bool,

    /// In place of a scheme, the pairs of ranks in order, each with the room that it needs.
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) cells: Vec<Cell>,
}

/// The bytes that one rank posts to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(usize, usize, usize)", into = "(usize, usize, usize)")]
pub(crate) struct Cell {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) bytes: usize,
}

impl From<(usize, usize, usize)> for Cell {
    fn from((from, to, bytes): (usize, usize, usize)) -> Self {
        Self { from, to, bytes }
    }
}

impl From<Cell> for (usize, usize, usize) {
    fn from(Cell { from, to, bytes }: Cell) -> Self {
        (from, to, bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub(crate) enum Scheme {
    Pairwise,
    ManyToOne,
    OneToMany,
    Tp,
    AllToAll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[value(rename_all = "UPPER")]
pub(crate) enum Mode {
    Sg,
    Mg,
}

impl Sides {
    /// Unless they form a mesh, each device of the larger side has exactly one partner.
    pub(crate) fn couples(&self) -> usize {
        self.num_initiator_dev.max(self.num_target_dev)
    }

    /// Whether any rank may post to any other, so that pairs go by ranks and not by sides.
    pub(crate) fn is_mesh(&self) -> bool {
        self.scheme == Scheme::AllToAll || !self.cells.is_empty()
    }

    pub(crate) fn directions(&self) -> usize {
        1 + usize::from(self.bidirectional)
    }

    /// Each direction counts as one.
    pub(crate) fn pairs(&self) -> usize {
        match self.scheme {
            _ if !self.cells.is_empty() => self.cells.len(),
            Scheme::AllToAll => self.ranks() * (self.ranks() - 1),
            _ => self.couples() * self.directions(),
        }
    }

    /// How many pairs have an end on each device of a side that has `devices`.
    pub(crate) fn pairs_on_each_of(&self, devices: usize) -> usize {
        if self.is_mesh() {
            2 * self.pairs().div_ceil(self.ranks())
        } else {
            self.pairs() / devices
        }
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
            Mode::Sg => self.pairs_on_each_of(self.num_initiator_dev.min(self.num_target_dev)),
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
            _ if !self.cells.is_empty() => (true, ""),
            Scheme::Pairwise => (initiators == targets, "as many targets as initiators"),
            Scheme::ManyToOne => (targets == 1, "one target"),
            Scheme::OneToMany => (initiators == 1, "one initiator"),
            Scheme::Tp => (
                self.couples().is_multiple_of(initiators.min(targets)),
                "one count to divide the other",
            ),
            Scheme::AllToAll => (true, ""),
        };
        ensure!(
            self.cells.iter().all(|cell| cell.from.max(cell.to) < self.ranks() && cell.bytes > 0),
            "the traffic does not fit its ranks"
        );
        if self.is_mesh() {
            ensure!(!on_storage, "traffic among ranks goes to memory; choose another --backend");
            ensure!(
                self.mode == Mode::Sg,
                "--scheme alltoall has a rank for each device; drop --mode"
            );
            ensure!(
                !self.bidirectional,
                "--scheme alltoall goes both ways already; drop --bidirectional"
            );
        }
        ensure!(
            !(self.bidirectional && on_storage),
            "storage posts no requests; for reads beside writes, give --read_share in place of \
             --bidirectional"
        );
        ensure!(
            fits || on_storage,
            "--scheme {} needs {need}, but --num_initiator_dev is {initiators} and \
             --num_target_dev is {targets}; change a count or the scheme",
            name_of(self.scheme)
        );
        Ok(())
    }
}
