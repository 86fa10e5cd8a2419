//! `compare`, and the reading of result files.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Ended, SMALL, lanebench};

/// A directory to run in, which starts with the files of schema 1.
pub(crate) struct Results(TempDir);

impl Results {
    pub(crate) fn new() -> Self {
        Self::from("schema1")
    }

    /// With the files of another folder of fixtures.
    pub(crate) fn from(folder: &str) -> Self {
        let results = Self(tempfile::tempdir().unwrap());
        let fixtures =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/fixtures").join(folder);
        for file in fs::read_dir(fixtures).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), results.path().join(file.file_name())).unwrap();
        }
        results
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path().join(name), bytes).unwrap();
    }

    /// Saves a changed copy of a file as `new.json`.
    pub(crate) fn derive(&self, name: &str, change: impl FnOnce(&mut Value)) -> &Self {
        let mut result = serde_json::from_str(&self.read(name)).unwrap();
        change(&mut result);
        self.write("new.json", result.to_string());
        self
    }

    pub(crate) fn run(&self, words: &str) -> Ended {
        Ended::of(lanebench(words).current_dir(self.path()))
    }
}

const COMPARE: &str = "compare run.json new.json";

#[test]
fn a_row_fails_only_beyond_the_threshold_and_the_noise() {
    // The old row has 50 GB/s and a spread of 1%.
    for (speed, spread, flags, verdict, status) in [
        (50.0, 0.01, "", "ok", 0),
        (45.0, 0.01, "", "ok", 0),
        (44.0, 0.01, "", "too_noisy", 0),
        (43.9, 0.01, "", "regressed", 1),
        (35.0, 0.25, "", "too_noisy", 0),
        (50.0, 0.25, "", "too_noisy", 0),
        (30.0, 0.25, "", "regressed", 1),
        (0.0, 0.01, "", "regressed", 1),
        (60.0, 0.01, "", "faster", 0),
        (47.0, 0.01, "--max-regression 2.5%", "regressed", 1),
        (30.0, 0.01, "--max_regression 50%", "ok", 0),
    ] {
        let ended = Results::new()
            .derive("run.json", |new| {
                new["rows"][2]["bandwidth_gb_s"] = json!(speed);
                new["rows"][2]["spread"] = json!(spread);
            })
            .run(&format!("{COMPARE} {flags} --json -"));
        let change = &ended.json()["changes"][2];
        assert_eq!((&change["verdict"], ended.status), (&json!(verdict), Some(status)), "{change}");
        assert_eq!(change["ratio"], speed / 50.0);
        assert_eq!(ended.stderr.contains("too noisy to tell"), verdict == "too_noisy");
    }
}

#[test]
fn noise_is_unknown_if_either_spread_is() {
    let results = Results::new();
    results.derive("run.json", |new| {
        (new["rows"][2]["bandwidth_gb_s"], new["rows"][2]["spread"]) = (json!(25.0), Value::Null);
    });
    let said = ["0.500  unknown  REGRESSED", "The noise of 1 of 3 rows is unknown"];
    let comparison = results.run(&format!("{COMPARE} --json -")).failed(1, &said).json();
    let noise = |row: usize| comparison["changes"][row]["noise"].as_f64();
    assert_eq!((noise(1), noise(2)), (Some(0.02), None));
}

