//! What each request holds, and when it is due. Pure: every rank derives the same.

mod cells;
mod pages;
mod ring;
mod schedule;
mod storage;
mod tier;
mod walk;

pub(crate) use cells::Cells;
pub(crate) use pages::Tensor;
pub(crate) use ring::{Requests, Ring};
pub(crate) use schedule::{Pace, Schedule};
pub(crate) use tier::{Cursor, Tier, Visit};
pub(crate) use walk::{Walk, Zone, objects_per_stream};
