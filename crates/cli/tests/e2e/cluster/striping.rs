//! One lane over two links between namespaces.

use lanebench_test_drivers::{Network, libfabric};

use super::LONG;
use super::process::{Process, the_one_row};
use crate::support::{Ended, lanebench};
use crate::survey::{survey, texts};

const ENVIRONMENT: [(&str, &str); 2] = [("LANEBENCH_SECRET", "shared"), ("FI_PROVIDER", "tcp")];
const BOTH: &str = "--peer 10.0.0.2:5270 --device_list link0,link1";

fn with_a_server(body: impl FnOnce(&Network)) {
    if libfabric::packaged().is_empty() {
        return;
    }
    Network::run(|network| {
        network.wait_until_up();
        network.far.enter();
        let mut serve = lanebench("serve --listen 10.0.0.2:5270 --device_list link0,link1");
        let _server = Process::server(serve.envs(ENVIRONMENT));
        network.near.enter();
        body(network);
    });
}

fn run(flags: &str) -> Process {
    Process::of(lanebench(&format!("run {BOTH} {flags}")).envs(ENVIRONMENT))
}

#[test]
fn a_row_has_the_bytes_of_each_nic_and_a_cut_one_is_named() {
    with_a_server(|network| {
        let flags = "--backend LIBFABRIC --block_size 1M --total_buffer_size 4M";
        let row = the_one_row([run(&format!("{flags} --num_iter 8 --notify --json -"))]);
        assert_eq!(texts(&row["links"], "initiator"), ["link0", "link1"]);
        let bytes = [0, 1].map(|link| row["links"][link]["bytes"].as_u64().unwrap());
        assert!(bytes[0] + bytes[1] == row["bytes"] && !bytes.contains(&0), "{row:#}");

        for (backend, link) in [("LIBFABRIC", "link1 to link1"), ("TCP", "10.0.1.1 to 10.0.1.2")] {
            let mut client = run(&format!("--backend {backend} {LONG}"));
            client.wait_for_a_row();
            network.set_link_cut(1, true);
            client.end().failed(1, &["made no progress", &format!("the link from {link}")]);
            network.set_link_cut(1, false);
        }
    });
}

#[test]
fn a_survey_finds_the_slow_link() {
    with_a_server(|network| {
        network.shape(1, "100mbit");
        let mut command = survey(&format!("{BOTH} --block_size 2M"));
        let ended = Ended::of(command.args(["--only", "host to peer host"]).envs(ENVIRONMENT));
        let result = ended.succeeded().json();
        let found = texts(&result["findings"], "summary");
        assert!(
            found.iter().any(|it| it.ends_with("1 is slow") || it.ends_with("1.2 is slow")),
            "{found:?}"
        );
        assert!(
            !found.iter().any(|it| it.contains("link0") || it.contains("10.0.0.1")),
            "{found:?}"
        );
    });
}
