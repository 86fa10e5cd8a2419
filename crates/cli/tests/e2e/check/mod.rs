//! `lanebench check`

mod alone;
mod hosts;

use serde_json::Value;

/// Keeps a check short, also on an emulated GPU in a debug build.
const QUICK: &str = "--block_size 4K --duration 4ms";

fn links(result: &Value) -> &[Value] {
    result["links"].as_array().unwrap()
}

/// Such as `node0/cuda:1>node1/host`.
fn name(link: &Value) -> String {
    let end = |end: &Value| ["host", "device"].map(|it| end[it].as_str().unwrap()).join("/");
    format!("{}>{}", end(&link["from"]), end(&link["to"]))
}

fn failed(result: &Value) -> Vec<String> {
    links(result).iter().filter(|link| link["passed"] == false).map(name).collect()
}

fn findings(result: &Value) -> Vec<&str> {
    let all = result["findings"].as_array().unwrap().iter();
    all.map(|finding| finding["summary"].as_str().unwrap()).collect()
}

/// Without those on speed and latency, which a busy machine can cause on any link that is not shaped.
fn hard_findings(result: &Value) -> Vec<&str> {
    findings(result).into_iter().filter(|it| !it.contains("the others' ")).collect()
}
