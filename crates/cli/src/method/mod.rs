//! A row's steps, and the arithmetic that turns what ranks say into its figures.

// The steps that connected ranks take together, and the checks on their hosts and replies.
mod bench;
mod clocks;
mod hosts;
mod tallies;

// What is made of those steps.
mod beside;
mod budget;
mod bypass;
mod figures;
mod limit;
mod overlap;
mod pairs;
mod replay;
mod row;
mod search;
mod timeline;
mod timing;

pub(crate) use bench::Bench;
pub(crate) use budget::OverBudget;
pub(crate) use replay::replay;
pub(crate) use row::{
    glance, measure_among, measure_live, measure_row, measure_stages, measure_without_limit,
};
pub(crate) use timing::News;
