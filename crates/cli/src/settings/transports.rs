//! The workers and backends of a run that tries several.

use anyhow::{Result, bail, ensure};
use lanebench_engine::{GpuCopy, Staging};

use super::plugins::PLUGINS;
use super::transport::AUTO;
use super::{Flags, Settings, WorkerType, native_names};

/// Each worker with each of the backends that can be its own. What is nobody's is left to fail
/// the checks with the first.
pub(super) fn pairings(workers: &[WorkerType], backends: &[String]) -> Vec<(WorkerType, String)> {
    let suits = |worker, name: &str| match worker {
        WorkerType::Native => native_names().any(|it| it == name),
        WorkerType::Nixl => {
            name == AUTO || PLUGINS.contains(&name) || native_names().all(|it| it != name)
        }
        WorkerType::Nvshmem => name == AUTO,
    };
    let mut all = Vec::new();
    for &worker in workers {
        let is_orphan =
            |name: &str| worker == workers[0] && !workers.iter().any(|&it| suits(it, name));
        let own = backends.iter().filter(|name| suits(worker, name) || is_orphan(name));
        match Vec::from_iter(own.cloned()) {
            own if own.is_empty() => all.push((worker, AUTO.into())),
            own => all.extend(own.into_iter().map(|name| (worker, name))),
        }
    }
    all
}

/// Resets the flags that only concern other transports than the one that `flags` name.
pub(super) fn drop_idle_flags(Flags { workload, local }: &mut Flags) {
    let transport = &mut workload.transport;
    transport.drop_idle_flags(local);
    transport.enable_pt &= transport.plugin().is_some();
    if !transport.has_thread_pool() {
        transport.progress_threads = 0;
    }
    if transport.worker_type != WorkerType::Native {
        workload.gpu_copy = GpuCopy::Auto;
        workload.gpu_engines.clear();
        if workload.staging == Staging::Always {
            workload.staging = Staging::Auto;
        }
    }
}

/// Each flag must have an effect on some run, and all runs must measure the same kind of path.
pub(super) fn check(given: &Flags, runs: &[Settings]) -> Result<()> {
    let on_storage = |run: &Settings| run.workload.medium().is_some();
    ensure!(
        runs.iter().all(|run| on_storage(run) == on_storage(&runs[0])),
        "--backend names both storage and ways to another process; measure them in two runs"
    );
    let fields = |flags: &Flags| {
        let Flags { workload, local } = flags.clone();
        serde_json::to_value(Settings { workload, local, address: None })
    };
    let kept = runs.iter().map(|run| {
        let mut flags = given.clone();
        let transport = &run.workload.transport;
        flags.workload.transport.choose(transport.worker_type, &transport.backend);
        drop_idle_flags(&mut flags);
        fields(&flags)
    });
    let kept = kept.collect::<Result<Vec<_>, _>>()?;
    for (name, value) in fields(given)?.as_object().into_iter().flatten() {
        if !["backend", "worker_type"].contains(&name.as_str())
            && kept.iter().all(|run| run[name] != *value)
        {
            bail!("--{name} would have no effect with any of the backends; drop it");
        }
    }
    Ok(())
}
