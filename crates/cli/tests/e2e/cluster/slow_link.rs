//! Two hosts on a link of 10 Mbit/s, which the kernel enforces however busy the machine is.

use lanebench_test_drivers::Network;

use super::process::{Process, the_one_row};
use crate::support::lanebench;

const SECRET: (&str, &str) = ("LANEBENCH_SECRET", "shared");

#[test]
fn the_link_is_the_limit_and_neither_a_large_ring_nor_a_long_request_holds_up_a_row() {
    Network::run(|network| {
        network.far.enter();
        let _server = Process::server(lanebench("serve --listen 10.0.0.2:5270").envs([SECRET]));
        network.shape(0, "10mbit");
        let row = |flags: &str| {
            let words = format!("run --peer 10.0.0.2:5270 --backend TCP --json - {flags}");
            the_one_row([Process::of(lanebench(&words).envs([SECRET]))])
        };

        // One pass through this buffer would take longer than a test may.
        let small = row("--block_size 4K --total_buffer_size 96M");
        assert!(small["limit_gb_s"].is_null(), "{small:#}");

        let long = row("--block_size 3M --total_buffer_size 3M --timeout 2s --link_rate 10Mbit");
        assert!(long["limit_gb_s"] == 0.00125 && long["limit_is_link"] == true, "{long:#}");
        assert!(long["latency_us"]["p50"].as_f64() > Some(2e6), "{long:#}");

        // It carries 19 of these a second.
        let flooded = row("--block_size 64K --total_buffer_size 4M --rate 500 --duration 1s");
        let count = |field: &str| flooded[field].as_u64().unwrap();
        assert!(flooded["overloaded"] == true && count("requests") < 40, "{flooded:#}");
        assert_eq!(count("requests") + count("dropped_requests"), 500);
    });
}
