//! Rates, budgets and the course of a row over time.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::process::Process;
use crate::compare::Results;
use crate::faults::eventually;
use crate::support::{Ended, lanebench, on_host};

const BLOCKS: &str = "--block_size 4K --total_buffer_size 256K";

fn run(flags: &str) -> Ended {
    on_host(&format!("run {BLOCKS} --json - {flags}"))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn sum(intervals: &Value, field: &str) -> f64 {
    intervals.as_array().unwrap().iter().map(|interval| number(&interval[field])).sum()
}

#[test]
fn each_pair_posts_the_requests_that_are_due_and_a_list_has_a_row_for_each_rate() {
    let flags = "--rate 10,200 --duration 200ms --num_threads 3 --notify --backend TCP \
                 --num_initiator_dev 2 --num_target_dev 2";
    let rows = run(flags).verified_rows();
    assert_eq!(rows.len(), 2);
    for (row, (rate, due)) in rows.iter().zip([(10.0, 4.0), (200.0, 80.0)]) {
        assert_eq!((number(&row["rate_per_s"]), &row["passed"]), (rate, &Value::Null));
        assert_eq!(number(&row["requests"]) + number(&row["dropped_requests"]), due, "{row:#}");
        assert!(number(&row["seconds"]) >= 0.2 && row["few_samples"] == true, "{row:#}");
    }
}

#[test]
fn a_count_of_random_arrivals_is_posted_whole() {
    let row = run("--rate 2000 --arrivals poisson --num_iter 101 --op_type READ").verified_row();
    assert_eq!((&row["requests"], &row["few_samples"]), (&json!(101), &json!(false)));
}

#[test]
fn an_overloaded_row_says_so_and_its_latency_holds_the_queue() {
    let ended = run("--rate 1e9 --duration 100ms");
    assert!(ended.stderr.contains("Overloaded: a pair served"), "{}", ended.stderr);
    let row = ended.verified_row();
    assert!(row["overloaded"] == true && number(&row["dropped_requests"]) > 5e7, "{row:#}");
    assert!(number(&row["latency_us"]["max"]) > 50e3, "{row:#}");
}

#[test]
fn the_budget_decides_the_status_and_the_result_is_complete_either_way() {
    let kept = run("--duration 4ms --min_bandwidth 1kbit --max_latency 1min");
    assert!(kept.stderr.contains("Within budget"), "{}", kept.stderr);
    assert_eq!(kept.verified_row()["passed"], true);
    for (flags, why) in [
        ("--min_bandwidth 9000 --pipeline_depth 1,2", "in 2 of 2 rows"),
        ("--max_latency 1ns", "is above --max_latency 1ns"),
        ("--max_latency 1ns --rate max", "no rate keeps --max_latency 1ns"),
    ] {
        let result = run(&format!("--duration 4ms {flags}")).failed(1, &[why]).json();
        assert!(result["status"] == "complete" && result["rows"][0]["passed"] == false);
    }
    run("--rate 0").failed(2, &["from 0.001"]);
    on_host("nixlbench --rate 5").failed(1, &["use `lanebench run`"]);
}

#[test]
fn the_highest_rate_is_one_row_that_kept_the_budget() {
    let row = run("--rate max --max_latency 10s --duration 20ms").verified_row();
    assert!(row["passed"] == true && row["overloaded"] == false, "{row:#}");
    assert!(number(&row["rate_per_s"]) > 10.0 && row["rate_is_max"] == true, "{row:#}");
}

#[test]
fn intervals_add_up_to_their_row_in_every_format() {
    let flags = "--duration 200ms --interval 50ms --num_threads 2 --csv r.csv --json -";
    let mut process = Process::of(&mut lanebench(&format!("run {BLOCKS} {flags}")));
    let ended = process.end();
    assert!(ended.stderr.contains("     0.05      0.10 "), "{}", ended.stderr);
    let row = ended.verified_row();
    assert_eq!(row["intervals"].as_array().unwrap().len(), 4);
    assert_eq!(sum(&row["intervals"], "bytes"), number(&row["bytes"]));
    assert!((sum(&row["intervals"], "seconds") - number(&row["seconds"])).abs() < 1e-6);

    let text = process.read("r.csv");
    let mut csv = csv::Reader::from_reader(text.as_bytes());
    let column = csv.headers().unwrap().iter().position(|it| it == "interval_bytes").unwrap();
    let bytes = csv.records().map(|line| line.unwrap()[column].parse::<f64>().unwrap());
    assert_eq!(bytes.sum::<f64>(), number(&row["bytes"]));
}

#[test]
fn a_series_is_saved_and_verified_as_it_goes_and_an_interrupted_row_is_kept() {
    let flags = "--duration 1h --interval 250ms --min_bandwidth 1kbit --json r.json";
    let mut process = Process::of(&mut lanebench(&format!("run {BLOCKS} {flags}")));
    let saved =
        |process: &Process| serde_json::from_str(&process.read("r.json")).unwrap_or(json!({}));
    eventually(|| saved(&process)["rows"][0]["verified_seconds"].as_f64() >= Some(10.0));
    process.signal(Signal::INT);
    let table = process.end().failed(130, &["interrupted"]).stdout;
    assert!(table.contains("s were verified"), "{table}");

    let result = saved(&process);
    let [row] = &result["rows"].as_array().unwrap()[..] else { panic!("{result:#}") };
    assert!(result["status"] == "interrupted" && row["cut_short"] == true, "{result:#}");
    assert!(row["verified"].is_null() && row["passed"].is_null(), "{row:#}");
    assert_eq!(sum(&row["intervals"], "bytes"), number(&row["bytes"]));
}

#[test]
fn an_older_result_is_gone_before_the_first_row_and_the_new_one_has_its_date() {
    let results = Results::new();
    results.write("new.json", results.read("run.json"));
    let flags =
        format!("run {BLOCKS} --duration 1h --json {}", results.path().join("new.json").display());
    let process = Process::of(&mut lanebench(&flags));
    eventually(|| results.read("new.json") != results.read("run.json"));
    drop(process);
    let result: Value = serde_json::from_str(&results.read("new.json")).unwrap();
    assert!(result["status"] == "interrupted" && result["rows"] == json!([]), "{result:#}");
    let started = humantime::parse_rfc3339(result["started_at"].as_str().unwrap()).unwrap();
    assert!(started.elapsed().unwrap().as_secs() < 600);
    results.run("compare run.json new.json").failed(1, &[]);
}

#[test]
fn a_dry_run_starts_nothing_and_says_what_a_rate_needs() {
    let flags = "--block_size 1GB --batch_size 1000 --rate 2,5 --link_rate 80000Gbit --backend UCX";
    let ended = on_host(&format!("run --dry_run {flags} --json -")).succeeded();
    for words in ["needs 5000 GB/s (40000 Gbit/s) for each pair; a pair takes 50%", "buffers need"]
    {
        assert!(ended.stderr.contains(words), "{}", ended.stderr);
    }
    assert!(ended.stderr.contains("takes at least 100 ms on one\n"), "{}", ended.stderr);
    let hopeless = on_host(&format!("run --dry_run {flags} --rate 11 --max_latency 99ms"));
    assert!(hopeless.succeeded().stdout.contains("cannot keep --rate or --max_latency"));
    let (plan, rows) = (&ended.json()["plan"], &ended.json()["rows"]);
    assert_eq!((number(&plan["bytes_per_request"]), &plan["regions"]), (1e12, &json!(1)));
    assert_eq!((&plan["rows"], rows), (&json!(2), &json!([])));
}

#[test]
fn a_list_of_backends_names_a_winner_and_each_takes_only_its_own_flags() {
    let ended = run("--duration 4ms --backend ipc,TCP --tcp_connections 2 --link_rate 8000Gbit");
    assert!(ended.stderr.contains("Side by side") && ended.stderr.contains("Winner: "));
    assert_eq!(ended.json()["settings"]["backend"], json!(["IPC", "TCP"]));
    let rows = ended.verified_rows();
    assert!(rows[0]["backend"] == "IPC" && rows[0]["limit_is_link"] == false, "{rows:#?}");
    assert!(rows[1]["backend"] == "TCP" && rows[1]["limit_gb_s"] == 1000.0, "{rows:#?}");

    let workers = run("--dry_run --worker_type native,nixl --backend TCP,UCX,MOONCAKE --enable_pt");
    assert_eq!(workers.succeeded().json()["plan"]["rows"], 4);
    for (flags, why) in [
        ("--backend TCP,tcp", "twice"),
        ("--backend TCP,POSIX", "in two runs"),
        ("--backend TCP,MOONCAKE", "set --worker_type to nixl"),
        ("--backend IPC,UCX --tcp_connections 2", "--tcp_connections would have no effect"),
        ("--link_rate 100", "with its unit"),
    ] {
        run(flags).failed(2, &[why]);
    }
}
