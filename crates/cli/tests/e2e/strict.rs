//! What `compare` shows beside a row's bandwidth, and its results of `p2p`.

use serde_json::{Value, json};

use crate::compare::Results;

/// The change passes but is shown, and fails under `--strict`.
#[track_caller]
fn assert_only_strict_fails(results: &Results, old: &str, shown: &str) {
    let lenient = results.run(&format!("compare {old} new.json")).succeeded().stdout;
    assert!(lenient.contains(shown) && lenient.contains("--strict fails"), "{lenient}");
    let strict = results.run(&format!("compare --strict {old} new.json")).failed(1, &[" rows "]);
    assert!(strict.stdout.contains(shown), "{}", strict.stdout);
}

#[test]
fn what_a_total_hides_is_shown_and_fails_only_a_strict_comparison() {
    let results = Results::new();
    results.run("compare run.json run.json --strict").succeeded();
    results.run("compare survey.json survey.json --strict").succeeded();
    let senders = |speeds: [f64; 3]| {
        let pairs =
            (0..).zip(speeds).map(|(it, speed)| json!({"initiator": it, "bandwidth_gb_s": speed}));
        move |result: &mut Value| result["rows"][2]["pairs"] = pairs.collect()
    };
    results.write(
        "old.json",
        results.derive("run.json", senders([18.0, 16.0, 16.0])).read("new.json"),
    );
    results.derive("run.json", senders([3.0, 23.0, 24.0]));
    assert_only_strict_fails(&results, "old.json", "pair 0 to 0 fell from 18.0 to 3.00 GB/s");

    let changes: [(fn(&mut Value), _); 4] = [
        (
            |rows| rows[0]["latency_us"]["p50"] = json!(82.0),
            "median latency rose from 4.10 us to 82.0",
        ),
        (
            |rows| rows[0]["latency_us"]["p99"] = json!(131.0),
            "p99 latency rose from 6.55 us to 131",
        ),
        (|rows| rows.as_array_mut().unwrap().truncate(1), "Only in the old file: 1 MiB; 64 MiB"),
        (
            |rows| (rows[2]["bandwidth_gb_s"], rows[2]["spread"]) = (json!(30.0), json!(0.8)),
            "it lost 40%, which only its noise excuses",
        ),
    ];
    for (change, shown) in changes {
        results.derive("run.json", |new| change(&mut new["rows"]));
        assert_only_strict_fails(&results, "run.json", shown);
    }
}

#[test]
fn each_figure_of_p2p_is_a_row() {
    let results = Results::new();
    results.write(
        "old.json",
        results.derive("p2p.json", |it| it["status"] = json!("complete")).read("new.json"),
    );
    let same = results.run("compare --strict old.json old.json --json -").succeeded().json();
    assert_eq!(same["changes"].as_array().unwrap().len(), 43);

    results.derive("old.json", |new| new["pairs"][1]["read_gb_s"] = json!(27.0));
    let table =
        results.run("compare old.json new.json").failed(1, &["1 of 43 rows regressed"]).stdout;
    assert!(
        table.lines().any(|it| it.contains("cuda:0 to cuda:1, read") && it.ends_with("REGRESSED"))
    );

    results.derive("old.json", |new| new["pairs"][1]["latency_us"] = json!(50.0));
    assert_only_strict_fails(&results, "old.json", "rose from 2.50 us to 50.0 us");

    // It has lost its direct access.
    results.derive("old.json", |new| {
        new["pairs"][1] = new["pairs"][3].clone();
        new["pairs"][1]["to"] = json!("cuda:1");
    });
    results.run("compare old.json new.json").failed(1, &["3 of 43 rows failed"]);
}
