//! Starts the targets of one client's run after another.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::door::{Arrival, Door};
use super::hello::{Answer, Hello, Wish};
use super::listening::{look_up, resolve};
use crate::group::interrupt::{self, TICK};
use crate::group::link::{Nonce, SECRET, secret};
use crate::group::{Interrupted, Relay};
use crate::plan::{Plan, RankPlan, Side};
use crate::report::warn;
use crate::settings::{Gpu, ServeFlags, Settings, format_size_roughly};

/// What a rank's process counts for, beside its buffers, descriptors and lanes.
const PROCESS_BYTES: u64 = 8 << 20;
/// How long a client waits for the run before it to be cleared away.
const BUSY_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    flags: ServeFlags,
    door: Door,
}

/// The bytes of each rank that is running. All belong to one run, since two would spoil each
/// other's figures.
#[derive(Default)]
struct Ledger(Mutex<BTreeMap<(Nonce, usize), u64>>);

/// A rank's entry, until it is dropped.
struct Entry<'a> {
    ledger: &'a Ledger,
    key: (Nonce, usize),
    max_bytes: u64,
}

impl Server {
    /// Refuses what would let strangers use this host, or have no effect.
    pub(crate) fn check(flags: &ServeFlags) -> Result<Vec<SocketAddr>> {
        let at = &flags.listen;
        let addresses = if secret().is_empty() { look_up(at) } else { resolve(at) };
        let addresses = addresses.with_context(|| format!("--listen is {at}"))?;
        ensure!(
            addresses.iter().all(|address| address.ip().is_loopback()) || !secret().is_empty(),
            "--listen {at} is beyond loopback; set {SECRET} to one value here and on the client"
        );
        ensure!(
            flags.local.initiator_gpus.is_empty(),
            "--initiator_gpus would have no effect, as a server runs only targets; drop it"
        );
        let files = &flags.local.files;
        ensure!(
            files.filepath.is_none() && files.filenames.is_empty() && !files.overwrite,
            "--filepath, --filenames and --overwrite would have no effect, as a server offers only \
             memory; drop them"
        );
        Ok(addresses)
    }

    /// `addresses` are those that the check gave.
    pub(crate) fn open(flags: ServeFlags, addresses: &[SocketAddr]) -> Result<Self> {
        let listener = TcpListener::bind(addresses).with_context(|| {
            format!("cannot listen on {}, which must be a free port of this host", flags.listen)
        })?;
        Ok(Self { flags, door: Door::open(vec![listener])? })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.door.addresses[0]
    }

    /// Only a signal ends this.
    pub(crate) fn run(self) -> Interrupted {
        let (flags, ledger) = (&self.flags, &Ledger::default());
        thread::scope(|scope| {
            while interrupt::check().is_ok() {
                let Some(arrival) = self.door.next(TICK) else { continue };
                // A client for which there is no thread sees its connection close.
                let _ =
                    thread::Builder::new().name("client".into()).spawn_scoped(scope, move || {
                        let client = arrival.hello.host.clone();
                        match serve(arrival, flags, ledger) {
                            Err(failure) if !failure.is::<Interrupted>() => {
                                warn(&format!("the run from {client} failed: {failure:#}"))
                            }
                            _ => {}
                        }
                    });
            }
        });
        Interrupted
    }
}

fn serve(arrival: Arrival, flags: &ServeFlags, ledger: &Ledger) -> Result<()> {
    let Wish::Target { run, rank, gpus } = &arrival.hello.wish else {
        arrival.answer(&Answer::Mistaken("a server, which is reached with --peer".into()));
        return Ok(());
    };
    // The entry comes first, as even a plan takes memory.
    let admitted = (ledger.enter((*run, *rank), flags.max_memory as u64))
        .and_then(|entry| Ok((entry, plan_target(&arrival.hello, *rank, gpus, flags)?)));
    let (entry, (settings, rank)) =
        admitted.inspect_err(|why| arrival.answer(&Answer::Refused(format!("{why:#}"))))?;
    let (link, leader) = arrival.welcome(rank.index);
    let address = Some(link.our_address()?);
    Relay { link, leader, settings, rank, address }.run_within(&|bytes| entry.reserve(bytes))
}

fn plan_target(
    hello: &Hello,
    rank: usize,
    gpus: &[Gpu],
    flags: &ServeFlags,
) -> Result<(Settings, RankPlan)> {
    let settings = Settings::of_server(hello.workload()?, flags.local.clone(), gpus)?;
    let rank = Plan::new(settings.workload(), None).ranks.into_iter().nth(rank);
    Ok((settings, rank.filter(|rank| rank.side == Side::Target).context("the rank is no target")?))
}

impl Ledger {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<(Nonce, usize), u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn enter(&self, key: (Nonce, usize), max_bytes: u64) -> Result<Entry<'_>> {
        let began = Instant::now();
        loop {
            let mut ranks = self.lock();
            if ranks.keys().all(|other| other.0 == key.0 && *other != key) {
                ranks.insert(key, 0);
                break;
            }
            drop(ranks);
            if began.elapsed() > BUSY_WAIT {
                bail!("it is busy with another run; try again when that has ended");
            }
            interrupt::sleep(TICK)?;
        }
        let entry = Entry { ledger: self, key, max_bytes };
        entry.reserve(0).map(|()| entry)
    }
}

impl Entry<'_> {
    /// Sets how much the rank holds, if the run then stays within the cap.
    fn reserve(&self, bytes: u64) -> Result<()> {
        let (mut ranks, bytes) = (self.ledger.lock(), bytes.saturating_add(PROCESS_BYTES));
        let others = ranks.iter().filter(|(key, _)| **key != self.key);
        let total = others.fold(bytes, |total, (_, bytes)| total.saturating_add(*bytes));
        ensure!(
            total <= self.max_bytes,
            "the run needs at least {} there, but the server allows {}; lower --total_buffer_size, \
             --num_threads or the sizes, or raise the server's --max_memory",
            format_size_roughly(total),
            format_size_roughly(self.max_bytes)
        );
        ranks.insert(self.key, bytes);
        Ok(())
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.ledger.lock().remove(&self.key);
    }
}
