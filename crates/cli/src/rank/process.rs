//! The life of a rank: it obeys commands, shows that it lives, and never outlasts its supervisor.

use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, TryRecvError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{self, PTracer, Signal};

use super::member::Member;
use super::neighbours::Neighbours;
use super::{Command, Event, Host, MAX_MESSAGE_LEN, Reply, probe, read_message, write_message};
use crate::measure::{Watch, Watchdog, now};
use crate::settings::Settings;

/// The hidden subcommand that makes a process a rank. Its standard input is a socket.
pub(crate) const SUBCOMMAND: &str = "rank";

pub(crate) const BEATS_PER_TIMEOUT: u32 = 16;
/// Starting a driver or allocating may take far longer than a transfer, but not for ever.
const TIMEOUTS_PER_STEP: u32 = 60;

struct Supervisor(Mutex<UnixStream>);

impl Supervisor {
    fn tell(&self, event: &Event) {
        // If it has gone, the reading thread ends this process.
        let _ = write_message(&*self.0.lock().unwrap_or_else(PoisonError::into_inner), event);
    }
}

/// Must be called before the process has threads.
pub(crate) fn serve(timeout: Duration) -> Result<()> {
    // This reaches even a rank that is stopped.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if let Some(parent) = process::getppid() {
        // Where Yama restricts ptrace, this lets the other ranks copy to our private memory.
        let _ = process::set_ptracer(PTracer::ProcessID(parent));
    }
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.local_addr().context("only lanebench itself starts ranks")?;
    let commands = read_commands(socket.try_clone()?)?;
    let (supervisor, watchdog) = (Arc::new(Supervisor(socket.into())), Arc::<Watchdog>::default());
    keep_beating(supervisor.clone(), watchdog.clone(), timeout / BEATS_PER_TIMEOUT)?;

    let mut rank = Rank::new(watchdog, timeout * TIMEOUTS_PER_STEP);
    loop {
        let outcome = match rank.next_command(&commands) {
            Ok(Command::Exit) => return Ok(()),
            Ok(Command::Configure { settings, address }) => {
                rank.settings = Some(settings.reached_at(address));
                continue;
            }
            Ok(command) => rank.obey(command, &supervisor),
            Err(failure) => Err(failure),
        };
        supervisor.tell(
            &outcome.map_or_else(|failure| Event::Failed(format!("{failure:#}")), Event::Reply),
        );
    }
}

fn read_commands(socket: UnixStream) -> Result<mpsc::Receiver<Result<Command>>> {
    let (sender, commands) = mpsc::channel();
    thread::Builder::new().name("commands".into()).spawn(move || {
        let mut socket = BufReader::new(socket);
        while let Some(command) = read_message(&mut socket, MAX_MESSAGE_LEN).transpose() {
            if command.as_ref().is_err_and(|error| error.is::<io::Error>()) {
                break;
            }
            let _ = sender.send(command.context("cannot read a command"));
        }
        // The supervisor has gone. Exit handlers could wait for a driver that is stuck.
        let _ = process::kill_process(process::getpid(), Signal::KILL);
    })?;
    Ok(commands)
}

fn keep_beating(
    supervisor: Arc<Supervisor>,
    watchdog: Arc<Watchdog>,
    interval: Duration,
) -> Result<()> {
    thread::Builder::new().name("heartbeat".into()).spawn(move || {
        loop {
            supervisor.tell(&watchdog.look(interval).map_or(Event::Beat, Event::Failed));
            thread::sleep(interval);
        }
    })?;
    Ok(())
}

struct Rank {
    /// Until the member takes them.
    settings: Option<Settings>,
    member: Option<Member>,
    neighbours: Neighbours,
    watchdog: Arc<Watchdog>,
    patience: Duration,
}

impl Rank {
    fn new(watchdog: Arc<Watchdog>, patience: Duration) -> Self {
        Self { settings: None, member: None, neighbours: Neighbours::default(), watchdog, patience }
    }

