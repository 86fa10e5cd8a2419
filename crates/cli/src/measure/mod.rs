//! The one timed loop, and what is checked and compared around it.

mod cadence;
mod drive;
mod job;
mod limit;
mod notifications;
mod patience;
mod pattern;
mod recorder;
mod slices;
mod sockets;
mod stages;
mod tally;
mod tour;
mod traffic;
mod verify;
mod watchdog;
mod window;

pub(crate) use cadence::{Backlog, Length};
pub(crate) use drive::{Course, drive, wait_until};
pub(crate) use job::Job;
pub(crate) use limit::Yardstick;
pub(crate) use notifications::Counter;
pub(crate) use patience::Patience;
pub(crate) use pattern::Pattern;
pub(crate) use recorder::Ticks;
pub(crate) use stages::time_stages;
pub(crate) use tally::{Stages, Tally, interval, latency, now};
pub(crate) use tour::{Tour, fill};
pub(crate) use traffic::{links, traffic_since};
pub(crate) use verify::{first_wrong_byte, poison, verify};
pub(crate) use watchdog::{Watch, Watchdog};
pub(crate) use window::Window;
