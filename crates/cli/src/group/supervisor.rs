//! Sends commands to all ranks and gathers their replies, without ever waiting unboundedly.

use std::io::BufReader;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail};

use super::child::{ChildRank, Launch, describe_exit};
use super::interrupt;
use crate::rank::{Command, Event, Reply, read_message, write_message};

/// How often signals and silence are looked for.
const TICK: Duration = Duration::from_millis(25);
/// A rank's death soon makes its peers fail. It gets this long to show, so that it takes the blame.
const BLAME_WAIT: Duration = Duration::from_millis(100);
/// Starting a process, or shutting its drivers down, can take longer than a short time-out allows.
const MIN_PROCESS_WAIT: Duration = Duration::from_secs(10);

/// Dropping it kills the ranks.
pub(super) struct Group {
    members: Vec<Member>,
    /// A rank's index, with `None` once its connection has ended.
    events: mpsc::Receiver<(usize, Option<Event>)>,
    timeout: Duration,
}

struct Member {
    name: String,
    socket: UnixStream,
    child: ChildRank,
    /// `None` until its first sign of life.
    silent_for: Option<Duration>,
}

impl Group {
    pub(super) fn spawn(
        ranks: impl IntoIterator<Item = Launch>,
        timeout: Duration,
    ) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let mut members = Vec::new();
        for (index, launch) in ranks.into_iter().enumerate() {
            let (child, socket) = ChildRank::spawn(&launch, timeout)?;
            socket.set_write_timeout(Some(timeout))?;
            let (mut reader, sender) = (BufReader::new(socket.try_clone()?), sender.clone());
            std::thread::Builder::new().name("rank-events".into()).spawn(move || {
                while let Ok(Some(event)) = read_message(&mut reader) {
                    let _ = sender.send((index, Some(event)));
                }
                let _ = sender.send((index, None));
            })?;
            members.push(Member { name: launch.name, socket, child, silent_for: None });
        }
        Ok(Self { members, events, timeout })
    }

    pub(super) fn name(&self, rank: usize) -> &str {
        &self.members[rank].name
    }

    /// Gives each rank its command, and returns their replies in order. After an error the group
    /// is of no more use.
    pub(super) fn ask(&mut self, command_for: impl Fn(usize) -> Command) -> Result<Vec<Reply>> {
        self.tell(command_for);
        // A terminal's Ctrl-C also kills the ranks, which is no failure of theirs.
        self.gather().map_err(|failure| interrupt::check().map_or_else(Error::from, |()| failure))
    }

    fn tell(&mut self, command_for: impl Fn(usize) -> Command) {
        for (rank, member) in self.members.iter().enumerate() {
            // A rank that cannot take it is dead or frozen, and gathering says which.
            let _ = write_message(&member.socket, &command_for(rank));
        }
    }

    fn gather(&mut self) -> Result<Vec<Reply>> {
        let mut replies: Vec<_> = self.members.iter().map(|_| None).collect();
        let (mut missing, mut last_tick, mut waited) =
            (replies.len(), Instant::now(), Duration::ZERO);
        while missing > 0 {
            interrupt::check()?;
            if let Ok((rank, event)) =
                self.events.recv_timeout(TICK.saturating_sub(last_tick.elapsed()))
            {
                self.members[rank].silent_for = Some(Duration::ZERO);
                match event {
                    Some(Event::Beat) => {}
                    Some(Event::Reply(reply)) => {
                        missing -= usize::from(replies[rank].replace(reply).is_none())
                    }
                    Some(Event::Failed(why)) => return Err(self.blame(rank, &why)),
                    None => return Err(self.death(rank)),
                }
            }
            // Counting ticks instead of time keeps a pause of this process from being blamed on ranks.
            if last_tick.elapsed() >= TICK {
                (last_tick, waited) = (Instant::now(), waited + TICK);
                self.notice_silence(waited)?;
            }
        }
        Ok(replies.into_iter().flatten().collect())
    }

    fn notice_silence(&mut self, waited: Duration) -> Result<()> {
        for Member { name, silent_for, .. } in &mut self.members {
            *silent_for = silent_for.map(|silence| silence + TICK);
            let limit = if silent_for.is_some() {
                self.timeout
            } else {
                self.timeout.max(MIN_PROCESS_WAIT)
            };
            if silent_for.unwrap_or(waited) > limit {
                let limit = humantime::format_duration(limit);
                bail!(
                    "{name} has been silent for {limit}: it is frozen, or --timeout is too short"
                );
            }
        }
        Ok(())
    }

    fn blame(&mut self, complainer: usize, why: &str) -> Error {
        let began = Instant::now();
        while let Some(left) = BLAME_WAIT.checked_sub(began.elapsed()) {
            if let Ok((rank, None)) = self.events.recv_timeout(left) {
                return self.death(rank);
            }
        }
        anyhow!("{}: {why}", self.name(complainer))
    }

    fn death(&mut self, rank: usize) -> Error {
        let status = self.members[rank].child.wait(self.timeout);
        anyhow!("{} {}", self.name(rank), describe_exit(status))
    }

    /// Lets the ranks clean up and exit. One that fails to has already delivered its results, so
    /// that is a warning.
    pub(super) fn finish(mut self) {
        self.tell(|_| Command::Exit);
        let deadline = Instant::now() + self.timeout.max(MIN_PROCESS_WAIT);
        for Member { name, child, .. } in &mut self.members {
            match child.wait(deadline.saturating_duration_since(Instant::now())) {
                Some(status) if status.success() => {}
                None => crate::report::warn(&format!("{name} did not exit, and is killed")),
                status => {
                    crate::report::warn(&format!("{name} {} while exiting", describe_exit(status)))
                }
            }
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // All at once, before any is waited for.
        self.members.iter_mut().for_each(|member| member.child.kill());
    }
}
