//! The supervisor's side: it starts ranks, commands them, and ends them all if one fails.

// One rank's process, a connection to another supervisor, and waiting for either.
mod child;
mod inbox;
mod interrupt;
mod link;

// Rank 0's supervisor commands all ranks: its own children, and remote ones.
mod remote;
mod supervisor;

// Any other supervisor relays between that one and a child, as far as the script allows.
mod relay;
mod script;

// How the supervisors find each other.
mod meeting;

// The steps that a bench of connected ranks takes, and the checks on their hosts and replies.
mod bench;
mod capacity;
mod clocks;
mod hosts;
mod tallies;

// What is made of those steps: a row with its pairs, or a description of the machine.
mod machine;
mod pairs;
mod row;

#[cfg(test)]
mod extremes;

pub(crate) use bench::Bench;
pub(crate) use capacity::check_host_memory;
pub(crate) use child::allow_many_ranks;
pub(crate) use interrupt::{Interrupted, catch_interrupts, check as check_interrupt};
pub(crate) use machine::{Machine, peer_access};
pub(crate) use meeting::{Role, Server, Venue, meet, withdraw};
use relay::Relay;
pub(crate) use row::{measure_row, measure_stages, measure_without_limit};
use supervisor::Group;
