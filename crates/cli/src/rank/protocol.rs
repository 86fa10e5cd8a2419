//! What a supervisor and a rank say to each other: lines of JSON. A command gets one reply,
//! except for `Configure` and `Exit`.

use std::io::{BufRead, Read, Write};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use lanebench_engine::{BackendKind, DeviceId, DeviceInfo, PeerAccess, ProviderInfo, Vendor};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Card, Host, Network, Node, Steps};
use crate::measure::{Job, Length, Tally};
use crate::plan::{RankPlan, Stream};
use crate::result::FileIo;
use crate::settings::Settings;
use crate::storage::ObjectNames;
use crate::worker::Described;
use crate::workload::Pace;

pub(crate) const MAX_MESSAGE_LEN: u64 = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Probe(Probe),
    /// Comes from the rank's own supervisor, and never from another host.
    Configure {
        settings: Box<Settings>,
        address: Option<IpAddr>,
    },
    /// Finds the devices and starts the worker.
    Start {
        rank: RankPlan,
        streams: Vec<Stream>,
    },
    /// Has the greeting of rank 0, and the place for each buffer and its threads.
    Allocate {
        greeting: Vec<u8>,
        ranks: usize,
        nodes: Vec<Node>,
    },
    /// Has the metadata of the ranks to which this one's streams lead.
    Connect(Vec<(usize, Vec<u8>)>),
    /// Prepares the requests of a job.
    Load(Job),
    /// Paints the job's sources from a seed, and poisons its destinations.
    Paint(u64),
    /// Asks for the time.
    Clock,
    /// Gets ready for a phase, and listens to the streams that end here until `Settle`.
    Arm(Phase),
    /// Runs the streams that start here, once the rank's own clock has reached this time.
    Drive(u64),
    /// Has the number of requests that each stream posted. Checks their notifications.
    Settle(Vec<(usize, u64)>),
    /// Has the same. Checks the destinations.
    Verify(Vec<(usize, u64)>),
    /// Has the bytes of the latest phase. Asks how the files took them.
    FileIo(u64),
    /// Starts a decode-like load on each of these GPUs.
    Compute(Vec<Card>),
    /// Stops them, and asks for their steps between two times on the rank's own clock.
    Rest(u64, u64),
    Disconnect,
    Exit,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Probe {
    Vendor(Vendor),
    Backend(BackendKind),
    /// Whether each first device can access the second.
    PeerAccess(Vec<(DeviceId, DeviceId)>),
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Phase {
    /// Its requests are shared out among the threads of a pair.
    pub(crate) length: Length,
    /// Every thread posts at least this many requests.
    pub(crate) each_at_least: u64,
    /// Runs the plain copy in place of the job.
    pub(crate) yardstick: bool,
    /// Without one, each request is posted as soon as there is room for it.
    pub(crate) pace: Option<Pace>,
    /// How often each stream tells of its progress.
    pub(crate) tick: Option<Duration>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// A sign of life, sent however long a command takes.
    Beat,
    /// What a stream has done since its last tick. The reply to `Drive` has only the rest.
    Progress(Box<Tally>),
    Reply(Reply),
    /// The rank cannot go on.
    Failed(String),
    /// How the rank's process ended, from a supervisor on another host.
    Ended(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    Provider(ProviderInfo),
    PeerAccess(Vec<Result<PeerAccess, String>>),
    Greeted(Greeted),
    Started(Started),
    /// The first request of each pair that starts here, with the id of its stream.
    Loaded(Vec<(usize, Described)>),
    Clock(u64),
    Tallies(Vec<Tally>),
    FileIo(FileIo),
    Steps(Vec<Steps>),
    /// What a check found to be wrong, if anything.
    Verdict(Option<String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Greeted {
    pub(crate) greeting: Vec<u8>,
    pub(crate) host: Host,
    /// That of each buffer's GPU, or of the rank's NICs.
    pub(crate) nodes: Vec<Node>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Started {
    pub(crate) metadata: Vec<u8>,
    pub(crate) devices: Vec<DeviceInfo>,
    /// The largest cache in front of the rank's buffers.
    pub(crate) cache_bytes: Option<u64>,
    /// The rate of each device's PCIe link.
    pub(crate) links_gb_s: Vec<Option<f64>>,
    pub(crate) network: Network,
    /// Those that it is going to write.
    pub(crate) objects: Option<ObjectNames>,
}

pub(crate) fn write_message(mut to: impl Write, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(to.write_all(&line)?)
}

/// `None` at the end of the stream, which may come within a message if the writer is killed.
pub(crate) fn read_message<T: DeserializeOwned>(
    from: &mut impl BufRead,
    max_len: u64,
) -> Result<Option<T>> {
    let mut line = Vec::new();
    let len = from.take(max_len).read_until(b'\n', &mut line)?;
    if line.ends_with(b"\n") {
        return Ok(Some(serde_json::from_slice(&line)?));
    }
    ensure!((len as u64) < max_len, "it is longer than {max_len} bytes");
    Ok(None)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn a_message_is_read_whole_or_not_at_all(
            texts in prop::collection::vec("[a\n\"\u{e9}]{0,12}", 0..6),
            (cut, max_len) in (0..120usize, 1..40usize),
        ) {
            let mut wire = Vec::new();
            let mut lens = Vec::new();
            for text in &texts {
                let before = wire.len();
                write_message(&mut wire, text).unwrap();
                lens.push(wire.len() - before);
            }
            let mut rest = &wire[..cut.min(wire.len())];
            for (text, len) in texts.into_iter().zip(lens) {
                let left = rest.len();
                let read = read_message::<String>(&mut rest, max_len as u64).ok();
                if len > left.min(max_len) {
                    prop_assert_eq!(read, (left < max_len).then_some(None));
                    break;
                }
                prop_assert_eq!(read, Some(Some(text)));
            }
        }
    }
}
