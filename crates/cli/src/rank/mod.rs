//! A child process that does what its supervisor says. Only ranks load vendor libraries, so a
//! crash or a hang in one is a message and not the end of the results.

mod devices;
mod driver;
mod host;
mod loaded;
mod member;
mod neighbours;
mod nics;
mod numa;
mod probe;
mod process;
mod protocol;
mod stores;

pub(crate) use host::{Host, free_bytes};
pub(crate) use neighbours::{Card, Steps};
pub(crate) use nics::Network;
pub(crate) use numa::{Node, Numa};
pub(crate) use probe::open_lane;
pub(crate) use process::{BEATS_PER_TIMEOUT, SUBCOMMAND, serve};
pub(crate) use protocol::{
    Command, Event, Greeted, MAX_MESSAGE_LEN, Phase, Probe, Reply, Started, read_message,
    write_message,
};