#[test]
fn the_report_shows_ratios_and_what_differs() {
    let results = Results::new();
    results.derive("run.json", |new| {
        new["settings"]["staging"] = json!("always");
        new["environment"]["devices"][0]["name"] = json!("Other\u{1b}[2J GPU");
        new["rows"][0]["block_size"] = json!(8192);
        new["rows"][2]["bandwidth_gb_s"] = json!(25.0);
        new["rows"][2]["route"]["staged"] = json!(true);
    });
    let ended = results.run(&format!("{COMPARE} --csv a.csv")).failed(1, &["1 of 2 rows"]);
    let expected = r"Old: run.json
New: new.json

What differs
  route: ipc/cuda-engine -> ipc/cuda-engine, staged
  staging: auto -> always
  devices.0.name: Example GPU -> Other\u{1b}[2J GPU

  Row     Old GB/s  New GB/s  Ratio   Noise    Verdict
  1 MiB       40.0      40.0  1.000  +-2.0%         ok
  64 MiB      50.0      25.0  0.500  +-2.0%  REGRESSED

Only in the old file: 4 KiB
Only in the new file: 8 KiB
";
    assert_eq!(ended.stdout, expected);
    assert!(results.read("a.csv").contains("\n64 MiB,50.0,25.0,0.5,0.02,regressed,"));
}

fn rows(result: &mut Value) -> &mut Vec<Value> {
    result["rows"].as_array_mut().unwrap()
}

#[test]
fn rows_match_by_what_tells_them_apart() {
    let results = Results::new();
    let ratios = |words: &str| {
        let comparison = results.run(&format!("{words} --json -")).succeeded().json();
        let changes = comparison["changes"].as_array().unwrap().iter();
        changes.map(|change| change["ratio"].as_f64().unwrap()).collect::<Vec<_>>()
    };
    results.derive("survey.json", |new| rows(new).reverse());
    assert_eq!(ratios("compare survey.json new.json"), [1.0; 18]);

    results
        .derive("run.json", |new| rows(new).iter_mut().for_each(|it| it["backend"] = "X".into()));
    assert_eq!(ratios(COMPARE), [1.0; 3]);

    results.derive("run.json", |new| {
        let mut threaded = new["rows"][2].clone();
        (threaded["threads"], threaded["bandwidth_gb_s"]) = (json!(4), json!(5.0));
        rows(new).insert(0, threaded);
    });
    assert_eq!(ratios(COMPARE), [1.0; 3]);
}

#[test]
fn a_result_that_proves_nothing_does_not_pass() {
    let results = Results::new();
    let fails = |change: fn(&mut Value), words| {
        results.derive("run.json", change).run(COMPARE).failed(1, &[words]);
    };
    fails(|new| rows(new).clear(), "no rows match");
    fails(|new| rows(new).iter_mut().for_each(|row| row["op"] = "READ".into()), "no rows match");
    fails(|new| new["status"] = json!("interrupted"), "is not complete");
    fails(
        |new| rows(new).iter_mut().for_each(|row| row["verified"] = false.into()),
        "3 rows failed",
    );
    results.run("compare new.json run.json").failed(1, &["no matching row", "new.json"]);
}

#[test]
fn a_backend_that_fails_only_in_the_new_survey_fails_the_comparison() {
    let results = Results::new();
    let compare = |gone: &str, path: &str, backend: &str| {
        results.derive("survey.json", |new| {
            rows(new).retain(|row| row["backend"] != gone);
            new["failures"] = json!([{"path": path, "backend": backend, "error": "it crashed"}]);
        });
        results.run("compare survey.json new.json")
    };
    compare("TCP", "host to host", "TCP").failed(1, &["3 of 18 rows failed"]);
    compare("IPC", "host to host", "auto").failed(1, &["3 of 18 rows failed"]);
    for (path, backend) in [("host to files", "TCP"), ("host to host", "auto")] {
        assert!(compare("TCP", path, backend).succeeded().stdout.contains("Only in the old file"));
    }
}

#[test]
fn a_fresh_result_equals_itself() {
    let results = Results::new();
    results.run(&format!("run {SMALL} --json new.json")).succeeded();
    let text = results.run("compare new.json new.json").succeeded().stdout;
    assert!(text.contains("are the same") && text.contains("1.000"), "{text}");
}

#[test]
fn a_bad_file_is_named_with_its_fault_and_costs_no_output() {
    let results = Results::new();
    let good = results.read("run.json");
    results.write("page.html", "old");
    let refused = |name: &str, words| {
        results.run(&format!("compare run.json {name}")).failed(2, &[name, words]);
        results.run(&format!("report run.json {name} --html page.html")).failed(2, &[name, words]);
    };
    for (text, words) in [
        (good[..good.len() / 2].into(), "cut short"),
        (" \n".into(), "empty"),
        ("worker,backend\n".into(), "not JSON"),
        ("[".repeat(100_000) + &"]".repeat(100_000), "not a lanebench result"),
        ("[1]".into(), "not a lanebench result"),
        (r#"{"rows": []}"#.into(), "not a lanebench result"),
        (r#"{"schema": 2, "rows": 7}"#.into(), "use a newer lanebench"),
        (good.replace("block_size\": 1048576", "size\": 1"), "`block_size` at line 9"),
        (good.replace("\"spread\": ", "\"spread\": -"), "row 1 has a negative"),
        (good.replace('"', "\"\0"), "not UTF-8"),
        (results.read("p2p.json").replacen("cuda:3", "cuda:4", 1), "do not match its devices"),
    ] {
        results.write("bad.json", text);
        refused("bad.json", words);
    }
    fs::File::create(results.path().join("big.json")).unwrap().set_len(1 << 32).unwrap();
    refused("big.json", "larger than 64 MiB");
    refused("devices.json", "list of devices");
    refused("missing.json", "No such file");
    assert_eq!(results.read("page.html"), "old");
}

#[test]
fn encodings_line_ends_and_unknown_fields_change_nothing() {
    let results = Results::new();
    let text = results.read("run.json").replace("\"worker\"", "\"later\": [1], \"worker\"");
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        results.write("new.json", bytes);
        assert_eq!(results.run(COMPARE).succeeded().stdout.matches("1.000").count(), 3);
    }
}

#[test]
fn bad_usage_is_refused() {
    let results = Results::new();
    for (words, expected) in [
        ("compare run.json run.json --max_regression 0.1", "with its sign"),
        ("compare run.json run.json --max_regression nan%", "from 0% to 100%"),
        ("compare p2p.json run.json", "result of p2p"),
        ("compare survey.json run.json --json ./run.json", "is an input"),
        ("report run.json --html run.json", "is an input"),
        ("report run.json", "--html"),
        ("compare run.json run.json --html a.html", "has no page"),
        ("devices --html a.html", "has no page"),
        ("run --html a --json a", "both go to"),
    ] {
        results.run(words).failed(2, &[expected]);
    }
    results.run("report p2p.json --svg a.svg").failed(1, &["needs a run"]);
    assert_eq!(results.read("run.json"), Results::new().read("run.json"));
}
