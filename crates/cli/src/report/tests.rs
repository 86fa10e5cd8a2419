use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use lanebench_engine::Op;
use rustix::fs::{CWD, Mode};

use super::destination::write_stream;
use super::*;
use crate::result::*;
use crate::settings::{OutputOptions, Series, Settings};

pub(crate) fn row(block_size: usize, batch_size: usize, speed: f64) -> Row {
    let bytes = (block_size * batch_size * 1000) as u64;
    let seconds = bytes as f64 / speed / 1e9;
    Row {
        worker: "native".into(),
        backend: "IPC".into(),
        op: Op::Write,
        block_size,
        batch_size,
        regions: 1,
        threads: 1,
        pipeline_depth: 1,
        requests: 1000,
        bytes,
        seconds,
        bandwidth_gb_s: Some(speed),
        limit_gb_s: Some(speed * 1.25),
        limit_is_link: false,
        bypassed_network: false,
        working_set: 256 << 20,
        fits_in_cache: false,
        latency_us: Latency { p50: seconds * 1e3, p99: seconds * 2e3, max: seconds * 4e3 },
        prepare_us: None,
        descriptors: Descriptors { requested: batch_size, merged: batch_size },
        verified: Some(true),
        failure: None,
        spread: Some(0.01),
        unstable: false,
        route: Route { name: "ipc/memcpy".into(), staged: false, reason: "same host".into() },
        links: Vec::new(),
        storage: None,
        service: Service::default(),
        labels: Labels::default(),
        pairs: vec![Pair {
            initiator_host: "node1".into(),
            target_host: "node2".into(),
            reversed: false,
            initiator: 0,
            target: 0,
            bytes,
            bandwidth_gb_s: Some(speed),
            requests: 1000,
            latency_us: None,
            slow: false,
            route: "ipc/memcpy".into(),
        }],
    }
}

pub(super) fn result(rows: Vec<Row>) -> RunResult {
    let environment = Environment {
        host_name: "node1".into(),
        cpu_model: Some("Some CPU".into()),
        ..Environment::default()
    };
    let settings = serde_json::json!({"op_type": "WRITE"});
    RunResult {
        status: Status::Complete,
        started_at: None,
        environment,
        rows,
        ..RunResult::begin(settings)
    }
}

fn render_table(flags: &str, rows: Vec<Row>) -> String {
    let (settings, result) = (Settings::from_flags(flags), result(rows));
    let mut text = table::heading(settings.workload(), &result.environment);
    for count in 1..=result.rows.len() {
        text += &table::latest(settings.workload(), &result.rows[..count]);
    }
    text += &table::legend(&result.rows);
    assert!(text.lines().all(|line| line.chars().count() <= text::WIDTH), "{text}");
    text
}

fn open(json: &Path, csv: Option<&Path>) -> anyhow::Result<Output> {
    Output::open(&OutputOptions { json: Some(json.into()), csv: csv.map(Into::into), html: None })
}

