//! What `-h` prints for the commands whose flags fill more than a screen.

use std::ffi::OsString;

const BRIEFS: [(&str, &str); 4] =
    [("run", RUN), ("survey", SURVEY), ("check", CHECK), ("serve", SERVE)];

/// For a command line that asks for help, program name first.
pub(super) fn asked_for(arguments: &[OsString]) -> Option<&'static str> {
    let asking = arguments.iter().find(|word| *word == "-h" || *word == "--help")?;
    let command = arguments.iter().skip(1).find(|it| !it.as_encoded_bytes().starts_with(b"-"))?;
    BRIEFS.iter().find(|(name, _)| asking == "-h" && command == name).map(|(_, text)| *text)
}

const RUN: &str = "\
Measure one path, and verify every byte. Without flags: host to host.

  lanebench run --initiator_seg_type VRAM --target_seg_type VRAM
  lanebench run --peer node2:5270 --backend TCP,UCX --block_size 1M
  lanebench run --block_size 64M --rate 5 --max_latency 100ms
  lanebench run --model config.json --tokens 8k --json result.json
  lanebench run --backend POSIX --filepath /mnt/nvme --storage_enable_direct

  --initiator_seg_type, --target_seg_type  Each side's memory: DRAM or VRAM
  --op_type                   WRITE or READ, seen from the initiator
  --block_size, --batch_size  A request's blocks, in place of a sweep
  --layout                    contiguous, or scattered like a KV cache
  --model, --tokens           Take the request from a language model
  --backend                   IPC, TCP, UCX, LIBFABRIC or POSIX; or a list
  --worker_type               native, nixl or nvshmem; or a list
  --num_threads, --pipeline_depth  Threads, and requests in flight on each
  --duration                  Timed length of each row
  --rate, --max_latency       Requests a second, and the p99 to keep
  --peer                      Another host, which runs `lanebench serve`
  --json, --csv, --html       Save the results

`lanebench run --help` lists every flag.
";

const SURVEY: &str = "\
Measure every path of this machine beside its limit, and say what to change.

  lanebench survey
  lanebench survey --filepath /mnt/nvme --html survey.html
  lanebench survey --peer node2:5270 --link_rate 200Gbit

  --filepath             Also measure scratch files in this directory
  --peer, --peer_gpu     Also another host, which runs `lanebench serve`
  --link_rate            What each NIC carries, where it does not tell
  --gpus                 The devices, such as cuda:0,cuda:3
  --only                 Only the paths whose names contain this text
  --json, --csv, --html  Save the results

`lanebench survey --help` lists every flag.
";

const CHECK: &str = "\
Accept or reject this host's GPUs, or a cluster, and name the part at fault.

  lanebench check
  srun lanebench check --hosts 8 --rendezvous node1:5270 --html check.html

  --hosts                         How many take part, with one process each
  --rendezvous, --etcd_endpoints  Where they meet
  --link_rate                     What each NIC carries, where it does not tell
  --min_bandwidth, --max_latency  What every link must keep
  --gpus                          The devices, such as cuda:0,cuda:3
  --backend, --device_list        The transport and the NICs between hosts
  --json, --csv, --html           Save the results

The status is 1 on any fault. `lanebench check --help` lists every flag.
";

const SERVE: &str = "\
Wait for `lanebench run --peer` or `lanebench survey --peer` from another host.

  LANEBENCH_SECRET=... lanebench serve --listen 10.0.0.2:5270

  --listen       Where to wait; beyond loopback, both ends need the secret
  --max_memory   The most that a client may ask for
  --device_list  The NICs that carry data
  --socket_dir   A directory that the containers of one host share

`lanebench serve --help` lists every flag.
";

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::CommandLine;
    use crate::settings::parse;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn a_brief_fits_a_screen_and_has_only_real_flags_and_examples() {
        for (name, text) in BRIEFS {
            assert!(text.lines().count() < 24 && text.lines().all(|it| it.len() < 80), "{name}");
            let full = parse::<CommandLine>(["lanebench", name, "--help"]).err().unwrap();
            let full = full.to_string();
            for line in text.lines().filter_map(|line| line.strip_prefix("  ")) {
                if line.starts_with("--") {
                    let mut flags = line.split("  ").next().unwrap().split(", ");
                    assert!(flags.all(|flag| full.contains(&format!("\n      {flag} "))), "{line}");
                } else {
                    let example = words(&line[line.find("lanebench").unwrap()..]);
                    parse::<CommandLine>(example).map(drop).expect(line);
                }
            }
        }
    }

    #[test]
    fn only_the_short_flag_gets_a_brief() {
        let brief = |line| asked_for(&words(line));
        assert_eq!(brief("lanebench -v run --notify -h"), Some(RUN));
        for line in
            ["lanebench run --help", "lanebench help run", "lanebench -h", "lanebench p2p -h"]
        {
            assert_eq!(brief(line), None, "{line}");
        }
    }
}