    fn watch(&self) -> Watch {
        self.watchdog.watch("a call into a driver or library", self.patience)
    }

    /// Receives notifications meanwhile, if some are expected.
    fn next_command(&mut self, commands: &mpsc::Receiver<Result<Command>>) -> Result<Command> {
        if self.member.as_ref().is_some_and(Member::is_listening) {
            let watch = self.watch();
            while let Some(member) = &mut self.member {
                match commands.try_recv() {
                    Err(TryRecvError::Empty) => member.listen(&watch)?,
                    other => return other?,
                }
            }
        }
        commands.recv()?
    }

    fn obey(&mut self, command: Command, supervisor: &Supervisor) -> Result<Reply> {
        let watch = self.watch();
        let done = |()| Reply::Done;
        match (command, &mut self.member) {
            (Command::Probe(what), _) => Ok(probe::answer(what)),
            (Command::Clock, _) => Ok(Reply::Clock(now())),
            (Command::Start { rank, streams }, None) => {
                let settings = self.settings.take().context("the rank has no settings")?;
                // Before the rank confines itself to some of its processors.
                let host = Host::this();
                let member = self.member.insert(Member::start(settings, rank, streams)?);
                member.greet(host).map(Reply::Greeted)
            }
            (Command::Allocate { greeting, ranks, nodes }, Some(member)) => {
                member.allocate(&greeting, ranks, nodes, &watch).map(Reply::Started)
            }
            (Command::Connect(peers), Some(member)) => member.connect(&peers, &watch).map(done),
            (Command::Load(job), Some(member)) => member.load(job, &watch).map(Reply::Loaded),
            (Command::Paint(seed), Some(member)) => member.paint(seed, &watch).map(done),
            (Command::Arm(phase), Some(member)) => member.arm(phase, &self.watchdog).map(done),
            (Command::Drive(start), Some(member)) => {
                // A phase may be as long as the user likes, and its threads are watched one by one.
                drop(watch);
                let report = |part| supervisor.tell(&Event::Progress(Box::new(part)));
                member.drive(start, &self.watchdog, &report).map(Reply::Tallies)
            }
            (Command::Settle(sent), Some(member)) => {
                member.settle(&sent, &watch).map(Reply::Verdict)
            }
            (Command::Verify(sent), Some(member)) => {
                member.verify(&sent, &watch).map(Reply::Verdict)
            }
            (Command::FileIo(bytes), Some(member)) => Ok(Reply::FileIo(member.file_io(bytes))),
            (Command::Compute(gpus), Some(_)) => self.neighbours.start(&gpus).map(done),
            (Command::Rest(from, to), Some(_)) => self.neighbours.stop(from, to).map(Reply::Steps),
            (Command::Disconnect, Some(member)) => {
                member.disconnect();
                // Freeing large files may take longer than an exit is given.
                self.member.take_if(|member| member.is_on_storage());
                Ok(Reply::Done)
            }
            _ => bail!("the supervisor sent a command out of turn"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Plan;

    #[test]
    fn the_files_of_a_tier_are_gone_before_the_rank_is_told_to_exit() {
        let disk = tempfile::tempdir().unwrap();
        let settings = Settings::from_flags(&format!(
            "--backend POSIX --block_size 4K --storage_size 16K --num_files 4 --filepath {}",
            disk.path().display()
        ));
        let mut plan = Plan::new(settings.workload(), None);
        let mut rank = Rank::new(Arc::default(), Duration::MAX);
        rank.settings = Some(settings);
        let supervisor = Supervisor(UnixStream::pair().unwrap().0.into());
        let entries = [
            Command::Start { rank: plan.ranks.remove(0), streams: plan.streams },
            Command::Allocate { greeting: Vec::new(), ranks: 1, nodes: vec![None] },
            Command::Disconnect,
        ]
        .map(|command| {
            rank.obey(command, &supervisor).unwrap();
            disk.path().read_dir().unwrap().count()
        });
        assert_eq!(entries, [0, 1, 0]);
    }
}
