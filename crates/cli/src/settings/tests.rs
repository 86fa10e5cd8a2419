use std::time::Duration;

use clap::Parser;
use lanebench_engine::{DeviceId, Op, Vendor};

use super::sides::Mode;
use super::*;

#[derive(Parser)]
#[command(name = "lanebench")]
enum Cli {
    /// Measure
    Run {
        #[command(flatten)]
        flags: Box<Flags>,
        #[command(flatten)]
        output: OutputOptions,
    },
    Other {
        #[arg(long)]
        dry_run: bool,
        files: Vec<String>,
    },
}

fn command_line(line: &str) -> Result<Cli, clap::Error> {
    parse(["lanebench"].into_iter().chain(line.split_whitespace()))
}

pub(super) fn settings(flags: &str) -> anyhow::Result<Settings> {
    match command_line(&format!("run {flags}"))? {
        Cli::Run { flags, .. } => Settings::try_from(*flags),
        Cli::Other { .. } => unreachable!(),
    }
}

pub(super) fn with_file(contents: impl AsRef<[u8]>, flags: &str) -> anyhow::Result<Settings> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, contents)?;
    settings(&format!("{flags} --config-file {}", file.path().display()))
}

fn shapes(settings: &Settings) -> Vec<(usize, usize)> {
    settings.workload().sweep.shapes().map(|shape| (shape.block, shape.batch)).collect()
}

#[track_caller]
fn assert_refused(outcome: anyhow::Result<Settings>, expected: &str) {
    let message = outcome.expect_err(expected).to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}

const VRAM: &str = "--initiator_seg_type VRAM --target_seg_type VRAM";

#[test]
fn defaults_are_saved_under_the_names_of_their_flags() {
    let defaults = Settings::from_flags("");
    insta::assert_snapshot!(serde_json::to_string_pretty(&defaults).unwrap());
    assert_eq!(shapes(&defaults), (12..=26).map(|power| (1 << power, 1)).collect::<Vec<_>>());
}

#[test]
fn spelling_is_free() {
    let settings = Settings::from_flags(
        "--mode mg --op-type=read --max_block-size 1M --target-seg-type vram --backend ipc \
         --vram_provider LEVEL_ZERO --timeout 1.5s --layout Scattered",
    );
    let workload = settings.workload();
    assert_eq!((workload.sides.mode, workload.op_type), (Mode::Mg, Op::Read));
    assert_eq!((workload.target_seg_type, workload.layout), (SegType::Vram, Layout::Scattered));
    assert_eq!(workload.sweep.largest().block, 1 << 20);
    assert_eq!(workload.timeout, Duration::from_millis(1500));
    assert_eq!(settings.local().vram_provider, Choice::Named(Vendor::LevelZero));
}

#[test]
fn the_rules_hold_for_every_subcommand_and_spare_values() {
    let Ok(Cli::Other { dry_run, files }) = command_line("other --dry-run no -- --a-b") else {
        panic!("not parsed");
    };
    assert!(dry_run);
    assert_eq!(files, ["no", "--a-b"]);
    let Ok(Cli::Run { output, .. }) = command_line("run --json=a-b.json --csv -") else {
        panic!("not parsed");
    };
    assert_eq!((output.json, output.csv), (Some("a-b.json".into()), Some("-".into())));
}

#[test]
fn switches_stand_alone_or_take_a_value() {
    let switches = |flags| {
        let Workload { notify, check_consistency, .. } = Settings::from_flags(flags).workload;
        (notify, check_consistency)
    };
    assert_eq!(switches("--notify --check_consistency"), (true, true));
    assert_eq!(switches("--notify=TRUE --check_consistency=false"), (true, false));
    assert_eq!(switches("--notify --notify=0 --check_consistency no"), (false, false));
    assert!(Settings::from_flags("--reregister_mem").workload().recreate_xfer);
}

#[test]
fn sizes_double_up_to_the_maximum_and_the_last_flag_wins() {
    let sweep = |flags| shapes(&Settings::from_flags(flags));
    assert_eq!(
        sweep("--start_block_size 3 --max_block_size 11 --max_batch_size 3"),
        [(3, 1), (3, 2), (6, 1), (6, 2)]
    );
    assert_eq!(sweep("--max_block_size 1M --block_size 8 --batch_size 1K"), [(8, 1024)]);
    assert_eq!(sweep("--block_size 1 --block_size 8 --max_block_size 16"), [(8, 1), (16, 1)]);
}

