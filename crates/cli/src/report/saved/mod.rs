//! Results as later readers see them: from a file, perhaps of another version.

mod facts;
mod read;
mod run;
#[cfg(test)]
mod tests;

pub(super) use facts::{Facts, flatten};
pub(super) use run::{Distinctions, SavedRun};

use crate::result::acceptance::Acceptance;
use crate::result::reach::Reach;

/// A result that has figures.
pub(crate) struct Saved {
    /// What the user calls it: the path of its file.
    pub(super) name: String,
    pub(super) content: Content,
}

pub(super) enum Content {
    /// Of `run` or `survey`.
    Run(Box<SavedRun>),
    Reach(Reach),
    Check(Box<Acceptance>),
}

impl Saved {
    pub(super) fn run(&self) -> Option<&SavedRun> {
        match &self.content {
            Content::Run(run) => Some(run),
            Content::Reach(_) | Content::Check(_) => None,
        }
    }
}
