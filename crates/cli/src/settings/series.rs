//! What `run` takes beyond the flags of one benchmark: lists of settings to try, a model, and traffic.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use serde_json::{Value, json};

use super::lists::Lists;
use super::model::{KvCache, ModelFlags};
use super::{
    Flags, Layout, Settings, Sweep, Traffic, Workload, config, sweep, traffic, transports,
};

#[derive(Clone)]
pub(crate) struct SeriesFlags {
    flags: Flags,
    lists: Lists,
    model: ModelFlags,
    traffic: Option<PathBuf>,
    /// The flags that do not merely have their defaults.
    given: BTreeSet<String>,
    config_file: Option<PathBuf>,
}

/// Benchmarks that differ only in the flags that take lists. There is at least one.
pub(crate) struct Series {
    runs: Vec<Settings>,
    lists: Lists,
    kv_cache: Option<KvCache>,
    traffic: Option<Traffic>,
    config_file: Option<PathBuf>,
}

impl SeriesFlags {
    /// Unchecked, and with the first entry of each list.
    pub(crate) fn workload(&self) -> &Workload {
        &self.flags.workload
    }

    /// Checks every combination, and passes it through `adjust`, before the first is measured.
    pub(crate) fn check(self, adjust: fn(Settings) -> Result<Settings>) -> Result<Series> {
        let Self { mut flags, lists, model, traffic, given, config_file } = self;
        let is_given = |name: &str| given.contains(name);
        let traffic = traffic
            .map(|path| Traffic::apply(&path, &mut flags.workload, &is_given))
            .transpose()?;
        let size_flag = sweep::FLAGS.into_iter().find(|name| is_given(name));
        let kv_cache = model.read(size_flag, &flags.workload)?;
        if let Some(cache) = &kv_cache {
            let longest = cache.paging.shapes().max_by_key(|shape| shape.batch);
            flags.workload.sweep = longest.map_or(flags.workload.sweep, Sweep::of);
            flags.workload.paging = Some(cache.paging.clone());
            if !is_given("layout") {
                flags.workload.layout = Layout::Scattered;
            }
        }
        lists.check()?;
        let pairings = transports::pairings(&lists.worker_type, &lists.backend);
        let mut runs = Vec::new();
        for (worker, backend) in &pairings {
            for (threads, depth) in lists.threads_and_depths() {
                let mut own = flags.clone();
                (own.workload.num_threads, own.workload.pipeline_depth) = (threads, depth);
                own.workload.transport.choose(*worker, backend);
                if pairings.len() > 1 {
                    transports::drop_idle_flags(&mut own);
                }
                let settings = adjust(own.try_into()?)?;
                // A seed that was drawn holds for all.
                flags.workload.storage.randomize_location_mode_seed =
                    settings.workload.storage.randomize_location_mode_seed;
                runs.push(settings);
            }
        }
        if pairings.len() > 1 {
            transports::check(&flags, &runs)?;
        }
        Ok(Series { runs, lists, kv_cache, traffic, config_file })
    }
}

impl Series {
    pub(crate) fn runs(&self) -> &[Settings] {
        &self.runs
    }

    pub(crate) fn kv_cache(&self) -> Option<&KvCache> {
        self.kv_cache.as_ref()
    }

    pub(crate) fn traffic(&self) -> Option<&Traffic> {
        self.traffic.as_ref()
    }

    pub(crate) fn rows_per_run(&self) -> usize {
        let swept = || self.runs[0].workload().rows().count();
        self.traffic().map_or_else(swept, |traffic| traffic.patterns.len())
    }

    /// The user's files that the runs use, which no result may replace.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        let model = self.kv_cache.iter().flat_map(KvCache::files);
        let matrices = self.traffic.iter().flat_map(|traffic| &traffic.files);
        model.chain(matrices).chain(&self.config_file).chain(&self.runs[0].local.files.filenames)
    }

    /// The `settings` of the result.
    pub(crate) fn to_json(&self) -> Result<Value> {
        let mut settings = serde_json::to_value(&self.runs[0])?;
        for (name, list) in self.lists.by_name().into_iter().filter(|(_, list)| list.len() > 1) {
            settings[name] = json!(list);
        }
        // No flags have these names.
        for name in ["paging", "cells"] {
            settings.as_object_mut().map(|settings| settings.remove(name));
        }
        if let Some(traffic) = &self.traffic {
            settings[traffic::FLAG] = json!(traffic.files[0].to_string_lossy());
        }
        let model = serde_json::to_value(&self.kv_cache).context("cannot record --model")?;
        for (name, value) in model.as_object().into_iter().flatten() {
            settings[name] = value.clone();
        }
        Ok(settings)
    }

    #[cfg(test)]
    pub(crate) fn from_flags(flags: &str) -> Self {
        Self {
            runs: vec![Settings::from_flags(flags)],
            lists: Default::default(),
            kv_cache: None,
            traffic: None,
            config_file: None,
        }
    }
}

// Not derived, because some of a benchmark's own flags become lists.
impl Args for SeriesFlags {
    fn augment_args(command: Command) -> Command {
        Lists::allow(ModelFlags::augment_args(Flags::augment_args(command))).arg(traffic::flag())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for SeriesFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_given = |name: &str| matches.value_source(name) == Some(ValueSource::CommandLine);
        let mut flags = Flags::from_arg_matches(matches)?;
        if let Some(time) = flags.workload.load.default_duration().filter(|_| !is_given("duration"))
        {
            flags.workload.duration = time;
        }
        let Workload { op_type, storage, .. } = &flags.workload;
        if is_given("op_type") && storage.main_op().is_some_and(|main| main != *op_type) {
            let why = "--op_type is not the larger share of --read_share; drop one\n";
            return Err(clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, why));
        }
        Ok(Self {
            config_file: matches.get_one(config::FLAG).cloned(),
            flags,
            lists: Lists::of(matches),
            model: ModelFlags::from_arg_matches(matches)?,
            traffic: matches.get_one(traffic::FLAG).cloned(),
            given: matches.ids().map(ToString::to_string).filter(|name| is_given(name)).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
