//! Sends commands to ranks and gathers their replies, without ever waiting unboundedly.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::net::IpAddr;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};

use super::child::{ChildRank, Launch, MIN_PROCESS_WAIT, describe_exit};
use super::inbox::{Heard, Inbox, Silence};
use super::link::Link;
use super::remote::{Order, RemoteRank};
use super::{Interrupted, interrupt};
use crate::measure::{Patience, Tally};
use crate::rank::{Command, Event, Host, MAX_MESSAGE_LEN, Reply};

/// A rank's death soon makes its peers fail. It gets this long to show, so that it takes the blame.
const BLAME_WAIT: Duration = Duration::from_millis(100);
/// How long other supervisors get to hear why the run has failed.
const FAREWELL_WAIT: Duration = Duration::from_millis(250);

/// Dropping it ends the ranks.
pub(crate) struct Group {
    /// By rank.
    members: BTreeMap<usize, Member>,
    /// A rank's index, with `None` once its connection has closed.
    inbox: Inbox<(usize, Option<Event>)>,
    timeout: Duration,
}

struct Member {
    name: String,
    reach: Reach,
    silence: Silence,
}

enum Reach {
    Child(ChildRank),
    Remote(RemoteRank),
}

impl Group {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { members: BTreeMap::new(), inbox: Inbox::new(), timeout }
    }

    /// Starts a rank on this host.
    pub(super) fn spawn(&mut self, rank: usize, launch: Launch) -> Result<()> {
        let (child, events) = ChildRank::spawn(&launch, self.timeout)?;
        self.subscribe(rank, events)?;
        self.add(rank, launch.name, Reach::Child(child));
        Ok(())
    }

    /// Takes in a rank that the supervisor at the other end of `link` has started.
    pub(super) fn adopt(&mut self, rank: usize, name: String, link: Link) -> Result<()> {
        let (outgoing, events) = link.split(self.timeout)?;
        let reader = self.subscribe(rank, events)?;
        self.add(rank, name, Reach::Remote(RemoteRank::new(outgoing, reader, self.timeout)?));
        Ok(())
    }

    fn subscribe(
        &self,
        rank: usize,
        events: impl BufRead + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        self.inbox.subscribe(events, MAX_MESSAGE_LEN, move |heard| match heard {
            Heard::Message(event) => (rank, Some(event)),
            Heard::Garbled(how) => (rank, Some(Event::Ended(how))),
            Heard::Closed => (rank, None),
        })
    }

    fn add(&mut self, rank: usize, name: String, reach: Reach) {
        let silence = Silence::up_to(match reach {
            Reach::Child(_) => self.timeout.max(MIN_PROCESS_WAIT),
            Reach::Remote(_) => self.timeout,
        });
        self.members.insert(rank, Member { name, reach, silence });
    }

    pub(crate) fn name(&self, rank: usize) -> &str {
        &self.members[&rank].name
    }

    pub(crate) fn is_remote(&self, rank: usize) -> bool {
        matches!(self.members[&rank].reach, Reach::Remote(_))
    }

    /// Gives each rank its command, and returns their replies in order. After an error the group
    /// is of no more use.
    pub(crate) fn ask(&mut self, command_for: impl Fn(usize) -> Command) -> Result<Vec<Reply>> {
        let mut replies = self.tell(command_for);
        while self.next_tick(&mut replies)?.is_some() {}
        Ok(replies.into_values().collect())
    }

    /// The first half of [`Group::ask`]. Returns the place for the replies.
    pub(crate) fn tell(&self, command_for: impl Fn(usize) -> Command) -> BTreeMap<usize, Reply> {
        self.members.iter().for_each(|(&rank, member)| member.tell(command_for(rank)));
        BTreeMap::new()
    }

    /// Gathers replies until a rank tells of a stream's progress. `None` once all have replied.
    pub(crate) fn next_tick(
        &mut self,
        replies: &mut BTreeMap<usize, Reply>,
    ) -> Result<Option<(usize, Tally)>> {
        while replies.len() < self.members.len() {
            match self.hear()? {
                Some((rank, Event::Progress(part))) => return Ok(Some((rank, *part))),
                Some((rank, Event::Reply(reply))) => drop(replies.insert(rank, reply)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The reply comes through [`Group::listen`].
    pub(crate) fn tell_one(&self, rank: usize, command: Command) {
        self.members[&rank].tell(command);
    }

    pub(crate) fn ask_one(&mut self, rank: usize, command: Command) -> Result<Reply> {
        self.tell_one(rank, command);
        loop {
            if let Some((_, reply)) = self.listen()?.filter(|(from, _)| *from == rank) {
                return Ok(reply);
            }
        }
    }

    /// Waits a moment for a reply, and fails if any rank has.
    pub(crate) fn listen(&mut self) -> Result<Option<(usize, Reply)>> {
        Ok(match self.hear()? {
            Some((rank, Event::Reply(reply))) => Some((rank, reply)),
            _ => None,
        })
    }

    /// The same for any event.
    fn hear(&mut self) -> Result<Option<(usize, Event)>> {
        let failure = match self.next()? {
            Some((rank, Some(Event::Failed(why)))) => self.blame(rank, &why)?,
            Some((rank, Some(Event::Ended(how)))) => self.death(rank, Some(how)),
            Some((rank, Some(event))) => return Ok(Some((rank, event))),
            Some((rank, None)) => self.death(rank, None),
            None => return Ok(None),
        };
        interrupt::check()?;
        Err(failure)
    }

    fn next(&mut self) -> Result<Option<(usize, Option<Event>)>> {
        let Some((rank, event)) = self.inbox.next()? else {
            for member in self.members.values_mut() {
                if member.silence.tick() {
                    return Err(member.silent());
                }
            }
            return Ok(None);
        };
        let silence = Silence::up_to(self.timeout);
        self.members.entry(rank).and_modify(|member| member.silence = silence);
        Ok(Some((rank, event)))
    }

    /// A rank that complains may only be the first to notice that another has died or frozen.
    fn blame(&mut self, complainer: usize, why: &str) -> Result<Error> {
        let began = Instant::now();
        while began.elapsed() < BLAME_WAIT
            || self.members.values().any(|member| member.silence.is_suspect())
        {
            match self.next()? {
                Some((rank, Some(Event::Ended(how)))) => return Ok(self.death(rank, Some(how))),
                Some((rank, None)) => return Ok(self.death(rank, None)),
                _ => {}
            }
        }
        Ok(anyhow!("{}: {why}", self.name(complainer)))
    }

    fn death(&mut self, rank: usize, how: Option<String>) -> Error {
        let status = match self.members.get_mut(&rank).map(|member| &mut member.reach) {
            Some(Reach::Child(child)) if how.is_none() => child.wait(self.timeout),
            _ => None,
        };
        anyhow!("{} {}", self.name(rank), how.unwrap_or_else(|| describe_exit(status)))
    }

    /// Tells the other supervisors at which address this host is reached.
    pub(super) fn declare_gathered(&self, address: Option<IpAddr>) {
        self.remotes().for_each(|remote| remote.send(Order::Gathered(address)));
    }

    /// Tells the other supervisors how the run has ended, so that they all say the same.
    pub(crate) fn announce(&self, failure: Option<&Error>) {
        let failure = failure.map(|error| match error.is::<Interrupted>() {
            true => format!("rank 0 (initiator) on {} was interrupted", Host::this().name),
            false => format!("{error:#}"),
        });
        self.remotes().for_each(|remote| remote.send(Order::End(failure.clone())));
    }

    /// Lets the ranks clean up and exit, after which the run counts as failed or not.
    pub(crate) fn finish(mut self, failure: Option<&Error>) {
        self.members.values().for_each(|member| member.tell(Command::Exit));
        self.announce(failure);
        self.inbox.close();
        let patience = &mut Patience::new(self.timeout.max(MIN_PROCESS_WAIT));
        for Member { name, reach, .. } in self.members.values_mut() {
            match reach {
                Reach::Child(child) => child.see_off(name, patience),
                Reach::Remote(remote) => remote.wait(patience),
            }
        }
    }

    fn remotes(&self) -> impl Iterator<Item = &RemoteRank> {
        self.members.values().filter_map(|member| match &member.reach {
            Reach::Child(_) => None,
            Reach::Remote(remote) => Some(remote),
        })
    }
}

impl Member {
    /// A rank that cannot take it is dead or frozen, and listening says which.
    fn tell(&self, command: Command) {
        match &self.reach {
            Reach::Child(child) => child.tell(&command),
            Reach::Remote(remote) => remote.send(Order::Command(command)),
        }
    }

    fn silent(&self) -> Error {
        anyhow!("{} {}", self.name, self.silence.describe(matches!(self.reach, Reach::Remote(_))))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // All at once, before any is waited for.
        for member in self.members.values_mut() {
            if let Reach::Child(child) = &mut member.reach {
                child.kill();
            }
        }
        self.inbox.close();
        let patience = &mut Patience::new(FAREWELL_WAIT);
        self.remotes().for_each(|remote| remote.wait(patience));
    }
}
