//! `lanebench run` on host memory.

use std::fs;
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use crate::support::{Ended, SMALL, lanebench, on_host};

fn row(flags: &str) -> Value {
    on_host(&format!("run {SMALL} --json - {flags}")).verified_row()
}

#[test]
fn a_sweep_prints_a_verified_table_and_saves_the_same_rows() {
    let directory = tempfile::tempdir().unwrap();
    let flags = "--max_block_size 20K --max_batch_size 2 --total_buffer_size 1M --duration 4ms";
    let mut run = lanebench(&format!("run {flags} --json r.json --csv r.csv"));
    let table = Ended::of(run.current_dir(&directory)).succeeded().stdout;
    assert_eq!(table.lines().filter(|line| line.ends_with(" yes")).count(), 6, "{table}");
    assert!(table.lines().all(|line| line.chars().count() <= 100), "{table}");

    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    let result: Value = serde_json::from_str(&read("r.json")).unwrap();
    let rows = result["rows"].as_array().unwrap();
    let shapes: Value =
        rows.iter().map(|row| json!([row["block_size"], row["batch_size"]])).collect();
    assert_eq!(shapes, json!([[4096, 1], [4096, 2], [8192, 1], [8192, 2], [16384, 1], [16384, 2]]));
    assert_eq!((&result["schema"], &result["status"]), (&json!(1), &json!("complete")));
    assert_eq!(read("r.csv").lines().count(), 7);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
}

#[test]
fn the_figures_of_a_row_agree_with_each_other() {
    let row = row("--batch_size 2 --num_threads 3 --num_iter 20 --pipeline_depth 2 --notify");
    assert_eq!((&row["requests"], &row["bytes"]), (&json!(20), &json!(20 * 8192)));
    assert_eq!((&row["working_set"], &row["pairs"][0]["bytes"]), (&row["bytes"], &row["bytes"]));
    let number = |pointer| row.pointer(pointer).unwrap().as_f64().unwrap();
    let expected = number("/bytes") / number("/seconds") / 1e9;
    assert!((number("/bandwidth_gb_s") / expected - 1.0).abs() < 1e-9);
    let times = ["/latency_us/p50", "/latency_us/p99", "/latency_us/max"].map(number);
    assert!(times.is_sorted() && times[2] <= number("/seconds") * 1e6 + 1e-3, "{row:#}");
    assert!(number("/limit_gb_s") > 0.0);
}

#[test]
fn the_working_set_is_what_the_timed_requests_reached() {
    assert_eq!(row("--num_iter 1000")["working_set"], 256 << 10);
    assert_eq!(row("--num_iter 5 --layout scattered")["working_set"], 5 * 4096);
    assert_eq!(
        row("--num_iter 1000 --addresses fixed --pipeline_depth 3")["working_set"],
        3 * 4096
    );
}

#[test]
fn every_way_of_posting_is_verified_in_both_directions_on_both_kinds_of_memory() {
    for (memory, route) in [("shared", "ipc/memcpy"), ("private", "ipc/cross-memory")] {
        for op in ["READ", "WRITE"] {
            for flag in ["--notify", "--recreate_xfer", "--prepared_xfer", "--reregister_mem"] {
                let row = row(&format!(
                    "--host_memory {memory} --op_type {op} --layout scattered --batch_size 3 {flag}"
                ));
                assert_eq!((&row["route"]["name"], &row["op"]), (&json!(route), &json!(op)));
                assert_eq!(row["prepare_us"].is_number(), flag.starts_with("--re"));
                assert!(row["limit_gb_s"].is_number());
            }
        }
    }
}

#[test]
fn adjacent_pieces_merge_and_scattered_ones_do_not() {
    let pieces = "--block_size 16K --batch_size 96 --total_buffer_size 8M --num_iter 1";
    assert_eq!(row(pieces)["descriptors"], json!({"requested": 96, "merged": 1}));
    let scattered = row(&format!("{pieces} --layout scattered"));
    assert_eq!(scattered["descriptors"], json!({"requested": 96, "merged": 96}));
}

#[test]
fn a_row_that_was_not_checked_or_has_no_limit_says_so() {
    let flags = "--check_consistency=false --host_memory private --block_size 256K --json -";
    let result = on_host(&format!("run {SMALL} {flags}")).succeeded().json();
    assert_eq!(
        (&result["rows"][0]["verified"], &result["rows"][0]["limit_gb_s"]),
        (&Value::Null, &Value::Null)
    );
}

