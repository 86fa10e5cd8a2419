//! Results as plain types. Scripts rely on their names in JSON and CSV: add, but never rename.

pub(crate) mod acceptance;
mod document;
mod environment;
pub(crate) mod reach;
mod row;
mod run;
mod survey;

pub(crate) use document::{Column, Document, SCHEMA, Status, timestamp};
pub(crate) use environment::Environment;
pub(crate) use row::{
    BesideCompute, Descriptors, Direction, FileIo, Interval, KvRate, Labels, Latency, Link, Pair,
    Route, Row, Service,
};
pub(crate) use run::{Outline, RunResult, Sizing};
pub(crate) use survey::{Finding, Setback, backend_of, path_of};
