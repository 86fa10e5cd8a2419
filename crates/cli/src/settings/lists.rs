//! The flags of a benchmark that `run` takes as lists, of which it tries every combination.

use anyhow::{Result, ensure};
use clap::{Arg, ArgMatches, Command};
use serde_json::{Value, json};

use super::WorkerType;

const MAX_COMBINATIONS: usize = 1024;

#[derive(Clone, Default)]
pub(super) struct Lists {
    pub(super) worker_type: Vec<WorkerType>,
    pub(super) backend: Vec<String>,
    num_threads: Vec<usize>,
    pipeline_depth: Vec<usize>,
}

impl Lists {
    /// Lets the flags of `command` take lists.
    pub(super) fn allow(command: Command) -> Command {
        let as_list = |flag: Arg| {
            let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
            flag.value_delimiter(',').help(help + "; a list with commas tries each")
        };
        let names = Self::default().by_name().map(|(name, _)| name);
        names.into_iter().fold(command, |command, name| command.mut_arg(name, as_list))
    }

    pub(super) fn of(matches: &ArgMatches) -> Self {
        fn list<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Vec<T> {
            matches.get_many(name).into_iter().flatten().cloned().collect()
        }
        Self {
            worker_type: list(matches, "worker_type"),
            backend: list(matches, "backend"),
            num_threads: list(matches, "num_threads"),
            pipeline_depth: list(matches, "pipeline_depth"),
        }
    }

    pub(super) fn by_name(&self) -> [(&'static str, Vec<Value>); 4] {
        fn values(list: &[impl serde::Serialize]) -> Vec<Value> {
            list.iter().map(|entry| json!(entry)).collect()
        }
        [
            ("worker_type", values(&self.worker_type)),
            ("backend", values(&self.backend)),
            ("num_threads", values(&self.num_threads)),
            ("pipeline_depth", values(&self.pipeline_depth)),
        ]
    }

    pub(super) fn check(&self) -> Result<()> {
        let lists = self.by_name();
        let count = lists.iter().map(|(_, list)| list.len()).fold(1, usize::saturating_mul);
        let flags =
            lists.iter().filter(|(_, list)| list.len() > 1).map(|(name, _)| format!("--{name}"));
        ensure!(
            count <= MAX_COMBINATIONS,
            "{} make {count} combinations; the limit is {MAX_COMBINATIONS}",
            Vec::from_iter(flags).join(" and ")
        );
        for (name, list) in lists {
            for (index, value) in list.iter().enumerate() {
                ensure!(!list[..index].contains(value), "--{name} has {value} twice; drop one");
            }
        }
        Ok(())
    }

    pub(super) fn threads_and_depths(&self) -> impl Iterator<Item = (usize, usize)> {
        let with = |&threads| self.pipeline_depth.iter().map(move |&depth| (threads, depth));
        self.num_threads.iter().flat_map(with)
    }
}
