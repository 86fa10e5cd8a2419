//! The supervisor's side: it starts ranks, commands them, and ends them all if one fails.

mod bench;
mod capacity;
mod child;
mod hosts;
mod interrupt;
mod machine;
mod pairs;
mod row;
mod supervisor;

pub(crate) use bench::Bench;
pub(crate) use capacity::check_host_memory;
pub(crate) use interrupt::{Interrupted, catch_interrupts};
pub(crate) use machine::{Machine, peer_access};
pub(crate) use row::measure_row;
use supervisor::Group;
