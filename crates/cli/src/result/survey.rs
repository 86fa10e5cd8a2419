//! What a survey saves beside its rows.

use serde::{Deserialize, Serialize};

use super::Row;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub(crate) summary: String,
    pub(crate) evidence: String,
    pub(crate) remedy: String,
}

/// Why a backend has fewer rows on a path than it should.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setback {
    pub(crate) path: String,
    pub(crate) backend: String,
    pub(crate) error: String,
}

impl Setback {
    /// Whether it befell the path and backend of a row, which may be another survey's.
    pub(crate) fn concerns(&self, row: &Row) -> bool {
        let is_automatic = self.backend == "auto" && row.labels.automatic == Some(true);
        path_of(row) == self.path && (is_automatic || backend_of(row) == self.backend)
    }
}

/// A survey counts NIXL as one backend, whatever its plugin.
pub(crate) fn backend_of(row: &Row) -> &str {
    if row.worker == "nixl" { "NIXL" } else { &row.backend }
}

pub(crate) fn path_of(row: &Row) -> &str {
    row.labels.path.as_deref().unwrap_or_default()
}
