//! The answer to `--help`.

use super::flags::{FLAGS, Vocabulary};
use crate::report::indented;

const HEADING: &str = "\
Usage: nixlbench [FLAGS]

lanebench as a drop-in for nixlbench. Start one process for each rank, all with the same flags.
";

/// The flags that `run` lacks, or describes in other terms.
const MEANINGS: [(&str, &str); 7] = [
    ("runtime_type", "How the processes find each other: ETCD or ASIO"),
    ("asio_address", "The initiator's IP address; the first process to bind it is the initiator"),
    ("asio_port", "The port that goes with it"),
    ("worker_type", "The transfer library to measure: nixl, nvshmem, or native for lanebench's"),
    ("device_list", "NICs, one for each device"),
    ("large_blk_iter_ftr", "Divides both iteration counts for blocks above 1 MiB"),
    ("use_device_api", "Not supported; see --gpu_copy"),
];

pub(super) fn text(vocabulary: &Vocabulary) -> String {
    let entry = |name: &str| {
        let ours = MEANINGS.iter().find(|entry| entry.0 == name).map(|entry| entry.1.into());
        let meaning: String = ours
            .or_else(|| Some(vocabulary.in_run(name)?.get_help()?.to_string()))
            .unwrap_or_default();
        let default = FLAGS.iter().find(|flag| flag.0 == name).map(|flag| flag.2);
        let meaning = meaning.split(" [default").next().unwrap_or_default();
        let text = match default {
            None | Some("") => meaning.into(),
            Some(default) => format!("{meaning} [default: {default}]"),
        };
        indented(&format!("  --{name:33}"), &text)
    };
    let entries: Vec<_> = vocabulary.names().map(entry).collect();
    let (theirs, ours) = entries.split_at(FLAGS.len());
    format!(
        "{HEADING}\nFlags of nixlbench:\n{}\nFlags of lanebench:\n{}",
        theirs.concat(),
        ours.concat()
    )
}
