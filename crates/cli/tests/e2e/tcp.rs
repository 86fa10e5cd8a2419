//! The TCP backend, on loopback.

use lanebench_test_drivers::{Emulation, GpuConfig};
use serde_json::{Value, json};

use crate::support::{SMALL, VRAM, on, on_host};

const TWO_ADDRESSES: &str = "run --backend TCP --device_list 127.0.0.1,127.0.0.2 --block_size 1M --total_buffer_size 8M --num_iter 6";

/// The ends and the bytes of each, all of which must have been busy.
fn links(row: &Value) -> Vec<Value> {
    let links = row["links"].as_array().unwrap();
    assert!(links.iter().all(|link| link["busy_seconds"].as_f64() > Some(0.0)), "{row:#}");
    links.iter().map(|link| json!([link["initiator"], link["target"], link["bytes"]])).collect()
}

#[test]
fn reads_and_writes_are_verified_under_every_option() {
    for options in [
        "--device_list all",
        "--device_list lo --op_type READ",
        "--batch_size 16 --layout scattered --recreate_xfer",
        "--num_threads 2 --pipeline_depth 4 --notify --tcp_connections 3",
        "--host_memory private --reregister_mem",
    ] {
        let row = on_host(&format!("run --backend tcp {SMALL} {options} --json -")).verified_row();
        assert!(row["backend"] == "TCP" && row["route"]["name"] == "tcp/socket", "{row:#}");
        assert_eq!(links(&row), [json!(["127.0.0.1", "127.0.0.1", row["bytes"]])]);
    }
}

#[test]
fn two_addresses_share_the_timed_bytes_and_both_are_reported() {
    let row = on_host(&format!("{TWO_ADDRESSES} --json -")).verified_row();
    assert_eq!(links(&row), ["127.0.0.1", "127.0.0.2"].map(|ip| json!([ip, ip, 3 << 20])));

    let table = on_host(TWO_ADDRESSES).succeeded().stdout;
    assert!(table.contains("3 MiB between 127.0.0.2 and 127.0.0.2"), "{table}");
}

#[test]
fn device_memory_is_staged_and_labelled() {
    let drivers = Emulation::new().cuda(GpuConfig::default()).install();
    for op in ["READ", "WRITE"] {
        let run = format!("run --backend TCP {VRAM} {SMALL} --op_type {op} --notify --json -");
        let row = on(&drivers, &run).verified_row();
        assert_eq!(row["route"]["staged"], true);
        assert_eq!(row["links"][0]["bytes"], row["bytes"]);
    }
    on(&drivers, &format!("run --backend TCP {VRAM} {SMALL} --staging never"))
        .failed(1, &["staging is forbidden", "TCP carries only host memory"]);
}

#[test]
fn bad_settings_are_refused_with_the_choices() {
    on_host(&format!("run --backend TCP {SMALL} --device_list no-such-nic"))
        .failed(1, &["\"no-such-nic\" is neither", "lo"]);
    on_host("run --backend TCP --tcp_connections 0").failed(2, &["--tcp_connections", "1..=64"]);
}
