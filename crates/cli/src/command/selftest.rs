//! `lanebench selftest`

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;

use super::Failure;
use crate::conformance::{self, Case, Outcome};
use crate::group::{Interrupted, Machine};
use crate::report::{Output, indented};
use crate::settings::{OutputOptions, Settings, WorkerType, parse_timeout};

#[derive(Args)]
pub(super) struct Selftest {
    /// Test only the paths whose names contain this, such as "IPC cuda:0"
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,

    /// The transfer library to test; NIXL is tested with its UCX plugin
    #[arg(long, value_name = "NAME", default_value = "native")]
    worker_type: WorkerType,

    /// Longest silence from a peer, or stall of a transfer
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_timeout)]
    timeout: Duration,
}

impl Selftest {
    pub(super) fn execute(self) -> Result<(), Failure> {
        let output = Output::open(&OutputOptions::default())?;
        let machine = Machine::probe(self.timeout)?;
        let wanted = self.only.as_deref().unwrap_or_default().to_lowercase();
        let (setups, others): (Vec<_>, Vec<_>) = conformance::setups(&machine, self.worker_type)
            .into_iter()
            .partition(|setup| setup.name.to_lowercase().contains(&wanted));
        if setups.is_empty() && others.is_empty() {
            return Err(anyhow!("this machine has no path for it; see `lanebench devices`").into());
        }
        if setups.is_empty() {
            let names: String = others.iter().map(|setup| format!("\n  {}", setup.name)).collect();
            return Err(Failure::Usage(anyhow!(
                "--only {wanted:?} matches none of this machine's paths:{names}\n{}",
                untested(&machine)
            )));
        }

        let mut failed = 0;
        for setup in &setups {
            let mut found = Findings::default();
            let settings = setup.settings(self.timeout)?;
            let cases = conformance::cases(settings.workload());
            if let Err(error) = found.gather(&settings, &cases) {
                if error.is::<Interrupted>() {
                    return Err(Failure::Interrupted);
                }
                found.failures.push(format!("{error:#}"));
            }
            failed += usize::from(!found.failures.is_empty());
            output.print(&found.render(&setup.name))?;
        }
        if self.only.is_none() {
            output.print(&untested(&machine))?;
        }
        let passed = setups.len() - failed;
        output.print(&format!("\n{passed} of {} paths passed all their cases\n", setups.len()))?;
        if failed > 0 {
            return Err(
                anyhow!("the self-test failed on {failed} of {} paths", setups.len()).into()
            );
        }
        Ok(())
    }
}

#[derive(Default)]
struct Findings {
    routes: BTreeSet<String>,
    /// Shown because staging also covers for a direct route that is broken.
    why_staged: BTreeSet<String>,
    failures: Vec<String>,
}

impl Findings {
    fn gather(&mut self, settings: &Settings, cases: &[Case]) -> Result<()> {
        let mut bench = conformance::start(settings)?;
        for (seed, case) in (0..).zip(cases) {
            let Outcome { route, failure } =
                conformance::check(&mut bench, case, seed).context(case.name.clone())?;
            if let Some(route) = route {
                self.routes.insert(route.name);
                self.why_staged.extend(route.staged.then_some(route.reason));
            }
            self.failures.extend(failure.map(|failure| format!("{}: {failure}", case.name)));
        }
        bench.finish()
    }

    fn render(self, path: &str) -> String {
        let verdict = if self.failures.is_empty() { "ok" } else { "FAILED" };
        let routes = Vec::from_iter(self.routes).join(", ");
        let routes = if routes.is_empty() { "no route" } else { &routes };
        let notes = self.why_staged.iter().chain(&self.failures);
        let notes: String = notes.map(|note| indented("       - ", note)).collect();
        indented(&format!("{verdict:<6} {path:<54} "), routes) + &notes
    }
}

fn untested(machine: &Machine) -> String {
    let names = machine.unavailable();
    if names.is_empty() {
        return String::new();
    }
    format!("\nNot available, so not tested: {}. `lanebench devices` says why.\n", names.join(", "))
}
