//! Measures each backend on each path in processes of its own, so that a crash spoils no other.

use anyhow::{Context, Result, bail, ensure};
use lanebench_engine::{DeviceInfo, Op};

use super::flags::{Request, SurveyFlags};
use super::paths::{Backend, Path};
use super::site::Site;
use super::{SurveyResult, findings, ladder};
use crate::command::status_of;
use crate::group::{Interrupted, Machine, check_host_memory};
use crate::method::{Bench, measure_row, measure_without_limit};
use crate::plan::Plan;
use crate::report::{Output, Progress, hosts};
use crate::result::{BesideCompute, Row, RunResult, Setback, backend_of, path_of};
use crate::settings::Workload;

/// What a rank says when its host lacks a library, which is no failure.
const ABSENCES: [&str; 3] = ["NIXL was not found", "install UCX, or", "install libfabric, or"];

pub(super) struct Surveyor<'a> {
    flags: &'a SurveyFlags,
    machine: &'a Machine,
    sites: Vec<Site>,
    result: SurveyResult,
    output: Output,
}

impl<'a> Surveyor<'a> {
    pub(super) fn new(
        flags: &'a SurveyFlags,
        machine: &'a Machine,
        gpus: Vec<DeviceInfo>,
        output: Output,
    ) -> Result<Self> {
        let mut run = RunResult::begin(flags.to_json());
        run.environment.devices = gpus.clone();
        output.print(&hosts(&run.environment))?;
        let unavailable = machine.unavailable().into_iter().map(String::from).collect();
        let result = SurveyResult { run, failures: Vec::new(), unavailable, findings: Vec::new() };
        let sites = gpus.into_iter().map(|gpu| Site::read(gpu, &flags.device_list)).collect();
        output.save(&result)?;
        Ok(Self { flags, machine, sites, result, output })
    }

    pub(super) fn survey(mut self, paths: &[Path]) -> Result<()> {
        let outcome = self.walk(paths).and_then(|()| self.verdict(paths));
        let Self { mut result, output, sites, .. } = self;
        ladder::share_limits(&mut result.run.rows);
        result.findings = findings::all(&result.run.rows, &result.failures, &sites);
        result.run.error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        result.run.status = status_of(&outcome);
        let printed = output.print(&ladder::ending(&result));
        outcome.and(output.finish(&result)).and(printed)
    }

    fn walk(&mut self, paths: &[Path]) -> Result<()> {
        let progress = Progress::new(paths.len())?;
        for path in paths {
            for backend in path.backends(self.machine) {
                progress.announce(format!("{}, {}", path.label(path.ops[0]), backend.name()));
                self.attempt(path, backend)?;
                ladder::share_limits(&mut self.result.run.rows);
                self.output.save(&self.result)?;
            }
            let ladders = path.ops.iter().map(|&op| ladder::of_path(&self.result, &path.label(op)));
            progress.advance(|| self.output.print(&ladders.collect::<String>()))?;
        }
        Ok(())
    }

    /// Records a failure. Only an interruption is an error.
    fn attempt(&mut self, path: &Path, backend: Backend) -> Result<()> {
        let name = backend.name();
        let was_automatic = self.rows(path, path.ops[0]).any(|row| backend_of(row) == name);
        let absence = self.absence(path, backend);
        if was_automatic || self.result.unavailable.contains(&absence) {
            return Ok(());
        }
        let mut finished = 0;
        let error = match self.measure(path, backend, &mut finished) {
            Ok(()) => return Ok(()),
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => format!("{error:#}"),
        };
        if backend != Backend::Auto && ABSENCES.iter().any(|words| error.contains(words)) {
            self.result.unavailable.push(absence);
            return Ok(());
        }
        // A failure after the last row goes with that row.
        for &op in &path.ops[finished.min(path.ops.len() - 1)..] {
            let (path, backend, error) = (path.label(op), name.into(), error.clone());
            self.result.failures.push(Setback { path, backend, error });
        }
        Ok(())
    }

    /// Names a backend whose library is missing on a path. If this host has it, the peer does not.
    fn absence(&self, path: &Path, backend: Backend) -> String {
        let name = backend.name();
        let is_here = backend != Backend::Nixl
            || self.result.run.rows.iter().any(|row| backend_of(row) == name);
        if is_here && path.target.is_remote() { format!("{name} on the peer") } else { name.into() }
    }

    /// `finished` counts the directions that have all their rows.
    fn measure(&mut self, path: &Path, backend: Backend, finished: &mut usize) -> Result<()> {
        let settings = self.flags.settings(path, backend, path.ops[0], Request::Scattered)?;
        let (venue, plan) = (self.flags.venue(path), Plan::for_this_host(settings.workload()));
        check_host_memory(settings.workload(), venue.own_ranks(&plan))?;
        let mut bench = Bench::start_at(venue, &settings, plan)?;
        if path.target.is_remote() {
            self.result.run.environment.other_hosts = bench.other_hosts();
        }
        for &op in &path.ops {
            for (index, request) in Request::ALL.into_iter().enumerate() {
                let settings = self.flags.settings(path, backend, op, request)?;
                let (workload, shape) = (settings.workload(), settings.workload().sweep.largest());
                let mut row = measure_row(
                    &mut bench,
                    workload,
                    shape,
                    *finished * Request::ALL.len() + index,
                )
                .with_context(|| format!("at {shape}"))
                .inspect_err(|failure| bench.abandon(failure))?;
                if backend == Backend::Auto && request == Request::Scattered && path.is_on_cuda() {
                    row.service.beside_compute = cost_to_a_model(&mut bench, workload)
                        .inspect_err(|failure| bench.abandon(failure))?;
                }
                row.labels.path = Some(path.label(op));
                row.labels.layout = Some(workload.layout);
                row.labels.automatic = Some(backend == Backend::Auto);
                self.result.run.rows.push(row);
                self.sites.iter_mut().for_each(Site::look_again);
            }
            *finished += 1;
        }
        bench.finish()
    }

    fn rows(&self, path: &Path, op: Op) -> impl Iterator<Item = &Row> {
        let label = path.label(op);
        self.result.run.rows.iter().filter(move |row| path_of(row) == label)
    }

    /// A backend that fails is news. Wrong bytes, or a path that nothing carries, are a failure.
    fn verdict(&self, paths: &[Path]) -> Result<()> {
        for row in &self.result.run.rows {
            if let Some(wrong) = &row.failure {
                let (name, path) = (backend_of(row), path_of(row));
                bail!("{name} delivered wrong bytes from {path}: {wrong}");
            }
        }
        for (path, &op) in paths.iter().flat_map(|path| path.ops.iter().map(move |op| (path, op))) {
            let label = path.label(op);
            let cause = self.result.failures.iter().find(|failure| failure.path == label);
            let cause = cause.map_or("none is available", |failure| &failure.error);
            ensure!(self.rows(path, op).next().is_some(), "no backend works from {label}: {cause}");
        }
        Ok(())
    }
}

/// From a row of its own, since the ladder compares speeds on an idle GPU.
fn cost_to_a_model(bench: &mut Bench, workload: &Workload) -> Result<Option<BesideCompute>> {
    let mut workload = Workload { check_consistency: false, ..workload.clone() };
    workload.application.beside_compute = true;
    let row = measure_without_limit(bench, &workload, workload.sweep.largest(), 1);
    Ok(row.context("beside a decode-like load")?.service.beside_compute)
}
