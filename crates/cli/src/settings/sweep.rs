//! The block and batch sizes that a run goes through.

use std::fmt::{self, Display};
use std::iter::successors;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use serde::{Deserialize, Serialize};

use super::quantity::{format_size, parse_size};
use super::{COMMON, SWEEP};

/// The flags that set a start and a maximum at once.
pub(crate) const SHORTHANDS: [&str; 2] = ["block_size", "batch_size"];

pub(super) const FLAGS: [&str; 6] = [
    "block_size",
    "batch_size",
    "start_block_size",
    "max_block_size",
    "start_batch_size",
    "max_batch_size",
];

/// Two ranges, in each of which the size doubles while it is at most the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sweep {
    pub(super) start_block_size: usize,
    pub(super) max_block_size: usize,
    pub(super) start_batch_size: usize,
    pub(super) max_batch_size: usize,
}

/// The request of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    /// Bytes in a block.
    pub(crate) block: usize,
    /// Blocks in a request.
    pub(crate) batch: usize,
    /// Which of a model's prompts it moves. Its blocks may then differ.
    pub(crate) prompt: Option<usize>,
}

impl Shape {
    pub(crate) fn new(block: usize, batch: usize) -> Self {
        Self { block, batch, prompt: None }
    }

    /// Its blocks in each of `regions`.
    pub(crate) fn shares(self, regions: usize) -> impl Iterator<Item = usize> {
        (0..regions).map(move |at| self.batch / regions + usize::from(at < self.batch % regions))
    }
}

impl Sweep {
    pub(super) fn of(Shape { block, batch, .. }: Shape) -> Self {
        Self {
            start_block_size: block,
            max_block_size: block,
            start_batch_size: batch,
            max_batch_size: batch,
        }
    }

    /// The rows in order. The batch size varies fastest.
    pub(crate) fn shapes(self) -> impl Iterator<Item = Shape> {
        doubling(self.start_block_size, self.max_block_size).flat_map(move |block| {
            doubling(self.start_batch_size, self.max_batch_size)
                .map(move |batch| Shape::new(block, batch))
        })
    }

    /// The last row, which may stop short of the maximums.
    pub(crate) fn largest(self) -> Shape {
        let first = Shape::new(self.start_block_size, self.start_batch_size);
        self.shapes().last().unwrap_or(first)
    }
}

fn doubling(start: usize, max: usize) -> impl Iterator<Item = usize> {
    successors(Some(start), |size| size.checked_mul(2))
        .take_while(move |size| (1..=max).contains(size))
}

impl Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "block {}, batch {}", format_size(self.block as u64), self.batch)
    }
}

// Not derived, because the order of a shorthand and the flags that it stands for matters.
impl Args for Sweep {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str, heading, help: &'static str| {
            let value = if name.contains("block") { "SIZE" } else { "N" };
            let flag = Arg::new(name).long(name).value_name(value).value_parser(parse_size);
            flag.help_heading(heading).help(help)
        };
        let bound =
            |name, default: &'static str, help| flag(name, SWEEP, help).default_value(default);
        command.args([
            flag("block_size", COMMON, "Bytes in a block, such as 16K, in place of a sweep"),
            flag("batch_size", COMMON, "Blocks in a request, in place of a sweep"),
            bound("start_block_size", "4K", "First block size; it doubles from row to row"),
            bound("max_block_size", "64M", "Largest block size"),
            bound("start_batch_size", "1", "First batch size; it doubles for each block size"),
            bound("max_batch_size", "1", "Largest batch size"),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Sweep {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let position = |name: &str| match matches.value_source(name) {
            Some(ValueSource::CommandLine) => matches.index_of(name),
            _ => None,
        };
        let last = |bound, shorthand| {
            let name = if position(shorthand) > position(bound) { shorthand } else { bound };
            matches.get_one(name).copied().unwrap_or_default()
        };
        Ok(Self {
            start_block_size: last("start_block_size", "block_size"),
            max_block_size: last("max_block_size", "block_size"),
            start_batch_size: last("start_batch_size", "batch_size"),
            max_batch_size: last("max_batch_size", "batch_size"),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
