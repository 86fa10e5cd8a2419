//! Runs on the files of an offload tier.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use lanebench_test_drivers::{Emulation, GpuConfig, prerequisite};
use serde_json::Value;

use crate::storage::Disk;
use crate::support::Ended;

/// The storage is 32 times the memory.
pub(crate) const TIER: &str = "--block_size 4K --total_buffer_size 64K --storage_size 2M --num_iter 300 --warmup_iter 1 --json -";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn every_way_of_using_a_tier_is_verified_and_leaves_nothing() {
    let disk = Disk::new();
    for flags in [
        "--op_type READ --storage_enable_direct --pipeline_depth 4",
        "--num_threads 2 --num_files 2 --layout scattered --batch_size 3 --regions 3 --recreate_xfer",
        "--read_share 50% --num_threads 2 --num_files 5 --storage_enable_direct --pipeline_depth 2",
        "--read_share 90% --randomize_location_mode blockaligned --posix_api_type URING --rate 5000",
        "--read_share 10% --filenames a,b,c --block_size 1000 --reregister_mem",
    ] {
        if !flags.contains("URING") || prerequisite::has_io_uring() {
            disk.run(&format!("{TIER} {flags}")).verified_row();
            assert!(disk.is_empty(), "{flags}");
        }
    }
    let drivers = Emulation::new().cuda(GpuConfig::default()).install();
    let staged =
        format!("{TIER} --initiator_seg_type VRAM --read_share 50% --num_files 4 --num_iter 20");
    Ended::of(drivers.apply(&mut disk.command(&staged))).verified_row();
}

#[test]
fn each_direction_of_a_mix_has_its_own_figures() {
    let ended = Disk::new().run(&format!("{TIER} --read_share 70% --storage_enable_direct"));
    assert!(
        ended.stderr.contains("Reads: ") && ended.stderr.contains("Writes: "),
        "{}",
        ended.stderr
    );
    let row = ended.verified_row();
    let (read, write) = (&row["read"], &row["write"]);
    assert!(row["op"] == "READ" && (number(&read["requests"]) - 210.0).abs() <= 3.0, "{row}");
    for field in ["requests", "bytes", "bandwidth_gb_s"] {
        let sum = number(&read[field]) + number(&write[field]);
        assert!((sum / number(&row[field]) - 1.0).abs() < 1e-9, "{field}: {row}");
    }
    let slowest = |part: &Value| number(&part["latency_us"]["max"]);
    assert_eq!(slowest(read).max(slowest(write)), slowest(&row));
    assert!(row["working_set"] == 300 * 4096 && row["storage"]["holes"] == false, "{row}");
}

#[test]
fn a_models_prompts_are_chunks_with_a_file_each() {
    let disk = Disk::new();
    let config = r#"{"n_layer": 2, "n_head": 2, "n_embd": 16, "sliding_windows": [16, 0]}"#;
    fs::write(disk.path().join("m.json"), config).unwrap();
    // A page has 1 KiB, so the longer prompt has 5.
    let flags = "--model m.json --tokens 16,64 --storage_size 200K --num_files 40 --read_share 70% \
                 --rate 2000 --num_iter 100 --json -";
    let rows = disk.run(flags).verified_rows();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| number(&row["bytes"]) / 102_400.0)),
        [2.0, 5.0]
    );
}

#[test]
fn a_byte_that_another_program_changes_is_found() {
    let disk = Disk::new();
    let file = File::create(disk.path().join("data")).unwrap();
    file.set_len(256 << 10).unwrap();
    for op in ["READ", "WRITE"] {
        let is_over = AtomicBool::new(false);
        let ended = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    (0..64).for_each(|chunk| file.write_all_at(&[0], chunk * 4096 + 100).unwrap());
                    thread::sleep(Duration::from_millis(1));
                }
            });
            let ended = disk.run(&format!(
                "--filenames data --overwrite --op_type {op} --block_size 4K --storage_size 256K \
                 --total_buffer_size 8K --rate 50 --num_iter 30"
            ));
            is_over.store(true, Ordering::Relaxed);
            ended
        });
        ended.failed(1, &["verification failed", "has 0x00 instead of"]);
    }
}

#[test]
fn a_mix_writes_to_a_users_file_only_with_consent() {
    let (disk, data) = (Disk::new(), vec![7; 3 << 20]);
    let path = disk.path().join("data");
    fs::write(&path, &data).unwrap();
    let run = |flags: &str| disk.run(&format!("{TIER} --filenames data {flags}"));
    run("--read_share 99%").failed(2, &["\"data\" exists", "--overwrite"]);
    run("--read_share 70% --op_type WRITE").failed(2, &["not the larger share"]);
    run("--read_share 100% --storage_size 4M").failed(2, &["holds 3 MiB", "--storage_size"]);
    assert!(run("--read_share 100%").succeeded().json()["rows"][0]["verified"].is_null());
    assert!(fs::read(&path).unwrap() == data);

    run("--read_share 70% --overwrite").verified_row();
    let written = fs::read(&path).unwrap();
    assert!(written[..2 << 20] != data[..2 << 20] && written[2 << 20..] == data[2 << 20..]);
}

#[test]
fn a_full_disk_is_found_before_anything_is_written() {
    let disk = Disk::new();
    for (options, files, words) in [
        ("size=1m", 1, ["only 1 MiB is free", "--storage_size"]),
        ("size=1m", 64, ["only 1 MiB is free", "--storage_size"]),
        ("nr_inodes=20", 64, ["more files", "--num_files"]),
    ] {
        let Some(ended) = disk.run_on_tmpfs(options, &format!("{TIER} --num_files {files}")) else {
            return;
        };
        ended.failed(1, &words);
    }
}

#[test]
fn a_killed_run_leaves_none_of_its_many_files() {
    let disk = Disk::new();
    let mut command =
        disk.command("--block_size 4K --storage_size 64K --num_files 16 --duration 60s");
    let mut run = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let until = |what: &str, test: &dyn Fn() -> bool| {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !test() {
            assert!(Instant::now() < deadline, "{what}");
            thread::sleep(Duration::from_millis(10));
        }
    };
    let has_last_file =
        || disk.path().read_dir().unwrap().flatten().any(|it| it.path().join("15").exists());
    until("no file was made", &has_last_file);
    run.kill().and_then(|()| run.wait()).unwrap();
    until("the files were left", &|| disk.is_empty());
}
