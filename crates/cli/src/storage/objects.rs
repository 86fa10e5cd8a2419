//! Removes a run's objects, or else names them. The supervisor does it, since a rank may be killed.

use std::env;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::s3::Bucket;
use crate::report::warn;
use crate::settings::{Settings, random};

/// The names of a run's objects: a prefix of its own, and a number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ObjectNames {
    run: u64,
    pub(crate) count: usize,
}

impl ObjectNames {
    pub(crate) fn new(count: usize) -> Self {
        Self { run: random(), count }
    }

    pub(crate) fn get(&self, index: usize) -> String {
        format!("lanebench-{:016x}-{index}", self.run)
    }

    fn span_from(&self, first: usize) -> String {
        format!("{} to {}", self.get(first), self.get(self.count - 1))
    }
}

/// Acts when dropped, which must be after the ranks have ended.
pub(crate) struct ObjectRemoval {
    names: ObjectNames,
    bucket: Result<Bucket>,
}

impl ObjectRemoval {
    pub(crate) fn new(settings: &Settings, names: ObjectNames) -> Self {
        // Said now, since nothing can be said after SIGKILL.
        warn(&format!("this run writes the objects {}", names.span_from(0)));
        let bucket = match settings.workload().transport.plugin() {
            Some("OBJ") => settings.plugin_parameters(0).and_then(|parameters| {
                Bucket::new(&parameters, |name| env::var(name).ok(), settings.workload().timeout)
            }),
            _ => Err(anyhow!("NIXL cannot delete")),
        };
        Self { names, bucket }
    }
}

impl Drop for ObjectRemoval {
    fn drop(&mut self) {
        let names = &self.names;
        let failure = match &self.bucket {
            Ok(bucket) => (0..names.count).find_map(|index| {
                Some((index, format!("{:#}", bucket.delete(&names.get(index)).err()?)))
            }),
            Err(why) => Some((0, format!("{why:#}"))),
        };
        if let Some((first, why)) = failure {
            warn(&format!("remove the objects {} yourself, as {why}", names.span_from(first)));
        }
    }
}
