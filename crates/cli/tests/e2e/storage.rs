//! Runs whose target is files.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use lanebench_test_drivers::{Emulation, GpuConfig, prerequisite};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Ended, SMALL, lanebench};

const DIRECT: &str = "--storage_enable_direct";

/// The working directory of runs, on a real disk.
pub(crate) struct Disk(TempDir);

impl Disk {
    pub(crate) fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub(crate) fn command(&self, flags: &str) -> Command {
        let mut command = lanebench(&format!("run --backend POSIX --timeout 60s {flags}"));
        command.current_dir(&self.0);
        command
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn run(&self, flags: &str) -> Ended {
        Ended::of(&mut self.command(flags))
    }

    fn row(&self, flags: &str) -> Value {
        self.run(&format!("{SMALL} --json - {flags}")).verified_row()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.path().read_dir().unwrap().next().is_none()
    }

    /// Runs with a file system in memory as `mounted`, which no other process sees.
    pub(crate) fn run_on_tmpfs(&self, options: &str, flags: &str) -> Option<Ended> {
        fs::create_dir_all(self.0.path().join("mounted")).unwrap();
        let script = format!("mount -t tmpfs -o {options} none mounted && exec \"$@\"");
        let mounting = || {
            let mut command = Command::new("unshare");
            command.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
            command.current_dir(&self.0);
            command
        };
        let works = mounting().arg("true").status().ok().filter(|status| status.success());
        prerequisite::require("user namespaces that may mount", works)?;
        let run = self.command(&format!("--filepath mounted {flags}"));
        Some(Ended::of(mounting().arg(run.get_program()).args(run.get_args())))
    }
}

#[test]
fn every_way_of_using_files_is_verified_and_leaves_nothing() {
    let disk = Disk::new();
    for (flags, route) in [
        ("--num_threads 4 --num_files 2 --layout scattered --batch_size 4", "posix/aio"),
        ("--storage_enable_direct --pipeline_depth 8 --posix_kernel_queue_size 2", "posix/aio"),
        ("--randomize_location_mode bytealigned --posix_api_type uring", "posix/uring"),
        (
            "--randomize_location_mode blockaligned --storage_enable_direct --posix_api_type URING \
             --num_initiator_dev 2 --reregister_mem",
            "posix/uring",
        ),
    ] {
        if route == "posix/uring" && !prerequisite::has_io_uring() {
            continue;
        }
        for op in ["WRITE", "READ"] {
            assert_eq!(disk.row(&format!("--op_type {op} {flags}"))["route"]["name"], route);
        }
    }
    disk.row("--filenames new.bin");
    assert!(disk.is_empty());
}

#[test]
fn vram_is_staged() {
    let (disk, drivers) = (Disk::new(), Emulation::new().cuda(GpuConfig::default()).install());
    for op in ["WRITE", "READ"] {
        let flags = format!("{SMALL} {DIRECT} --json - --initiator_seg_type VRAM --op_type {op}");
        let row = Ended::of(drivers.apply(&mut disk.command(&flags))).verified_row();
        assert_eq!(row["route"]["staged"], true);
    }
}

#[test]
fn the_conformance_suite_covers_both_queues() {
    let mut selftest = lanebench("selftest --timeout 60s --only");
    let disk = Disk::new();
    let ended = Ended::of(selftest.arg("POSIX host to file").env("TMPDIR", disk.path()));
    let report = ended.succeeded().stdout;
    assert!(report.contains("posix/aio"), "{report}");
    assert_eq!(report.contains("posix/uring"), prerequisite::has_io_uring(), "{report}");
}

#[test]
fn a_row_says_how_far_its_bytes_went() {
    let disk = Disk::new();
    for (flags, page_cache, synced) in [
        ("", true, Some(false)),
        (DIRECT, false, Some(false)),
        ("--storage_enable_sync", false, Some(true)),
        ("--op_type READ", true, None),
        ("--op_type READ --storage_enable_direct", false, None),
    ] {
        let io = &disk.row(flags)["storage"];
        assert_eq!(
            (io["page_cache"] == true, io["synced"].as_bool()),
            (page_cache, synced),
            "{io}"
        );
    }
    let table = disk.run(SMALL).succeeded().stdout.replace("\n", " ");
    assert!(table.contains("served by the page cache") && table.contains("not synced"), "{table}");

    let flags = format!("{SMALL} --storage_enable_sync --json -");
    let Some(in_memory) = disk.run_on_tmpfs("size=1m", &flags) else { return };
    let io = &in_memory.verified_row()["storage"];
    assert!(io["page_cache"] == true && io["synced"] == false, "{io}");
}

#[test]
fn direct_reads_cover_the_file_and_the_kernel_counts_the_same_bytes() {
    // 1024 blocks, as in a file of 1 GiB with blocks of 1 MiB.
    const SIZE: u64 = 32 << 20;
    let disk = Disk::new();
    for threads in [1, 2, 8] {
        let row = disk.row(&format!(
            "--op_type READ {DIRECT} --total_buffer_size {SIZE} --block_size 32K --num_iter 1024 \
             --warmup_iter 0 --num_threads {threads}"
        ));
        // Verification has shown that each byte of that working set arrived in its place.
        assert!(row["bytes"] == SIZE && row["working_set"] == SIZE, "{row}");
        let counted = row["storage"]["kernel_bytes"].as_u64().unwrap();
        // The program's own pages may have been read too.
        assert!((SIZE..SIZE + SIZE / 16).contains(&counted), "{row}");
    }
}

#[test]
fn direct_reads_of_space_that_was_never_written_say_that_no_device_was_read() {
    let disk = Disk::new();
    File::create(disk.path().join("sparse")).unwrap().set_len(8 << 20).unwrap();
    let flags = "--filenames sparse --op_type READ --block_size 1M --num_iter 64 --json -";
    let ended = disk.run(&format!("{flags} {DIRECT}")).succeeded();
    assert!(ended.stderr.contains("no device was read"), "{}", ended.stderr);
    assert_eq!(ended.json()["rows"][0]["storage"]["holes"], true);
}

#[test]
fn a_users_file_is_written_only_with_consent() {
    let (disk, data) = (Disk::new(), vec![7; 1 << 20]);
    let path = disk.path().join("data");
    fs::write(&path, &data).unwrap();
    let modified = || fs::metadata(&path).unwrap().modified().unwrap();
    let before = modified();
    disk.run(&format!("{SMALL} --filenames data")).failed(2, &["\"data\" exists", "--overwrite"]);
    disk.run("--filenames data --overwrite --op_type READ --check_consistency=false")
        .failed(2, &["--overwrite would have no effect"]);

    let read = "--filenames data --op_type READ --num_iter 256 --num_threads 2";
    let result = disk.run(&format!("{read} --block_size 4K --json -")).succeeded().json();
    let row = &result["rows"][0];
    assert!(row["verified"].is_null() && row["storage"]["user_data"] == true, "{row}");
    assert_eq!(row["working_set"], data.len());
    disk.run(read).failed(2, &["\"data\" holds 1 MiB", "block size"]);
    assert!(fs::read(&path).unwrap() == data && modified() == before);

    for op in ["WRITE", "READ"] {
        fs::write(&path, &data).unwrap();
        disk.row(&format!("--filenames data --overwrite --op_type {op}"));
        let (written, used) = (fs::read(&path).unwrap(), 256 << 10);
        assert!(written[..used] != data[..used] && written[used..] == data[used..]);
    }
}

#[test]
fn a_bad_place_or_size_gets_the_path_the_cause_and_the_remedy() {
    let disk = Disk::new();
    for (flags, status, words) in [
        ("--filepath absent", 1, &["\"absent\"", "No such file", "create the directory"][..]),
        ("--filenames absent --op_type READ", 2, &["\"absent\"", "No such file", "--filenames"]),
        ("--filenames . --op_type READ", 2, &["neither a file nor", "--filepath"]),
        ("--storage_enable_direct --block_size 1000", 2, &["multiple of 512", "--block_size"]),
    ] {
        disk.run(&format!("{SMALL} {flags}")).failed(status, words);
        assert!(disk.is_empty());
    }
    File::create(disk.path().join("a")).unwrap();
    disk.run("--filenames a,./a --num_threads 2 --overwrite").failed(2, &["\"./a\" twice"]);

    for (options, words) in [
        ("ro", ["\"mounted\"", "Read-only file system", "--filepath"]),
        ("size=64k", ["\"mounted\"", "only 64 KiB is free", "--total_buffer_size"]),
    ] {
        let Some(ended) = disk.run_on_tmpfs(options, SMALL) else { return };
        ended.failed(1, &words);
    }
}

#[test]
fn a_killed_run_leaves_no_file() {
    let disk = Disk::new();
    let mut command = disk.command(&format!("{SMALL} --duration 60s"));
    let mut run = command.stdout(Stdio::null()).spawn().unwrap();
    let has_scratch_file = || {
        let ranks = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.id())).ok()?;
        let mut open = fs::read_dir(format!("/proc/{}/fd", ranks.trim())).ok()?.flatten();
        let directory = disk.path().canonicalize().ok()?;
        open.find(|fd| fs::read_link(fd.path()).is_ok_and(|it| it.parent() == Some(&directory)))
    };
    let deadline = Instant::now() + Duration::from_secs(60);
    while has_scratch_file().is_none() {
        assert!(Instant::now() < deadline, "the rank opened no scratch file");
        std::thread::sleep(Duration::from_millis(10));
    }
    run.kill().and_then(|()| run.wait()).unwrap();
    assert!(disk.is_empty());
}
