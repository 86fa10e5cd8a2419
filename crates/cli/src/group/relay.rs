//! A supervisor of one rank, which takes its commands from rank 0's supervisor.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::check_host_memory;
use super::child::{ChildRank, Launch, MIN_PROCESS_WAIT, describe_exit};
use super::inbox::{Heard, Inbox, Silence};
use super::link::{Link, Outgoing};
use super::remote::Order;
use super::script::Script;
use crate::measure::Patience;
use crate::plan::RankPlan;
use crate::rank::{Command, Event, MAX_MESSAGE_LEN};
use crate::settings::Settings;
use crate::worker::lane_bytes;

pub(crate) struct Relay {
    pub(super) link: Link,
    /// The host of rank 0.
    pub(super) leader: String,
    /// This host's own. Only their workload is the same as rank 0's.
    pub(super) settings: Settings,
    /// The sizes of its buffers are for rank 0 to decide.
    pub(super) rank: RankPlan,
    /// Where ranks on other hosts reach this one. `None` on rank 0's host, if only that can tell.
    pub(super) address: Option<IpAddr>,
}

enum Source {
    Leader(Heard<Order>),
    Child(Heard<Event>),
}

impl Relay {
    /// Returns when the run is over, with its failure if it had one.
    pub(crate) fn run(self) -> Result<()> {
        self.run_within(&|_| Ok(()))
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank.index
    }

    /// Runs with other rank-local `settings`, and calls `ready` once all ranks have their buffers.
    pub(crate) fn run_as(self, settings: Settings, ready: &dyn Fn() -> Result<()>) -> Result<()> {
        Self { settings, ..self }.relay(&|_| Ok(()), ready)
    }

    /// `reserve` is told how much memory the rank is about to hold in all, and may refuse.
    pub(super) fn run_within(self, reserve: &dyn Fn(u64) -> Result<()>) -> Result<()> {
        self.relay(reserve, &|| Ok(()))
    }

    fn relay(
        self,
        reserve: &dyn Fn(u64) -> Result<()>,
        ready: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let Self { link, leader, settings, rank, address } = self;
        let (timeout, mut inbox) = (settings.workload().timeout, Inbox::new());
        let (outgoing, orders) = link.split(timeout)?;
        let script = Script::new(settings.workload(), rank.clone());
        inbox.subscribe(orders, script.max_message_len(), Source::Leader)?;
        let leader = format!("rank 0 (initiator) on {leader}");
        let address = match address {
            None => learn_address(&mut inbox, &leader, &outgoing, timeout)?,
            known => known,
        };
        let launch = Launch::of_rank(&settings, &rank, address);
        let (mut child, events) = ChildRank::spawn(&launch, timeout).inspect_err(|error| {
            outgoing.send(&Event::Ended(format!("did not start: {error:#}")))
        })?;
        inbox.subscribe(events, MAX_MESSAGE_LEN, Source::Child)?;

        let mut gate = Gate { settings, script, reserve, ready, is_exiting: false };
        let failure = pass_on(&mut inbox, &leader, &outgoing, &mut child, &mut gate)?;
        if gate.is_exiting {
            child.see_off(&launch.name, &mut Patience::new(timeout.max(MIN_PROCESS_WAIT)));
        }
        failure.map_or(Ok(()), |failure| bail!(failure))
    }
}

/// Waits until all ranks have arrived, and rank 0 has seen where those of other hosts came in.
fn learn_address(
    inbox: &mut Inbox<Source>,
    leader: &str,
    outgoing: &Outgoing,
    timeout: Duration,
) -> Result<Option<IpAddr>> {
    let mut silence = Silence::up_to(timeout);
    loop {
        match next(inbox, outgoing)? {
            Some(Source::Leader(Heard::Message(Order::Gathered(address)))) => return Ok(address),
            Some(Source::Leader(Heard::Message(Order::End(Some(failure))))) => bail!(failure),
            Some(Source::Leader(Heard::Message(_))) => {
                silence = Silence::up_to(timeout);
                outgoing.send(&Event::Beat);
            }
            Some(_) => bail!("{leader} {}", describe_exit(None)),
            None => ensure!(!silence.tick(), "{leader} {}", silence.describe(true)),
        }
    }
}

fn next(inbox: &mut Inbox<Source>, outgoing: &Outgoing) -> Result<Option<Source>> {
    Ok(inbox.next().inspect_err(|_| outgoing.send(&Event::Ended("was interrupted".into())))?)
}

/// Relays until rank 0 says how the run has ended. Once the rank has started, only its own beats
/// go there, so that its silence shows.
fn pass_on(
    inbox: &mut Inbox<Source>,
    leader: &str,
    outgoing: &Outgoing,
    child: &mut ChildRank,
    gate: &mut Gate<'_>,
) -> Result<Option<String>> {
    let timeout = gate.settings.workload().timeout;
    let mut silence = Silence::up_to(timeout);
    let mut starting = Some(Silence::up_to(MIN_PROCESS_WAIT));
    loop {
        match next(inbox, outgoing)? {
            Some(Source::Leader(Heard::Message(Order::End(failure)))) => return Ok(failure),
            Some(Source::Leader(Heard::Message(order))) => {
                silence = Silence::up_to(timeout);
                let Order::Command(command) = order else { continue };
                match gate.admit(&command) {
                    Ok(()) => child.tell(&command),
                    Err(refusal) => outgoing.send(&Event::Failed(format!("{refusal:#}"))),
                }
            }
            Some(Source::Leader(Heard::Garbled(how))) => bail!("{leader} {how}"),
            Some(Source::Leader(Heard::Closed)) => bail!("{leader} {}", describe_exit(None)),
            Some(Source::Child(Heard::Message(event))) => {
                starting = None;
                if matches!(event, Event::Reply(_)) {
                    gate.script.answered();
                }
                outgoing.send(&event);
            }
            Some(Source::Child(Heard::Garbled(how))) => outgoing.send(&Event::Ended(how)),
            Some(Source::Child(Heard::Closed)) if gate.is_exiting => {}
            Some(Source::Child(Heard::Closed)) => {
                outgoing.send(&Event::Ended(describe_exit(child.wait(timeout))))
            }
            None => {
                ensure!(!silence.tick(), "{leader} {}", silence.describe(true));
                if starting.as_mut().is_some_and(|grace| !grace.tick()) {
                    outgoing.send(&Event::Beat);
                }
            }
        }
    }
}

/// Holds back the commands that the script forbids, or for which there is no memory.
struct Gate<'a> {
    settings: Settings,
    script: Script,
    reserve: &'a dyn Fn(u64) -> Result<()>,
    ready: &'a dyn Fn() -> Result<()>,
    is_exiting: bool,
}

impl Gate<'_> {
    fn admit(&mut self, command: &Command) -> Result<()> {
        self.script.check(command)?;
        match command {
            Command::Start { rank, .. } => {
                self.reserve_with_lanes(rank.bytes())?;
                check_host_memory(self.settings.workload(), std::slice::from_ref(rank))?;
            }
            Command::Connect(_) => (self.ready)()?,
            Command::Load(job) => self.reserve_with_lanes(self.script.bytes_with(job))?,
            Command::Exit => self.is_exiting = true,
            _ => {}
        }
        Ok(())
    }

    fn reserve_with_lanes(&self, bytes: u64) -> Result<()> {
        let lanes = lane_bytes(&self.settings).saturating_mul(self.script.lanes() as u64);
        (self.reserve)(bytes.saturating_add(lanes))
    }
}
