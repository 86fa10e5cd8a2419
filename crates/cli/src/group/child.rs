//! A rank that this process started.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::plan::RankPlan;
use crate::rank;
use crate::settings::{Gpu, Settings};

/// How long a killed rank gets to leave the kernel. One that is stuck in a driver may never.
const KILL_WAIT: Duration = Duration::from_secs(5);

/// What a rank's process needs from its very start.
pub(super) struct Launch {
    pub(super) name: String,
    environment: Vec<(&'static str, String)>,
}

impl Launch {
    pub(super) fn named(name: String) -> Self {
        Self { name, environment: Vec::new() }
    }

    pub(super) fn of_rank(settings: &Settings, rank: &RankPlan) -> Self {
        let mut launch = Self::named(rank.name());
        // Neuron's runtime otherwise claims every core for the first rank.
        const CORE_CHOICES: [&str; 2] = ["NEURON_RT_NUM_CORES", "NEURON_RT_VISIBLE_CORES"];
        if let Some(last) = rank.gpus(settings).map(Gpu::index).max()
            && CORE_CHOICES.iter().all(|name| std::env::var_os(name).is_none())
        {
            launch.environment.push((CORE_CHOICES[0], last.saturating_add(1).to_string()));
        }
        launch
    }
}

/// Killed when dropped.
pub(super) struct ChildRank(Child);

impl ChildRank {
    pub(super) fn spawn(launch: &Launch, timeout: Duration) -> Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair().context("cannot create a socket for a rank")?;
        let program = std::env::current_exe().context("cannot find this program's own file")?;
        let child = Command::new(&program)
            .arg(rank::SUBCOMMAND)
            .arg(humantime::format_duration(timeout).to_string())
            .envs(launch.environment.clone())
            .stdin(OwnedFd::from(theirs))
            // Whatever a C library prints must stay out of the results.
            .stdout(std::io::stderr())
            .spawn()
            .with_context(|| format!("cannot start {program:?}"))?;
        Ok((Self(child), ours))
    }

    pub(super) fn kill(&mut self) {
        // This fails only if it has been reaped already.
        let _ = self.0.kill();
    }

    /// `None` if it is still there after `timeout`.
    pub(super) fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let began = Instant::now();
        loop {
            match self.0.try_wait() {
                Ok(None) if began.elapsed() < timeout => {
                    std::thread::sleep(Duration::from_millis(1))
                }
                status => return status.ok().flatten(),
            }
        }
    }
}

impl Drop for ChildRank {
    fn drop(&mut self) {
        self.kill();
        self.wait(KILL_WAIT);
    }
}

/// Completes a sentence that begins with a rank's name.
pub(super) fn describe_exit(status: Option<ExitStatus>) -> String {
    match status.map(|status| (status.code(), status.signal())) {
        Some((Some(code), _)) => format!("exited with status {code}"),
        Some((_, Some(signal))) => match signal_hook::low_level::signal_name(signal) {
            Some(name) => format!("was killed by {name}"),
            None => format!("was killed by signal {signal}"),
        },
        _ => "closed its connection".into(),
    }
}
