use std::fs;

use insta::assert_snapshot;
use serde_json::{Value, json};

use super::*;
use crate::measure::{Stages, Tally};
use crate::settings::{Shape, Way};

fn try_read(words: &str) -> Result<Benchmark> {
    match read(&Vec::from_iter(words.split_whitespace().map(OsString::from)))? {
        Request::Benchmark(benchmark) => Ok(benchmark),
        _ => panic!("{words} asks for no benchmark"),
    }
}

#[track_caller]
fn benchmark(words: &str) -> Benchmark {
    try_read(words).unwrap()
}

#[track_caller]
fn settings(words: &str) -> Value {
    serde_json::to_value(benchmark(words).translate(0).unwrap().settings).unwrap()
}

#[track_caller]
fn assert_sets(words: &str, expected: Value) {
    let settings = settings(words);
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&settings[name], value, "{name} after {words}");
    }
}

#[track_caller]
fn assert_refused(words: &str, expected: &str) {
    let error = try_read(words).and_then(|it| it.translate(0)).err().expect(words);
    assert!(format!("{error:#}").contains(expected), "{words}: {error:#}");
}

fn with_config<T>(text: &str, check: impl FnOnce(&str) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    check(&format!("--config_file {}", file.path().display()))
}

/// All that rank 0 prints before its first row.
fn preamble(words: &str) -> String {
    let benchmark = benchmark(words);
    let lines = [progress::before_meeting(&benchmark), progress::on_arrival(&benchmark, 0)];
    let host = format!("hostname {}", rustix::system::uname().nodename().to_string_lossy());
    let lines = lines.concat().join("\n").replace(&host, "hostname vm");
    let banner = banner(&benchmark, &benchmark.translate(0).unwrap().settings);
    format!("{lines}\n{}\n{banner}{}", progress::READY, table::header(&benchmark))
}

#[test]
fn the_defaults_are_the_measurement_of_nixlbench() {
    assert_sets(
        "",
        json!({
            "worker_type": "nixl", "backend": "UCX", "addresses": "fixed", "notify": true,
            "layout": "contiguous", "host_memory": "private", "check_consistency": false,
            "total_buffer_size": 8u64 << 30, "num_iter": 1008, "warmup_iter": 112,
        }),
    );
    assert_sets("--num_threads 8 --warmup_iter 0", json!({"num_iter": 1024, "warmup_iter": 0}));
    assert_sets("--use_hugepages --total_buffer_size 65M", json!({"total_buffer_size": 66 << 20}));
}

#[test]
fn flags_are_read_as_gflags_reads_them() {
    for words in [
        "--num_threads=10",
        "-num-threads 010",
        "stray -num_threads=0xA",
        "--num_threads 2 --num_threads 10 -- --num_threads 3",
        "--colour --noshade --undefok=colour,shade --num_threads 10",
    ] {
        assert_sets(&format!("--total_buffer_size 10G {words}"), json!({"num_threads": 10}));
    }
    for (words, value) in [
        ("--enable_pt", true),
        ("--enable_pt=YES", true),
        ("--enable_pt True", true),
        ("--enable_pt=f", false),
        ("--enable_pt --noenable-pt", false),
    ] {
        assert_sets(words, json!({"enable_pt": value}));
        assert_eq!(benchmark(words).warnings, [""; 0]);
    }
    assert_sets("--backend POSIX --filepath --odd-name", json!({"filepath": "--odd-name"}));
    assert_sets(
        "--mode mg --op_type read --backend mooncake --max_block_size 1M --nonotify",
        json!({"mode": "MG", "op_type": "READ", "backend": "Mooncake", "max_block_size": 1 << 20, "notify": false}),
    );
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 48, ..crate::plan::seeded() })]

    #[test]
    fn every_spelling_and_the_config_file_mean_the_same(
        name in "num_threads|num_iter|warmup_iter|pipeline_depth|max_batch_size|large_blk_iter_ftr",
        value in proptest::sample::select(&[0, 1, 2, 16, 1024, i32::MAX as u64, u64::MAX]),
        (dashes, joint) in ("--?", "[ =]"),
    ) {
        let read = |words: &str| Some(try_read(words).ok()?.translate(0).ok()?.settings);
        let plain = read(&format!("--{name}={value}"));
        assert_eq!(read(&format!("{dashes}{}{joint}{value:#x}", name.replace('_', "-"))), plain);
        assert_eq!(with_config(&format!("{name} = {value}"), read), plain);
    }
}

#[test]
fn a_false_word_after_a_switch_turns_it_on_with_a_warning() {
    assert_sets("--enable_pt 0", json!({"enable_pt": true}));
    assert!(benchmark("--enable_pt 0").warnings[0].contains("write --enable_pt=0"));
}

