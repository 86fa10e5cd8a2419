//! The value of every flag, once the command line, the config file and the defaults are merged.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;

use super::flags::{FLAGS, Given};
use super::run_flags::RunFlags;
use crate::settings::{Medium, SHORTHANDS};

pub(super) struct Options {
    values: BTreeMap<&'static str, String>,
    /// The flags that the user has set, of either program.
    given: BTreeSet<String>,
    /// Those that only we have, in the order given.
    pub(super) extras: Vec<Given>,
    /// `None` if the target is memory.
    pub(super) medium: Option<Medium>,
}

impl Options {
    /// A later flag wins.
    pub(super) fn new(flags: impl Iterator<Item = Given>) -> Result<Self> {
        let values = FLAGS.iter().map(|&(name, _, default)| (name, default.into())).collect();
        let mut options = Self { values, given: BTreeSet::new(), extras: Vec::new(), medium: None };
        for Given { name, value } in flags {
            if SHORTHANDS.contains(&name.as_str()) {
                options.set(&format!("start_{name}"), &value);
                options.set(&format!("max_{name}"), &value);
            } else if options.values.contains_key(name.as_str()) {
                options.set(&name, value);
            } else {
                options.extras.push(Given { name: name.clone(), value });
            }
            options.given.insert(name);
        }
        if !options.is("worker_type", "nvshmem") {
            options.identify_backend()?;
        }
        Ok(options)
    }

    /// `run` knows how each backend is spelled, and which of them are storage.
    fn identify_backend(&mut self) -> Result<()> {
        let words = ["--worker_type=nixl".into(), format!("--backend={}", self.text("backend"))];
        let workload = RunFlags::of(words)?.flags.workload;
        self.medium = workload.medium();
        if let Some(name) = workload.transport.plugin()
            && name.eq_ignore_ascii_case(self.text("backend"))
        {
            self.set("backend", name);
        }
        Ok(())
    }

    pub(super) fn text(&self, name: &str) -> &str {
        &self.values[name]
    }

    pub(super) fn number(&self, name: &str) -> u64 {
        self.text(name).parse().expect("numbers are checked as they are read")
    }

    pub(super) fn is(&self, name: &str, value: &str) -> bool {
        self.text(name) == value
    }

    pub(super) fn is_on(&self, name: &str) -> bool {
        self.is(name, "1")
    }

    pub(super) fn is_given(&self, name: &str) -> bool {
        self.given.contains(name)
    }

    pub(super) fn set(&mut self, name: &str, value: impl ToString) {
        *self.values.get_mut(name).expect("the flag is in the table") = value.to_string();
    }

    /// `None` for the worker that has no backends.
    pub(super) fn backend(&self) -> Option<&str> {
        (!self.is("worker_type", "nvshmem")).then(|| self.text("backend"))
    }

    /// Whether either side's memory is of this kind.
    pub(super) fn uses(&self, kind: &str) -> bool {
        self.is("initiator_seg_type", kind)
            || (self.medium.is_none() && self.is("target_seg_type", kind))
    }

    /// How the processes find each other. `None` for storage, or if a flag of ours says how.
    pub(super) fn runtime(&self) -> Option<&str> {
        let is_needed = self.medium.is_none() && !self.is_given("peer");
        (is_needed && !self.is_given("rendezvous")).then(|| self.text("runtime_type"))
    }

    /// How many processes the user starts.
    pub(super) fn processes(&self) -> u64 {
        match self.medium {
            Some(_) => 1,
            None if self.is("mode", "MG") => 2,
            None => self.number("num_initiator_dev") + self.number("num_target_dev"),
        }
    }

    pub(super) fn names_files(&self) -> bool {
        self.medium == Some(Medium::Files) && !self.is("filenames", "")
    }

    /// The verifier has to write what is read, which harms no file that has yet to be made.
    pub(super) fn checks_read_of_new_files(&self) -> bool {
        let is_new = |path| matches!(Path::new(path).try_exists(), Ok(false));
        self.names_files()
            && self.is("op_type", "READ")
            && self.is_on("check_consistency")
            && self.text("filenames").split(',').all(is_new)
    }

    pub(super) fn is_pairwise_sg(&self) -> bool {
        self.is("scheme", "pairwise") && self.is("mode", "SG")
    }

    /// With a process for each device, the list has an entry for each process of a side.
    pub(super) fn devices_of(&self, rank: usize) -> &str {
        let list = self.text("device_list");
        let position = rank % self.number("num_initiator_dev") as usize;
        match list.split(',').nth(position) {
            Some(entry) if self.is_pairwise_sg() && self.medium.is_none() => entry,
            _ => list,
        }
    }
}
