//! The result types, and their ways out: a table, JSON, CSV, a page of charts and a comparison.

mod best;
mod compare;
mod csv;
mod destination;
mod diagnostic;
mod environment;
mod grid;
mod html;
mod inventory;
mod kv_cache;
mod live;
mod output;
mod progress;
pub(crate) mod reach;
mod recording;
mod result;
mod saved;
mod survey;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod text;

pub(crate) use compare::Comparison;
pub(crate) use csv::Column;
pub(crate) use diagnostic::{complain, warn};
pub(crate) use environment::Environment;
pub(crate) use grid::grid;
pub(crate) use inventory::Inventory;
pub(crate) use live::LiveReport;
pub(crate) use output::{Document, Output};
pub(crate) use progress::Progress;
pub(crate) use recording::Recording;
pub(crate) use result::{
    Descriptors, FileIo, Labels, Latency, Link, Pair, Route, Row, RunResult, SCHEMA, Status,
};
pub(crate) use saved::Saved;
pub(crate) use survey::{Finding, Setback, backend_of, path_of};
pub(crate) use table::{figure, hosts, share_of_limit};
pub(crate) use text::{indented, printable};
