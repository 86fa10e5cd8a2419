//! The supervisor's side: it starts ranks, commands them, and ends them all if one fails.

mod bench;
mod capacity;
mod child;
mod clocks;
mod hosts;
mod inbox;
mod interrupt;
mod link;
mod machine;
mod meeting;
mod pairs;
mod relay;
mod remote;
mod row;
mod script;
mod supervisor;

pub(crate) use bench::Bench;
pub(crate) use capacity::check_host_memory;
pub(crate) use child::allow_many_ranks;
pub(crate) use interrupt::{Interrupted, catch_interrupts, check as check_interrupt};
pub(crate) use machine::{Machine, peer_access};
pub(crate) use meeting::{Role, Server, Venue, meet, withdraw};
use relay::Relay;
pub(crate) use row::{measure_row, measure_stages};
use supervisor::Group;