#[test]
fn bad_input_is_refused_with_status_2_and_an_earlier_result_is_kept() {
    let directory = tempfile::tempdir().unwrap();
    let (result, config) = (directory.path().join("r.json"), directory.path().join("c.toml"));
    fs::write(&result, "earlier").unwrap();
    fs::write(directory.path().join("good.toml"), "notify = true\n").unwrap();
    fs::write(config, "notify = true\nop_typ = \"READ\"\n").unwrap();
    for (flags, words) in [
        ("--block_size 0", &["--block_size", "0"][..]),
        ("--block_size 2M --total_buffer_size 1M", &["1 MiB", "2 MiB"]),
        ("--total_buffer_size 900T", &["host memory", "is available"]),
        ("--total_buffer_size 18446744073709551615", &["the limit is 1 PiB"]),
        ("--config_file c.toml", &["line 2", "op_type"]),
        ("--backend POSIX --op_type READ --filenames r.json --block_size 1", &["is an input"]),
        ("--config_file good.toml --csv good.toml", &["is an input"]),
        ("--csv missing/r.csv", &["missing/r.csv"]),
    ] {
        let mut run = lanebench(&format!("run --json r.json {flags}"));
        Ended::of(run.current_dir(&directory)).failed(2, words);
        assert_eq!(fs::read_to_string(&result).unwrap(), "earlier");
    }
}

#[test]
fn a_run_that_exceeds_the_limit_on_address_space_is_refused() {
    let script =
        "ulimit -v 1048576; exec \"$0\" run --block_size 1 --batch_size 4M --pipeline_depth 16";
    let mut shell = std::process::Command::new("sh");
    Ended::of(shell.args(["-c", script]).arg(lanebench("").get_program()))
        .failed(2, &["ulimit -v", "1 GiB is available"]);
}

#[test]
fn huge_pages_are_used_or_their_lack_is_explained() {
    let pages = "/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages";
    let free: u64 = fs::read_to_string(pages).map_or(0, |text| text.trim().parse().unwrap());
    for memory in ["shared", "private"] {
        let flags = format!("run {SMALL} --use_hugepages --host_memory {memory} --json -");
        let too_many = format!("{flags} --total_buffer_size {}", (free + 1) << 21);
        on_host(&too_many).failed(1, &["huge pages", "hugepages-2048kB/nr_hugepages"]);
        if free >= 4 {
            on_host(&flags).verified_row();
        } else {
            lanebench_test_drivers::prerequisite::skip("reserved huge pages for its second half");
        }
    }
}

/// Does what a container's seccomp profile does to cross-memory calls.
fn forbid_cross_memory_calls() -> std::io::Result<()> {
    use libc::*;
    let step = |code: u32, k: u32, jt: u8| sock_filter { code: code as u16, k, jt, jf: 0 };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv as u32, 2),
        step(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev as u32, 1),
        step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM as u32, 0),
    ];
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the call only reads the program, which outlives it.
    match unsafe { prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &raw const program) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

#[test]
fn forbidden_cross_memory_calls_are_the_reason_for_staging_or_for_the_error() {
    let confined = |flags: &str| {
        let mut run = lanebench(&format!("run {SMALL} --host_memory private --json - {flags}"));
        // SAFETY: the function makes only system calls, which is safe between fork and exec.
        Ended::of(unsafe { run.pre_exec(forbid_cross_memory_calls) })
    };
    let route = &confined("").verified_row()["route"];
    assert_eq!(route["staged"], true);
    assert!(route["reason"].as_str().unwrap().contains("ptrace policy forbids"), "{route}");
    confined("--staging never").failed(1, &["ptrace policy forbids", "use shared memory"]);
}

#[test]
fn the_self_test_passes_on_the_host() {
    let report = on_host("selftest --only IPC").succeeded().stdout;
    assert!(report.contains("ipc/memcpy") && report.contains("ipc/cross-memory"), "{report}");
    on_host("selftest --only nonsense").failed(2, &["IPC host to host"]);
}

#[test]
fn verbose_shows_the_events_of_ranks_on_stderr() {
    let run = format!("run {SMALL} --host_memory private --json -");
    let is_fallback = |line: &str| {
        line.starts_with("rank 0 (initiator): ") && line.contains("the kernel must copy")
    };
    for (words, shown) in [(format!("-v {run}"), true), (format!("{run} -v"), true), (run, false)] {
        let ended = on_host(&words);
        assert_eq!(ended.stderr.lines().any(is_fallback), shown, "{}", ended.stderr);
        ended.verified_row();
    }
}

#[test]
fn no_refusal_repeats_the_password_of_an_address() {
    let directory = tempfile::tempdir().unwrap();
    for (flag, value) in [
        ("etcd_endpoints", "http://me:s3cr3t@localhost:1"),
        ("peer", "me:s3cr3t@localhost:1"),
        ("model", "https://localhost/config.json?token=s3cr3t"),
        ("num_threads", "http://me:s3cr3t@localhost"),
    ] {
        std::fs::write(directory.path().join("a.toml"), format!("{flag} = {value:?}")).unwrap();
        for (command, status) in [("run", 2), ("nixlbench --backend POSIX", 1)] {
            for flags in ["--config_file a.toml".into(), format!("--{flag} {value}")] {
                let mut command = lanebench(&format!("{command} {flags}"));
                let ended = Ended::of(command.current_dir(&directory)).failed(status, &[]);
                assert!(!format!("{ended:?}").contains("s3cr3t"), "{ended:#?}");
            }
        }
    }
}
