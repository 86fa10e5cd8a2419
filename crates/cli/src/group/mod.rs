//! The supervisor's side: it starts ranks, commands them, and ends them all if one fails.

// One rank's process, a connection to another supervisor, and waiting for either.
mod child;
mod inbox;
mod interrupt;
mod leftovers;
mod link;
mod tether;

// Rank 0's supervisor commands all ranks: its own children, and remote ones.
mod remote;
mod supervisor;

// Any other supervisor relays between that one and a child, as far as the script allows.
mod relay;
mod script;

// How the supervisors find each other.
mod meeting;

// What a host can hold, and what it has.
mod capacity;
mod machine;

#[cfg(test)]
pub(crate) mod extremes;

pub(crate) use capacity::{check_fits, check_host_memory, remedy};
pub(crate) use child::allow_many_ranks;
pub(crate) use interrupt::{Interrupted, catch_interrupts, check as check_interrupt};
pub(crate) use machine::{Machine, Profile, peer_access};
pub(crate) use meeting::{Crew, Duty, Hand, Muster, Role, Server, Venue, meet, muster, withdraw};
pub(crate) use relay::Relay;
pub(crate) use supervisor::Group;
