//! One result type, and its ways out: a table, JSON and CSV.

mod csv;
mod destination;
mod diagnostic;
mod environment;
mod inventory;
mod live;
mod output;
mod result;
mod table;
#[cfg(test)]
mod tests;
mod text;

pub(crate) use csv::Column;
pub(crate) use diagnostic::{complain, warn};
pub(crate) use environment::Environment;
pub(crate) use inventory::Inventory;
pub(crate) use live::LiveReport;
pub(crate) use output::{Document, Output};
pub(crate) use result::{Descriptors, Latency, Link, Pair, Route, Row, RunResult, SCHEMA, Status};
pub(crate) use table::figure;
pub(crate) use text::{indented, printable};