fn load(path: &Path) -> RunResult {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The JSON and the CSV of a result.
fn saved(result: &RunResult) -> [String; 2] {
    let directory = tempfile::tempdir().unwrap();
    let [json, csv] = ["a.json", "a.csv"].map(|name| directory.path().join(name));
    open(&json, Some(&csv)).unwrap().finish(result).unwrap();
    [json, csv].map(|path| fs::read_to_string(path).unwrap())
}

#[test]
fn plain_table() {
    insta::assert_snapshot!(render_table("", vec![row(4096, 1, 8.0), row(64 << 20, 1, 12.5)]));
}

#[test]
fn eventful_table() {
    let reason = "the driver denies access, and ".repeat(4) + "that is that";
    let staged = Route { name: "ipc/cuda-engine".into(), staged: true, reason };
    let merged = Descriptors { requested: 1 << 22, merged: 1 };
    let rows = vec![
        Row { fits_in_cache: true, working_set: 4000, ..row(1, 1, 0.00123) },
        Row { descriptors: merged, unstable: true, ..row(16 << 10, 1 << 22, 1141.0) },
        Row { route: staged.clone(), verified: None, limit_gb_s: None, ..row(3 << 19, 96, 25.0) },
        Row {
            route: staged,
            verified: Some(false),
            bandwidth_gb_s: None,
            failure: Some("offset 4097 holds 0xa5, not 0x17".into()),
            ..row(1 << 30, 2, 25.0)
        },
    ];
    let flags = "--op_type READ --target_seg_type VRAM --max_batch_size 2 --notify";
    insta::assert_snapshot!(render_table(flags, rows));
}

#[test]
fn json_and_csv() {
    let [json, csv] = saved(&result(vec![row(4096, 2, 8.0)]));
    insta::assert_snapshot!("json", json);
    insta::assert_snapshot!("csv", csv);
}

#[test]
fn hostile_text_stays_text() {
    let mut hostile = row(4096, 1, 8.0);
    hostile.route.name = " =cmd|' /C calc'!A0".into();
    hostile.route.reason = "a,\"b\"\r\n\u{1b}[2J\u{9b}\u{202e}é".into();
    let [json, csv] = saved(&result(vec![hostile.clone()]));
    for text in [&json, &csv, &render_table("", vec![hostile.clone()])] {
        assert!(!text.contains(['\r', '\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");
    }
    assert_eq!(serde_json::from_str::<RunResult>(&json).unwrap().rows[0].route, hostile.route);
    let cells = r#",' =cmd|' /C calc'!A0,false,"a,""b""\r\n\u{1b}[2J\u{9b}\u{202e}é""#;
    assert!(csv.contains(cells), "{csv}");
}

#[test]
fn each_row_is_saved_and_an_old_file_goes_at_the_start() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.json");
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    let output = open(&path, None).unwrap();
    let series = Series::from_flags("--seed 7");
    let mut report = LiveReport::start(&series, Outline::default(), &output).unwrap();
    assert_eq!((load(&path).status, load(&path).rows.len()), (Status::Interrupted, 0));

    report.add_row(row(4096, 1, 8.0)).unwrap();
    assert_eq!((load(&path).status, load(&path).rows.len()), (Status::Interrupted, 1));

    report.finish(Status::Failed, &Err(anyhow::anyhow!("the target died"))).unwrap();
    let last = load(&path);
    assert_eq!((last.status, last.error.as_deref()), (Status::Failed, Some("the target died")));
    assert_eq!((last.rows.len(), &last.settings["seed"]), (1, &7.into()));
    assert_eq!(last.environment.version, env!("LANEBENCH_VERSION"));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn bad_paths_are_refused_before_anything_is_written() {
    let directory = tempfile::tempdir().unwrap();
    let at = |name| directory.path().join(name);
    symlink("a", at("link")).unwrap();
    for (json, csv, expected) in [
        (at("missing/a"), None, "create the directory"),
        (at(""), None, "it is a directory"),
        (at("new/"), None, "names a directory"),
        (at("a"), Some(at("./a")), "both go to"),
        (at("a"), Some(at("link")), "both go to"),
        ("-".into(), Some("-".into()), "both go to"),
    ] {
        let message = format!("{:#}", open(&json, csv.as_deref()).unwrap_err());
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn a_link_is_written_through() {
    let directory = tempfile::tempdir().unwrap();
    let link = directory.path().join("latest");
    symlink("a.json", &link).unwrap();
    open(&link, None).unwrap().finish(&result(Vec::new())).unwrap();
    assert!(link.is_symlink());
    assert_eq!(load(&directory.path().join("a.json")).schema, SCHEMA);
}

#[test]
fn a_fifo_gets_one_document() {
    let directory = tempfile::tempdir().unwrap();
    let fifo = directory.path().join("fifo");
    rustix::fs::mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    let output = open(&fifo, None).unwrap();
    output.save(&result(Vec::new())).unwrap();
    let reader = std::thread::spawn(move || load(&fifo));
    // More than a pipe holds at once.
    output.finish(&result(vec![row(4096, 1, 8.0); 200])).unwrap();
    assert_eq!(reader.join().unwrap().rows.len(), 200);
}

#[test]
fn one_failing_file_does_not_cost_the_other() {
    let [lost, kept] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let csv = kept.path().join("a.csv");
    let output = open(&lost.path().join("a.json"), Some(&csv)).unwrap();
    drop(lost);
    let error = output.finish(&result(vec![row(4096, 1, 8.0)])).unwrap_err();
    assert!(error.to_string().contains("a.json"), "{error}");
    assert_eq!(fs::read_to_string(csv).unwrap().lines().count(), 2);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    write_stream(writer, b"row\n").unwrap();
}

#[test]
fn each_pair_has_a_line_that_points_out_a_slow_one_and_its_route() {
    let mut row = row(4096, 1, 8.0);
    let (bandwidth_gb_s, route) = (Some(1.0), "\ntcp".into());
    row.pairs.push(Pair {
        initiator: 1,
        target: 0,
        bytes: 1,
        bandwidth_gb_s,
        slow: true,
        route,
        ..Pair::default()
    });
    row.route.name = "ipc/memcpy and tcp".into();
    let table = render_table("--scheme manytoone --num_initiator_dev 2", vec![row]);
    let lines = "      pair 0 to 0     8.00  node1 to node2, ipc/memcpy\n      \
                 pair 1 to 0     1.00  much slower than the other pairs, \\ntcp\n";
    assert!(table.ends_with(lines), "{table}");
}
