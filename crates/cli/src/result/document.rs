//! What all results have in common.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The version of every JSON document that we write.
pub(crate) const SCHEMA: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Complete,
    Failed,
    Interrupted,
}

/// The time in UTC, as in `2030-01-31T08:00:00Z`.
pub(crate) fn timestamp() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now().max(UNIX_EPOCH)).to_string()
}

/// A heading, and how to get its cell from a record. Null is an empty cell.
pub(crate) type Column<R> = (&'static str, fn(&R) -> Value);

/// A result that can be saved: all of it as JSON, and its records as CSV.
pub(crate) trait Document: Serialize {
    type Record: 'static;

    const COLUMNS: &[Column<Self::Record>];

    /// Of the columns that follow those, and tell the parts of a record apart.
    const PART_HEADINGS: &[&str] = &[];

    fn records(&self) -> &[Self::Record];

    /// A record that has parts takes a line for each.
    fn parts(_record: &Self::Record) -> Vec<Vec<Value>> {
        Vec::new()
    }
}
