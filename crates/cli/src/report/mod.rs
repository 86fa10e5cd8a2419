//! The ways out for results: a table, JSON, CSV, a page of charts and a comparison.

pub(crate) mod acceptance;
mod best;
mod compare;
mod contest;
mod csv;
mod destination;
mod diagnostic;
mod events;
mod grid;
mod grouping;
mod html;
mod inventory;
mod kv_cache;
mod live;
mod number;
mod outline;
mod output;
mod pairs;
mod progress;
mod recording;
mod saved;
mod service;
mod storage;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod text;
mod traffic;

pub(crate) use compare::Comparison;
pub(crate) use diagnostic::{complain, warn};
pub(crate) use events::{show_events, shows_events};
pub(crate) use grid::grid;
pub(crate) use inventory::Inventory;
pub(crate) use live::LiveReport;
use number::p99_or_count;
pub(crate) use number::{figure, share_of_limit, time_of};
pub(crate) use output::Output;
pub(crate) use progress::Progress;
pub(crate) use recording::Recording;
pub(crate) use saved::Saved;
pub(crate) use service::place_of;
pub(crate) use table::hosts;
pub(crate) use text::{indented, printable};
