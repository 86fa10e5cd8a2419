//! Pages and charts: what they hold, and what a browser makes of them.

use std::process::Command;

use lanebench_test_drivers::{Emulation, GpuConfig, prerequisite};
use serde_json::{Value, json};

use crate::compare::Results;
use crate::support::{Ended, SMALL, on};

const HOSTILE: &str = "</title></svg></style>\"'><script>x</script><img src=x>&amp;\u{202e}\u{1}";

#[track_caller]
fn assert_has(page: &str, parts: &[&str]) {
    for part in parts {
        assert!(page.contains(part), "no {part:?} in: {page}");
    }
}

fn page(results: &Results, files: &str) -> String {
    results.run(&format!("report {files} --html -")).succeeded().stdout
}

#[test]
fn each_kind_of_schema_1_is_drawn() {
    let results = Results::new();
    let run = page(&results, "run.json");
    assert_has(&run, &["WRITE from DRAM to VRAM on node1", "64 MiB: 50.0 GB/s (limit 55.0)"]);
    assert_has(&run, &["4 KiB: 4.10 µs (99th percentile 6.55)", "Example GPU", "6.8.0"]);
    let survey = page(&results, "survey.json");
    assert_has(&survey, &["Bandwidth, host to files", "16 KiB x 64", "The backend NIXL failed"]);
    let p2p = page(&results, "p2p.json");
    assert_has(&p2p, &[r#""shade5">360<"#, r#""shade0">48.0<"#, r#""blank">1200<"#, ">BAD<"]);
}

#[test]
fn a_run_draws_what_report_draws_from_its_file() {
    let results = Results::new();
    let drawn = results.run(&format!("run {SMALL} --json new.json --html -")).succeeded().stdout;
    assert!(drawn.starts_with("<!DOCTYPE html>") && drawn.ends_with("</html>\n"), "{drawn}");
    assert_eq!(drawn, page(&results, "new.json").replace("new.json", ""));
}

#[test]
fn a_run_on_storage_names_it_and_a_peak_that_no_device_or_link_carried_says_so() {
    let results = Results::new();
    let flags = "--backend POSIX --op_type READ --block_size 4K --num_iter 1 --json files.json";
    results.run(&format!("run {flags}")).succeeded();
    results.derive("files.json", |new| new["rows"][0]["storage"]["holes"] = json!(true));
    let expected = ["<h1>READ from files to DRAM on", "4 KiB, but no device was read"];
    assert_has(&page(&results, "new.json"), &expected);
    results.derive("run.json", |new| {
        (new["rows"][2]["limit_is_link"], new["rows"][2]["limit_gb_s"]) = (json!(true), json!(1));
    });
    assert_has(&page(&results, "new.json"), &["64 MiB, but not over the link"]);
}

#[test]
fn p2p_draws_its_matrices() {
    let drivers = Emulation::new().cuda(GpuConfig::default()).install();
    let page = on(&drivers, "p2p --block_size 16K --duration 1ms --html -").succeeded().stdout;
    assert_has(&page, &["Direct access", ">ok<", "Write GB/s"]);
}

#[test]
fn a_failed_row_leaves_a_gap_and_says_why() {
    let results = Results::new();
    results.derive("run.json", |new| {
        (new["status"], new["error"]) = (json!("failed"), json!("the target died"));
        let row = &mut new["rows"][1];
        (row["verified"], row["failure"]) = (json!(false), json!("offset 7"));
    });
    let page = page(&results, "new.json");
    assert_has(&page, &["the target died", "FAILED: offset 7", "1 FAILED"]);
    assert!(!page.contains("1 MiB: "), "{page}");
    let line = page.split(r#""solid" d=""#).nth(1).unwrap().split('"').next().unwrap();
    assert!(line.matches('M').count() == 2 && !line.contains('L'), "{line}");
}

#[test]
fn each_of_several_pairs_has_a_line() {
    let results = Results::new();
    results.derive("run.json", |new| {
        let slow = json!({"initiator": 1, "bandwidth_gb_s": 7.25, "slow": true, "route": "<tcp>"});
        new["rows"][2]["pairs"].as_array_mut().unwrap().push(slow);
    });
    let page = page(&results, "new.json");
    assert_has(&page, &["pair 0 to 0</th><td>50.0<", "pair 1 to 0</th><td>7.25<"]);
    assert_has(&page, &["&lt;tcp&gt;", "much slower"]);
    assert_eq!(page.matches(r#"<tr class="pair">"#).count(), 2);
}

#[test]
fn a_kv_cache_keeps_its_own_figures() {
    let results = Results::new();
    results.derive("run.json", |new| {
        new["rows"][0]["kv_cache"] = json!({"ms_per_request": 12.5, "tokens_per_s": 8000.0});
    });
    let page = page(&results, "new.json");
    assert_has(&page, &["12.5 ms per request, 8000 tokens/s"]);
    let first_tile = page.split(r#"<p class="value">"#).nth(1).unwrap();
    assert!(first_tile.starts_with("12.5 <small>ms<"), "{page}");
}

#[test]
fn several_results_open_with_the_winner_and_a_slow_one_does_not_lie_flat() {
    let results = Results::new();
    results.derive("run.json", |new| {
        for row in new["rows"].as_array_mut().unwrap() {
            row["bandwidth_gb_s"] = json!(row["bandwidth_gb_s"].as_f64().unwrap() / 100.0);
        }
    });
    let page = page(&results, "new.json run.json");
    let answer = page.split("</section>").next().unwrap();
    assert_has(
        answer,
        &["run wins everywhere, by 100x.", r#">0.500</td><td class="winner">50.0<"#],
    );
    assert_has(answer, &["Bandwidth, GB/s", ">0.1</text>", ">10</text>"]);
    assert_eq!(answer.matches("<svg").count(), 1);
}

#[test]
fn rates_are_drawn_against_the_budget_and_intervals_over_time() {
    // On a busy machine a row may be overloaded, which changes only the status.
    let flags = "--rate 500,1000 --max_latency 1min --duration 20ms --interval 10ms --html -";
    let page = Results::new().run(&format!("run {SMALL} {flags}")).stdout;
    assert_has(
        &page,
        &["p99 latency against load", r#"class="budget""#, "Rows within budget", "Started at 2"],
    );
    assert_eq!(page.matches(">Bandwidth over time").count(), 2);
}

#[test]
fn each_load_on_a_model_has_its_own_line_and_few_requests_give_no_p99() {
    let results = Results::new();
    let derive = |rates: [(u64, bool); 2]| {
        results.derive("run.json", |new| {
            new["settings"]["model"] = json!("/models/llama/config.json");
            let rows = [16, 64].into_iter().flat_map(|tokens| rates.map(|rate| (tokens, rate)));
            let rows = rows.map(|(tokens, (rate, is_max))| {
                let mut row = new["rows"][0].clone();
                row["kv_cache"] = json!({"tokens": tokens, "ms_per_request": 1, "tokens_per_s": 1});
                (row["rate_per_s"], row["rate_is_max"]) = (json!(rate), json!(is_max));
                (row["requests"], row["passed"]) = (json!(12), json!(true));
                row
            });
            new["rows"] = rows.collect();
        });
        page(&results, "new.json")
    };
    let lines = [">rate 1<", ">highest rate<", "KV cache of llama: WRITE", "tokens, slowest of 12"];
    assert_has(&derive([(1, false), (5, true)]), &lines);
    assert_has(&derive([(1, false), (5, false)]), &["p99 latency against", ">too few requests<"]);
    // A result without a rate has no line there, and so no place in the legend.
    let chart = results.run("report run.json new.json --svg -").succeeded().stdout;
    assert!(chart.contains(">new, ") && !chart.contains(">run"), "{chart}");
}

#[test]
fn files_and_thread_counts_get_a_line_each() {
    let results = Results::new();
    results.derive("run.json", |new| {
        let rows = new["rows"].as_array_mut().unwrap();
        rows.extend(rows.clone());
        rows[3..].iter_mut().for_each(|row| row["threads"] = json!(4));
    });
    let chart = results.run("report run.json new.json --svg -").succeeded().stdout;
    assert!(chart.starts_with("<svg") && chart.contains("<style>"), "{chart}");
    assert_has(&chart, &[">run, threads 1<", ">new, threads 1<", ">new, threads 4<"]);
}

/// Appends markup to every name and sentence.
fn infect(value: &mut Value) {
    const TEXTS: &str = "name host_name kernel cpu_model backend worker path reason failure \
                         summary evidence remedy root target_seg_type";
    match value {
        Value::Array(items) => items.iter_mut().for_each(infect),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| match field {
            Value::String(text) if TEXTS.split(' ').any(|it| it == key) => *text += HOSTILE,
            other => infect(other),
        }),
        _ => {}
    }
}

fn hostile_page(results: &Results) -> String {
    for kind in ["run", "survey", "p2p"] {
        let infected = results.derive(&format!("{kind}.json"), infect).read("new.json");
        results.write(&format!("<img>{kind}"), infected);
    }
    page(results, "<img>run <img>survey <img>p2p run.json")
}

#[test]
fn names_stay_text() {
    let page = hostile_page(&Results::new());
    assert_has(&page, &["&lt;script&gt;x", r"&amp;amp;\u{202e}\u{1}", "&lt;img&gt;run"]);
    for raw in ["<script", "<img", "\"'>", "\u{202e}", "\u{1}"] {
        assert!(!page.contains(raw), "{raw:?} in: {page}");
    }
}

/// What `fixtures/inspect.js` finds. The page's policy is removed, so that the script can run.
fn inspect(results: &Results, page: &str, width: u32, dark: bool) -> Option<Value> {
    let mut chromium = Command::new(prerequisite::file("/usr/bin/chromium")?);
    let script = include_str!("fixtures/inspect.js");
    let page = page.replace("Content-Security-Policy", "none");
    results.write("page.html", format!("{page}<script>{script}</script>"));
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                 --disable-background-networking --disable-component-update --no-proxy-server \
                 --timeout=120000 --dump-dom";
    chromium
        .args(flags.split_whitespace())
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg("--host-resolver-rules=MAP * ~NOTFOUND")
        .arg(format!("--user-data-dir={}", results.path().join("profile").display()))
        .arg(format!("--window-size={width},900"))
        .arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)))
        .arg(format!("file://{}", results.path().join("page.html").display()));
    let dom = Ended::of(&mut chromium).succeeded().stdout;
    Some(serde_json::from_str(dom.split("<pre>").nth(1).unwrap().split("</pre>").next()?).unwrap())
}

#[test]
fn a_browser_shows_it_legibly_in_light_and_dark() {
    let results = Results::new();
    let plain = page(&results, "run.json survey.json p2p.json");
    for (page, width, dark) in [(plain, 1280, false), (hostile_page(&results), 500, true)] {
        let Some(found) = inspect(&results, &page, width, dark) else { return };
        let expected = json!({
            "charts": 5, "dark": dark, "fetched": [], "active": [], "overflows": false,
            "scrolls": dark, "clipped": [], "faint": [],
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn a_laptop_shows_the_lead_among_many_and_the_remarks_without_scrolling() {
    let results = Results::new();
    results.derive("run.json", |new| {
        new["rows"][0]["over_budget"] = json!("a p99 of 1.15 s is above --max_latency 100ms");
    });
    let names = Vec::from_iter((1..=5).map(|number| format!("libfabric{number}.json")));
    names.iter().for_each(|name| results.write(name, results.read("new.json")));
    let found = inspect(&results, &page(&results, &names.join(" ")), 1080, false);
    assert!(found.as_ref().is_none_or(|found| found["scrolls"] == false), "{found:?}");
}
