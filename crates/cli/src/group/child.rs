//! A rank that this process started.

use std::io::BufReader;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};

use super::leftovers::Maker;
use super::link::SECRET;
use crate::measure::Patience;
use crate::plan::RankPlan;
use crate::rank;
use crate::report::{shows_events, warn};
use crate::settings::{Gpu, Settings};
use crate::worker::{confinement, small_pools};

/// Starting a process, or shutting its drivers down, can take longer than a short time-out allows.
pub(super) const MIN_PROCESS_WAIT: Duration = Duration::from_secs(10);
/// How long a killed rank gets to leave the kernel. One that is stuck in a driver may never.
const KILL_WAIT: Duration = Duration::from_secs(5);

/// What a rank's process needs from its very start.
pub(super) struct Launch {
    pub(super) name: String,
    environment: Vec<(&'static str, String)>,
    first_command: Option<rank::Command>,
}

impl Launch {
    pub(super) fn named(name: String) -> Self {
        Self { name, environment: Vec::new(), first_command: None }
    }

    /// `address` is where ranks on other hosts reach this one.
    pub(super) fn of_rank(settings: &Settings, rank: &RankPlan, address: Option<IpAddr>) -> Self {
        let mut launch = Self::named(rank.name());
        launch.first_command =
            Some(rank::Command::Configure { settings: Box::new(settings.clone()), address });
        launch.environment.extend(confinement(settings, address).chain(small_pools(settings)));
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
pub(super) struct ChildRank {
    process: Child,
    socket: UnixStream,
    /// Until it has ended.
    maker: Option<Maker>,
}

impl ChildRank {
    /// Also returns where its events come from.
    pub(super) fn spawn(
        launch: &Launch,
        timeout: Duration,
    ) -> Result<(Self, BufReader<UnixStream>)> {
        let (ours, theirs) = UnixStream::pair().context("cannot create a socket for a rank")?;
        ours.set_write_timeout(Some(timeout))?;
        let events = BufReader::new(ours.try_clone()?);
        let program = own_program();
        let process = Command::new(&program)
            // Under the name `nixlbench`, the program has no subcommands.
            .arg0(env!("CARGO_BIN_NAME"))
            .arg(rank::SUBCOMMAND)
            .arg(humantime::format_duration(timeout).to_string())
            .args(shows_events().then_some("--verbose"))
            .args(["--", &launch.name])
            .envs(launch.environment.clone())
            .env_remove(SECRET)
            .stdin(OwnedFd::from(theirs))
            // Whatever a C library prints must stay out of the results.
            .stdout(std::io::stderr())
            .spawn()
            .with_context(|| format!("cannot start {program:?}"))?;
        let maker = Some(Maker::just_started(Pid::from_child(&process)));
        let child = Self { process, socket: ours, maker };
        launch.first_command.iter().for_each(|command| child.tell(command));
        Ok((child, events))
    }

    /// A failure shows to the reader of its events, as their end or as silence.
    pub(super) fn tell(&self, command: &rank::Command) {
        let _ = rank::write_message(&self.socket, command);
    }

    /// Waits for a rank that was told to exit. It has delivered its results, so trouble is a warning.
    pub(super) fn see_off(&mut self, name: &str, patience: &mut Patience) {
        match self.wait_with(patience) {
            Some(status) if status.success() => {}
            None => warn(&format!("{name} did not exit, and is killed")),
            status => warn(&format!("{name} {} while exiting", describe_exit(status))),
        }
    }

    pub(super) fn kill(&mut self) {
        // This fails only if it has been reaped already.
        let _ = self.process.kill();
    }

    /// `None` if it is still there after `timeout`.
    pub(super) fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        self.wait_with(&mut Patience::new(timeout))
    }

    fn wait_with(&mut self, patience: &mut Patience) -> Option<ExitStatus> {
        loop {
            match self.process.try_wait() {
                Ok(None) if !patience.is_over() => thread::sleep(Duration::from_millis(1)),
                Ok(Some(status)) => {
                    let maker = self.maker.take().filter(|_| !status.success());
                    maker.into_iter().for_each(Maker::remove_leftovers);
                    return Some(status);
                }
                Ok(None) | Err(_) => return None,
            }
        }
    }
}

impl Drop for ChildRank {
    fn drop(&mut self) {
        self.kill();
        if self.wait(KILL_WAIT).is_none() {
            // A server would otherwise collect zombies.
            let pid = Pid::from_child(&self.process);
            let _ = thread::Builder::new().spawn(move || waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}

/// An upgrade may have removed the file under a server. The kernel still has it, though under a name
/// that says nothing in a list of processes.
fn own_program() -> PathBuf {
    let named = std::env::current_exe().ok().filter(|file| file.exists());
    named.unwrap_or_else(|| "/proc/self/exe".into())
}

/// Each rank takes a few descriptors in its supervisor and its peers, and the usual soft limit is 1024.
pub(crate) fn allow_many_ranks() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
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