#[test]
fn bad_command_lines_are_refused_with_the_cause() {
    for (words, expected) in [
        ("--num_thread 2", "the nearest is --num_threads"),
        ("--no-enable_pt", "unknown flag"),
        ("--enable_pt=on", "expected true or false"),
        ("--num_iter", "--num_iter needs a value"),
        ("--num_iter -1", "from 0 to 2147483647"),
        ("--asio_port 65536", "from 0 to 65535"),
        ("--flagfile x", "use --config_file"),
        ("--num_threads 0", "--num_threads is 0"),
        ("--large_blk_iter_ftr 0", "is 0"),
        ("--start_block_size 0", "is 0"),
        ("--start_batch_size 2", "is above --max_batch_size"),
        ("--total_buffer_size 1M", "more than --total_buffer_size 1048576"),
        ("--num_threads 3", "the next that it does is 8589934593"),
        ("--scheme pairwse", "pairwise"),
        ("--runtime_type MPI", "use ETCD or ASIO"),
        ("--runtime_type ASIO --asio_address node1", "numeric IP"),
        ("--device_list a,b", "has 2 entries"),
        ("--prepared_xfer --reregister_mem", "conflicts"),
        ("--use_device_api", "--gpu_copy kernel"),
        ("--backend GUSLI --device_list 1:F:a --op_type READ --check_consistency", "or volumes"),
    ] {
        assert_refused(words, expected);
    }
}

#[test]
fn the_command_line_wins_over_the_file_even_with_a_default() {
    let text = "\u{feff}num-threads = 2.0\r\nenable_pt = 2\r\nop_type = 'READ'\r\nbatch_size = 4\r\n\
                start_batch_size = true\r\n";
    with_config(text, |file| {
        assert_sets(
            &format!("--op_type WRITE {file}"),
            json!({"num_threads": 2, "enable_pt": true, "op_type": "WRITE", "start_batch_size": 1, "max_batch_size": 4}),
        );
    });
}

#[test]
fn an_unknown_key_is_a_warning_and_a_bad_value_an_error() {
    let warnings = with_config("\nop_typ = 'READ'\n[x]\nmode = 1", |it| benchmark(it).warnings);
    assert!(warnings[0].ends_with("line 2: ignoring \"op_typ\"; the nearest known key is op_type"));
    assert!(warnings[1].contains("top level"), "{warnings:?}");
    with_config("\nnum_threads = 'two'", |it| assert_refused(it, "line 2: num_threads cannot be"));
    with_config("mode =", |file| assert_refused(file, "line 1"));
    assert_refused("--config_file /absent", "cannot read config file");
}

#[test]
fn flags_that_do_not_bear_on_a_run_are_named_and_left_out() {
    let vram = "--initiator_seg_type VRAM --target_seg_type VRAM";
    for (context, idle) in [
        ("", "--filepath=/x"),
        ("", "--storage_enable_direct=TRUE"),
        ("", "--enable_vmm=1"),
        ("--backend GDS_MT", "--gds_batch_limit=1"),
        ("--backend LIBFABRIC", "--device_list=eth0"),
        ("--backend GDS", "--target_seg_type=FILE"),
        ("--backend POSIX --filenames a", "--filepath=/x"),
        ("--backend OBJ --obj_crt_min_limit 5", "--obj_accelerated_enable=1"),
        ("--worker_type native", "--enable_pt=1"),
        (&format!("--worker_type nvshmem {vram}"), "--backend=GDS"),
    ] {
        let words = format!("{context} {idle}");
        assert_eq!(settings(&words), settings(context), "{words}");
        let warning = format!("{} has no effect on this run", idle.split('=').next().unwrap());
        assert!(benchmark(&words).warnings.contains(&warning), "{words}");
    }
}

#[test]
fn every_backend_starts_from_the_defaults_without_a_warning() {
    let network = ["UCX", "LIBFABRIC", "GPUNETIO", "Mooncake", "UCCL"];
    let storage = ["POSIX", "GDS", "GDS_MT", "HF3FS", "OBJ", "AZURE_BLOB", "INFINIA"];
    for backend in network.into_iter().chain(storage) {
        let words = format!("--backend {backend}");
        assert_sets(&words, json!({"backend": backend, "notify": network.contains(&backend)}));
        assert_eq!(benchmark(&words).warnings, [""; 0]);
    }
    assert_sets(
        "--backend GUSLI --device_list 1:F:a,2:K:b --num_initiator_dev 2",
        json!({"recreate_xfer": true, "storage_enable_direct": true, "overwrite": true, "num_files": 2}),
    );
    assert_sets(
        "--backend POSIX --filenames a --op_type READ --check_consistency",
        json!({"op_type": "READ", "overwrite": true, "check_consistency": true}),
    );
    assert_sets("--backend POSIX --filenames a --op_type READ", json!({"overwrite": false}));
    assert_sets("--duration 1s", json!({"num_iter": null}));
}

#[test]
fn each_process_takes_its_own_entry_of_the_device_list() {
    let benchmark = benchmark("--num_initiator_dev 2 --num_target_dev 2 --device_list a,b");
    let nics = |rank| benchmark.translate(rank).unwrap().settings.local().nics.names().concat();
    assert_eq!([0, 1, 2, 3].map(nics), ["a", "b", "a", "b"]);
}

