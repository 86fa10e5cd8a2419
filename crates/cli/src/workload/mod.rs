//! What each request holds. Pure: every rank derives the same from the settings and the plan.

mod ring;
mod storage;
mod walk;

pub(crate) use ring::{Requests, Ring};
pub(crate) use walk::{Walk, objects_per_stream};