#[test]
fn gpus_are_indices_or_ids() {
    let flags = "--vram_provider rocm --initiator_gpus 2 --target_gpus 5 --target_gpus CUDA:1";
    let Local { vram_provider, initiator_gpus, target_gpus, .. } =
        Settings::from_flags(&format!("{VRAM} {flags}")).local;
    let device = |list: &[Gpu]| Gpu::at(list, 0).resolve(vram_provider).unwrap();
    assert_eq!(device(&initiator_gpus), DeviceId { vendor: Vendor::Rocm, index: 2 });
    assert_eq!(device(&target_gpus), DeviceId { vendor: Vendor::Cuda, index: 1 });
    assert_eq!(device(&[]), DeviceId { vendor: Vendor::Rocm, index: 0 });
}

#[test]
fn impossible_numbers_are_refused_with_the_numbers() {
    for (flags, expected) in [
        ("--block_size 0", "--start_block_size is 0"),
        ("--batch_size 0", "--start_batch_size is 0; it must be from 1 to 268435456"),
        ("--max_batch_size 512M", "--max_batch_size is 536870912"),
        ("--num_threads 0", "--num_threads is 0; it must be from 1 to 1024"),
        ("--num_threads -1", "not negative"),
        ("--pipeline_depth 4097", "is 4097; it must be from 1 to 4096"),
        ("--start_block_size 128M", "(134217728) is above --max_block_size (67108864)"),
        ("--start_batch_size 2", "(2) is above --max_batch_size (1)"),
        ("--total_buffer_size 1M", "is 1 MiB, but threads 1 x depth 1 x batch 1 x block 64 MiB"),
        ("--total_buffer_size 1G --num_threads 4 --pipeline_depth 8", "needs 2 GiB"),
        ("--block_size 4EiB --batch_size 4", "more than any buffer can hold"),
        ("--block_size 1 --batch_size 4M --num_threads 128", "536870912 descriptors"),
        ("--num_threads 1024 --num_initiator_dev 65 --scheme tp", "66560 threads; the limit is"),
        ("--total_buffer_size 2P --use_hugepages", "is 2 PiB; the limit is 1 PiB"),
        (&format!("--device_list {}a", "a,".repeat(1024)), "has 1025 entries"),
        ("--num_iter 0", "--num_iter is 0"),
        ("--num_iter 3 --num_threads 4", "at least 4"),
        ("--num_iter 18446744073709551615", "bytes in one row"),
        ("--duration 0s", "--duration is 0s"),
        ("--timeout 9999years", "to 7days"),
        ("--duration 5", "with its unit"),
    ] {
        assert_refused(settings(flags), expected);
    }
    let just_fits = Settings::from_flags("--max_block_size 15K --total_buffer_size 8K");
    assert_eq!(shapes(&just_fits), [(4096, 1), (8192, 1)]);
}

#[test]
fn flags_without_effect_are_refused() {
    for flag in ["--enable_vmm", "--gpu_copy kernel", "--staging always", "--vram_provider cuda"] {
        assert_refused(settings(flag), "no effect");
        settings(&format!("{flag} --target_seg_type VRAM")).unwrap();
    }
    for flag in ["--use_hugepages", "--host_memory private"] {
        assert_refused(settings(&format!("{flag} {VRAM}")), "no effect");
        settings(&format!("{flag} --target_seg_type VRAM")).unwrap();
    }
    for (flags, expected) in [
        ("--initiator_gpus 0", "set --initiator_seg_type to VRAM"),
        ("--target_gpus 0,1", "names 2 devices"),
        ("--target_gpus rocm:0 --vram_provider cuda", "another vendor's id"),
        ("--prepared_xfer --reregister_mem", "conflicts"),
    ] {
        assert_refused(settings(&format!("--target_seg_type VRAM {flags}")), expected);
    }
}

#[test]
fn settings_cross_to_a_rank_unchanged_and_are_checked_there() {
    let flags = "--initiator_gpus 1 --target_gpus cuda:0 --backend IPC --duration 1500us --seed";
    let sent = Settings::from_flags(&format!("{VRAM} {flags} {}", u64::MAX));
    let json = serde_json::to_string(&sent).unwrap();
    assert_eq!(serde_json::from_str::<Settings>(&json).unwrap(), sent);
    let tampered = json.replace("\"num_threads\":1", "\"num_threads\":0");
    assert_refused(serde_json::from_str(&tampered).map_err(Into::into), "--num_threads is 0");
}