#[test]
fn each_runtime_is_a_way_to_meet() {
    let way = |words| match benchmark(words).translate(0).unwrap().meeting.way {
        Way::Etcd { endpoints, group } => format!("{} {group}", endpoints[0]),
        Way::Rendezvous { at, rank } => format!("{at} {rank:?}"),
        other => format!("{other:?}"),
    };
    assert_eq!(way(""), "localhost:2379 default");
    assert_eq!(way("--etcd-endpoints http://a:1;http://b:2 --benchmark_group g"), "a:1 g");
    assert_eq!(way("--runtime_type ASIO --asio_address ::1"), "[::1]:12345 None");
    assert_eq!(way("--rendezvous a:1 --rank 1"), "a:1 Some(1)");
    assert_eq!(way("--backend POSIX --etcd_endpoints a:1"), "Here");
}

#[test]
fn bad_flags_still_say_where_the_others_wait() {
    let place = |words: &str| {
        let words = Vec::from_iter(words.split_whitespace().map(OsString::from));
        let (meeting, workload) = meeting_of(&words)?;
        let place = match meeting.way {
            Way::Etcd { endpoints, group } => format!("{} {group}", endpoints[0]),
            Way::Rendezvous { at, .. } => at.to_string(),
            _ => return None,
        };
        Some(format!("{place} for {}", workload.sides.ranks()))
    };
    let etcd = "--num_iter x -etcd-endpoints a:1;b:2 --benchmark_group=g --num_target_dev 3";
    assert_eq!(place(etcd).unwrap(), "a:1 g for 4");
    let asio = with_config("runtime_type = 'ASIO'\nasio_port = 1", |file| {
        place(&format!("{file} --typo {etcd} --asio_port 2 --mode MG"))
    });
    assert_eq!(asio.unwrap(), "127.0.0.1:2 for 2");
    assert_eq!(place("--typo"), None);
    assert_eq!(place(&format!("{etcd} --backend POSIX")), None);
}

#[test]
fn the_output_above_the_rows_is_pinned() {
    let asio = "--runtime_type ASIO --asio_port 23402 --total_buffer_size 1073741824";
    assert_snapshot!("network", preamble(asio));
    let shuffled = "--randomize_location_mode blockaligned --randomize_location_mode_seed 7";
    assert_snapshot!("files", preamble(&format!("--backend POSIX --reregister_mem {shuffled}")));
    let keys = "--obj_access_key AKIA --obj_secret_key -hush --obj_session_token hush";
    assert_snapshot!("objects", preamble(&format!("--backend OBJ --obj_bucket_name b {keys}")));
}

#[test]
fn the_banner_hides_secrets_and_escapes_the_rest() {
    let text = preamble(
        "--backend AZURE_BLOB --azure_blob_connection_string hush --azure_blob_account_url \
         http://a/?sig=hush --azure_blob_container_name \u{1b}[2J",
    );
    assert!(!text.contains("hush") && text.contains(": \\u{1b}[2J\n"), "{text}");
    let text = preamble("--backend OBJ --obj_endpoint_override http://me:hush@a");
    assert!(!text.contains("hush"), "{text}");
}

#[test]
fn the_columns_follow_the_formulas_of_nixlbench() {
    let tally = |milliseconds: u64| {
        let mut tally = Tally::default();
        (tally.requests, tally.ended_at) = (100, milliseconds * 1_000_000);
        let times = [vec![(milliseconds, 1)], vec![(9, 99), (19, 1)], vec![(0, 50), (1, 50)]];
        tally.stages = Some(Stages(times));
        tally
    };
    let tables = [
        ("", vec![2]),
        ("--num_threads 2", vec![2, 4]),
        ("--mode MG --num_initiator_dev 2 --num_target_dev 2", vec![2, 4]),
        ("--num_initiator_dev 2 --num_target_dev 2", vec![2, 4]),
    ]
    .map(|(words, times)| {
        let (benchmark, tallies) = (benchmark(words), Vec::from_iter(times.into_iter().map(tally)));
        let row = table::row(&benchmark, Shape::new(10_000, 4), &tallies);
        format!("flags: {words}\n{}{row}", table::header(&benchmark))
    });
    assert_snapshot!("tables", tables.join("\n") + "(end)");
}

#[test]
fn a_corrected_count_is_announced() {
    let warnings = benchmark("--scheme onetomany --mode MG --num_target_dev 4").warnings;
    assert!(warnings[0].contains("one pair in 4"), "{warnings:?}");
    assert!(benchmark("--mode MG --num_initiator_dev 2 --num_target_dev 2").warnings.is_empty());
}

#[test]
fn the_largest_batches_that_kvbench_plans_are_taken() {
    let sizes = "--start_block_size 72 --max_block_size 72 --total_buffer_size 8589934592";
    let words = format!("{sizes} --start_batch_size 7520000 --max_batch_size 7520000");
    assert_sets(&words, json!({"max_batch_size": 7_520_000}));
}
