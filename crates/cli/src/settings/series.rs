//! What `run` takes beyond the flags of one benchmark: lists of settings to try, and a model.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use serde_json::{Value, json};

use super::lists::Lists;
use super::model::{KvCache, ModelFlags};
use super::{Flags, Layout, Settings, Sweep, Workload, config, sweep, transports};

#[derive(Clone)]
pub(crate) struct SeriesFlags {
    flags: Flags,
    lists: Lists,
    model: ModelFlags,
    has_layout: bool,
    /// One of the sweep's flags, if any was given.
    size_flag: Option<&'static str>,
    config_file: Option<PathBuf>,
}

/// Benchmarks that differ only in the flags that take lists. There is at least one.
pub(crate) struct Series {
    runs: Vec<Settings>,
    lists: Lists,
    kv_cache: Option<KvCache>,
    config_file: Option<PathBuf>,
}

impl SeriesFlags {
    /// Unchecked, and with the first entry of each list.
    pub(crate) fn workload(&self) -> &Workload {
        &self.flags.workload
    }

    /// Checks every combination, and passes it through `adjust`, before the first is measured.
    pub(crate) fn check(self, adjust: fn(Settings) -> Result<Settings>) -> Result<Series> {
        let Self { mut flags, lists, model, has_layout, size_flag, config_file } = self;
        let kv_cache = model.read(size_flag, &flags.workload)?;
        if let Some(cache) = &kv_cache {
            let longest = cache.paging.shapes().max_by_key(|shape| shape.batch);
            flags.workload.sweep = longest.map_or(flags.workload.sweep, Sweep::of);
            flags.workload.paging = Some(cache.paging.clone());
            if !has_layout {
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
        Ok(Series { runs, lists, kv_cache, config_file })
    }
}

impl Series {
    pub(crate) fn runs(&self) -> &[Settings] {
        &self.runs
    }

    pub(crate) fn kv_cache(&self) -> Option<&KvCache> {
        self.kv_cache.as_ref()
    }

    /// The user's files that the runs use, which no result may replace.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        let model = self.kv_cache.iter().flat_map(KvCache::files);
        model.chain(&self.config_file).chain(&self.runs[0].local.files.filenames)
    }

    /// The `settings` of the result.
    pub(crate) fn to_json(&self) -> Result<Value> {
        let mut settings = serde_json::to_value(&self.runs[0])?;
        for (name, list) in self.lists.by_name().into_iter().filter(|(_, list)| list.len() > 1) {
            settings[name] = json!(list);
        }
        // No flag has this name.
        settings.as_object_mut().map(|settings| settings.remove("paging"));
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
            config_file: None,
        }
    }
}

// Not derived, because some of a benchmark's own flags become lists.
impl Args for SeriesFlags {
    fn augment_args(command: Command) -> Command {
        Lists::allow(ModelFlags::augment_args(Flags::augment_args(command)))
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
            has_layout: is_given("layout"),
            size_flag: sweep::FLAGS.into_iter().find(|name| is_given(name)),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