#[test]
fn a_config_file_means_the_same_however_it_was_saved() {
    let clean = "op_type = \"READ\"\nmax_block_size = 0x10_0000\nblock_size = \"16K\"\n\
                 notify = true\ntarget_seg_type = 'vram'\ntarget_gpus = [1]\n";
    let expected = Settings::from_flags(
        "--op_type READ --start_block_size 16K --max_block_size 1M --notify \
         --target_seg_type VRAM --target_gpus 1",
    );
    let marked = format!("\u{feff}{clean}");
    for contents in [
        clean.into(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace("_type", "-type").into_bytes(),
        clean.replace("[1]", "[1.0]\nfilenames = []").into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
    ] {
        assert_eq!(with_file(contents, "").unwrap(), expected);
    }
}

#[test]
fn the_command_line_wins_over_the_file_even_with_a_default() {
    let file = "op_type = 'READ'\nnotify = true\nmax_block_size = '1M'\nseed = 7";
    assert_eq!(
        with_file(file, "--op_type WRITE --notify=false --block_size 8K").unwrap(),
        Settings::from_flags("--block_size 8K --seed 7")
    );
}

#[test]
fn config_errors_give_the_line_and_the_remedy() {
    for (line, expected) in [
        ("op_typ = 'READ'", "unknown key \"op_typ\"; the nearest is op_type"),
        ("Threads = 2", "unknown key \"Threads\"; the nearest is num_threads"),
        ("num_threads = 'two'", "num_threads cannot be \"two\": expected a whole number"),
        ("op_type = 'COPY'", "op_type cannot be \"COPY\": use one of READ, WRITE"),
        ("num_threads = [1, 2]", "num_threads takes a string, number or Boolean"),
        ("num-iter = 2", "num_iter is set twice"),
        ("[run]\nseed = 1", "\"run\" is a table"),
        ("config_file = 'other.toml'", "one config file cannot name another"),
        ("help = true", "unknown key"),
        ("\"\\u001b[2J\" = 1", "unknown key \"\\u{1b}[2J\""),
        ("filenames = ['a,b']", "an entry of filenames holds ','"),
        ("block_size = 4K", ""),
    ] {
        let expected = format!("line 3: {expected}");
        assert_refused(with_file(format!("num_iter = 1\r\n\r\n{line}\r\n"), ""), &expected);
    }
}

#[test]
fn a_file_that_is_no_config_is_refused() {
    assert_refused(settings("--config_file /no/such.toml"), "\"/no/such.toml\": No such file");
    assert_refused(settings("--config_file /dev/zero"), "larger than 1 MiB");
    assert_refused(with_file(b"seed = 1 # \xe9", ""), "line 1 is not UTF-8");
    assert_refused(with_file("op_type =\u{a0}'READ'", ""), "replace its U+00A0");
    assert_refused(with_file(format!("a = {}", "[".repeat(100_000)), ""), "line 1");
    let keys = String::from_iter((0..1025).map(|key| format!("k{key} = 1\n")));
    assert_refused(with_file(keys, ""), "more than 1024 keys");
}

#[test]
fn help_starts_with_the_common_flags_and_ends_with_nixls() {
    let help = command_line("run --help").err().unwrap().to_string();
    let unindented = help.lines().filter(|line| !line.starts_with(' '));
    let headings: Vec<_> = unindented.filter_map(|line| line.strip_suffix(':')).collect();
    let general =
        ["Options", COMMON, SWEEP, "Load and budget", REQUESTS, MEMORY, GPUS, "Storage", PROCESSES];
    assert_eq!(headings, [&general[..], &["Network", FILES, NIXL, NIXL_PLUGINS]].concat());
    assert!(help.starts_with("Measure\n"), "{help}");
}

#[test]
fn a_server_keeps_its_nics_only_for_a_client_that_can_use_them() {
    let server = Settings::from_flags("--device_list lo").local().clone();
    let nvshmem = "--worker_type nvshmem --initiator_seg_type VRAM --target_seg_type VRAM";
    for (client, nics) in [("--backend TCP", vec!["lo"]), (nvshmem, vec![])] {
        let workload = Settings::from_flags(client).workload().clone();
        let settings = Settings::of_server(workload, server.clone(), &[]).unwrap();
        assert_eq!(settings.local().nics.names(), nics);
    }
}
