//! What a process with bad flags can still make out about the others, which would wait for it.

use std::ffi::OsString;

use super::flags::{Given, Vocabulary};
use super::options::Options;
use super::run_flags::RunFlags;
use super::translate::rendezvous;
use super::{config, syntax};
use crate::settings::{Meeting, Workload};

/// These say where the ranks meet, and how many there are.
const IN_RUN: [&str; 8] = [
    "rendezvous",
    "rank",
    "host_address",
    "join_timeout",
    "timeout",
    "mode",
    "num_initiator_dev",
    "num_target_dev",
];
/// These choose the runtime, and tell it where.
const OF_RUNTIME: [&str; 8] = [
    "config_file",
    "worker_type",
    "backend",
    "runtime_type",
    "asio_address",
    "asio_port",
    "etcd_endpoints",
    "benchmark_group",
];

/// The default etcd does not count as a place to meet, or every typo would cost a wait.
pub(crate) fn meeting_of(words: &[OsString]) -> Option<(Meeting, Workload)> {
    let vocabulary = Vocabulary::new();
    let names = [IN_RUN, OF_RUNTIME].concat();
    let given = syntax::pick(words, &names, &vocabulary);
    let from_file = config::read(&given, &vocabulary, &mut Vec::new()).unwrap_or_default();
    let flags = [from_file, given].concat();

    let word = |Given { name, value }: &Given| format!("--{name}={}", value.replace(';', ","));
    let options = Options::new(flags.iter().cloned()).ok().filter(|it| it.medium.is_none())?;
    let is_wanted = |given: &&Given| match given.name.as_str() {
        "etcd_endpoints" | "benchmark_group" => options.runtime() == Some("ETCD"),
        name => IN_RUN.contains(&name),
    };
    let words = rendezvous(&options).into_iter().chain(flags.iter().filter(is_wanted).map(word));
    let RunFlags { flags, meeting, .. } = RunFlags::of(words).ok()?;
    Some((meeting.resolve(None).ok()?, flags.workload))
}
