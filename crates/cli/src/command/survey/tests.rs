use serde_json::{from_value, json};

use super::findings;
use super::site::Site;
use crate::report::tests::row;
use crate::result::{BesideCompute, FileIo, Link, Row, Setback};

const PATH: &str = "host to cuda:0";

/// IPC is the automatic choice.
fn rung(backend: &str, large: f64, scattered: f64) -> Vec<Row> {
    let mut rows = vec![row(4096, 1, 1.0), row(32 << 20, 1, large), row(16 << 10, 2048, scattered)];
    for row in &mut rows {
        (row.backend, row.labels.path) = (backend.into(), Some(PATH.into()));
        row.labels.automatic = Some(backend == "IPC");
    }
    rows
}

fn healthy() -> Vec<Row> {
    [rung("IPC", 12.0, 10.0), rung("TCP", 3.0, 2.0)].concat()
}

fn site(speed_gt_s: f64, width: u32, nic_nodes: &[Option<u32>]) -> Site {
    let link =
        |speed: f64, width: u32| from_value(json!({"speed_gt_s": speed, "width": width})).ok();
    let gpu = json!({
        "id": "cuda:0", "name": "GPU", "uuid": vec![0; 16], "driver": 0, "integrated": false, "dma_buf": false
    });
    Site {
        gpu: from_value(gpu).unwrap(),
        link: link(speed_gt_s, width),
        max_link: link(16.0, 16),
        numa_node: Some(0),
        nics: nic_nodes.iter().map(|&node| ("mlx5_0".into(), node)).collect(),
    }
}

/// There is one finding with all of `words`, or none if there are no words.
#[track_caller]
fn expect(rows: &[Row], sites: &[Site], words: &[&str]) {
    let found = findings::all(rows, &[], sites);
    let text = format!("{found:?}");
    assert_eq!(found.len(), usize::from(!words.is_empty()), "{text}");
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

fn changed(index: usize, change: impl Fn(&mut Row)) -> Vec<Row> {
    let mut rows = healthy();
    change(&mut rows[index]);
    rows
}

#[test]
fn a_healthy_machine_has_no_findings() {
    expect(&healthy(), &[site(16.0, 16, &[Some(0)])], &[]);
    expect(&[], &[], &[]);
}

#[test]
fn a_nic_is_idle_without_bytes_and_slow_at_under_half_the_best_rate() {
    let beside_a_healthy_one = |bytes, busy_seconds| {
        let link = |nic: &str, bytes, busy_seconds| Link {
            initiator: nic.into(),
            target: nic.into(),
            bytes,
            busy_seconds,
        };
        changed(4, |row| {
            row.links = vec![link("nic0", 4 << 30, 1.0), link("nic1", bytes, busy_seconds)]
        })
    };
    expect(&beside_a_healthy_one(0, 0.0), &[], &["from nic1 to nic1 is idle"]);
    // It got less, or it got as much and took longer.
    expect(
        &beside_a_healthy_one(1 << 30, 1.0),
        &[],
        &["nic1 is slow", "1 GiB at 1.07 GB/s", "4.29"],
    );
    expect(&beside_a_healthy_one(4 << 30, 4.0), &[], &["nic1 is slow"]);
    expect(&beside_a_healthy_one(1 << 30, 0.4), &[], &[]);
}

#[test]
fn descriptors_dominate_when_they_take_half_the_time_beyond_the_noise() {
    // 16,384 bytes take 8.192 us in place of 1.024.
    expect(&rung("IPC", 16.0, 2.0), &[], &["descriptor", "7.17 us for each 16 KiB"]);
    expect(&rung("IPC", 16.0, 8.0), &[], &[]);
    let mut rows = rung("IPC", 16.0, 7.0);
    expect(&rows, &[], &["descriptor"]);
    rows[2].spread = Some(0.2);
    expect(&rows, &[], &[]);
}

#[test]
fn staging_and_tcp_are_findings_only_where_nobody_asked_for_them() {
    let stage = |row: &mut Row| (row.route.staged, row.route.reason) = (true, "no access".into());
    expect(&changed(1, stage), &[], &["host to cuda:0 is staged", "no access"]);
    expect(&changed(4, stage), &[], &[]);
    let on_tcp = |row: &mut Row| row.route.name = "libfabric/tcp".into();
    expect(&changed(1, on_tcp), &[], &["falls back to TCP", "libfabric/tcp reached 12.0 GB/s"]);
    expect(&changed(4, on_tcp), &[], &[]);
}

#[test]
fn a_route_that_slows_decoding_by_more_than_a_fifth_is_a_finding() {
    let slowed = |slowdown| {
        let cost = BesideCompute { slowdown, ..BesideCompute::default() };
        changed(2, |row| row.service.beside_compute = Some(cost))
    };
    expect(&slowed(2.5), &[], &["host to cuda:0 would slow a model", "2.50 x", "--gpu_units"]);
    expect(&slowed(1.1), &[], &[]);
}

#[test]
fn a_link_is_low_only_if_traffic_bears_that_out() {
    expect(&healthy(), &[site(16.0, 8, &[])], &["trained low", "16 GT/s x8", "lane settings"]);
    expect(&healthy(), &[site(8.0, 16, &[])], &["trained low", "generation"]);
    // That link could not have carried 12 GB/s.
    expect(&healthy(), &[site(2.5, 16, &[])], &[]);
    expect(&[], &[site(2.5, 16, &[])], &[]);
}

#[test]
fn a_nic_is_distant_only_if_each_is_known_to_be() {
    expect(&[], &[site(16.0, 16, &[Some(1)])], &["NUMA", "node 0, and mlx5_0 on node 1"]);
    for nodes in [&[][..], &[None], &[Some(1), Some(0)]] {
        expect(&[], &[site(16.0, 16, nodes)], &[]);
    }
    expect(&[], &[Site { numa_node: None, ..site(16.0, 16, &[Some(1)]) }], &[]);
}

#[test]
fn a_few_unstable_rows_do_not_make_a_survey_noisy() {
    let mut rows = healthy();
    for (index, words) in [(0, &[][..]), (3, &[]), (4, &["noisy", "3 of 6 rows", "up to 15%"])] {
        (rows[index].unstable, rows[index].spread) = (true, Some(0.15));
        expect(&rows, &[], words);
    }
}

#[test]
fn rows_too_short_for_a_spread_are_as_noisy_as_their_backend() {
    let with_small_spread = |spread: Option<f64>| {
        let mut rows = [rung("IPC", 16.0, 2.0), rung("UCX", 30.0, 30.0)].concat();
        for row in &mut rows {
            row.spread = spread.filter(|_| row.block_size == 4096);
            row.unstable = row.spread > Some(0.1);
        }
        rows
    };
    assert_eq!(findings::all(&with_small_spread(Some(0.01)), &[], &[]).len(), 2);
    expect(&with_small_spread(Some(0.8)), &[], &["noisy", "2 of 2 rows"]);
    expect(&with_small_spread(None), &[], &[]);
}

#[test]
fn a_backend_is_advised_only_if_it_is_clearly_faster() {
    let beside = |speed| [healthy(), rung("UCX", speed, speed)].concat();
    expect(&beside(20.0), &[], &["UCX is faster", "--worker_type native --backend UCX"]);
    expect(&beside(14.0), &[], &[]);
}

#[test]
fn wrong_bytes_and_the_page_cache_are_pointed_out() {
    let spoil = |row: &mut Row| (row.bandwidth_gb_s, row.failure) = (None, Some("offset 7".into()));
    expect(&changed(5, spoil), &[], &["TCP delivers wrong bytes", "offset 7"]);
    for (page_cache, words) in [(true, &["those of memory"][..]), (false, &[])] {
        let io = FileIo {
            direct: true,
            page_cache,
            holes: false,
            synced: None,
            kernel_bytes: None,
            user_data: false,
        };
        expect(&changed(1, |row| row.storage = Some(io)), &[], words);
    }
}

#[test]
fn a_backends_failures_are_one_finding() {
    let failures =
        [("a to b", "UCX"), ("a to b", "NIXL"), ("b to a", "UCX")].map(|(path, backend)| Setback {
            path: path.into(),
            backend: backend.into(),
            error: "it crashed".into(),
        });
    let summaries = findings::all(&[], &failures, &[]).into_iter().map(|it| it.summary);
    assert_eq!(
        Vec::from_iter(summaries),
        ["The backend UCX failed from a to b, b to a", "The backend NIXL failed from a to b"]
    );
}

/// TCP is the automatic choice, and the link carries 0.05 GB/s.
fn to_peer(backend: &str, speeds: [f64; 2]) -> Vec<Row> {
    let paths = ["host to peer host", "peer host to host"].into_iter().zip(speeds);
    let rows = paths.flat_map(|(path, speed)| {
        rung(backend, speed, speed).into_iter().map(move |mut row| {
            (row.labels.path, row.labels.automatic) = (Some(path.into()), Some(backend == "TCP"));
            row.route.name = backend.to_lowercase();
            Row { bandwidth_gb_s: Some(speed), limit_gb_s: Some(0.05), limit_is_link: true, ..row }
        })
    });
    rows.collect()
}

#[test]
fn a_full_link_needs_no_advice_and_a_figure_above_it_is_flagged_and_not_advised() {
    let full = to_peer("TCP", [0.047; 2]);
    expect(&full, &[], &[]);
    let rows = [full, to_peer("UCX", [3.0, 0.047])].concat();
    expect(&rows, &[], &["UCX is faster than the link from host to peer host", "shared memory"]);
}

#[test]
fn a_link_that_is_slower_one_way_is_a_finding() {
    let found = findings::all(&to_peer("TCP", [0.047, 0.0094]), &[], &[]);
    let summary = "The link is 5.0 times slower from peer host to host than the other way";
    assert_eq!(found[0].summary, summary);
}

#[test]
fn all_backends_of_a_path_are_held_against_one_limit() {
    let mut rows = healthy();
    (rows[4].limit_gb_s, rows[4].limit_is_link) = (Some(32.0), true);
    super::ladder::share_limits(&mut rows);
    let limits = Vec::from_iter(rows.iter().map(|row| row.limit_gb_s.unwrap()));
    assert_eq!(limits, [1.25, 15.0, 12.5, 1.25, 15.0, 12.5]);
    assert!(!rows[4].limit_is_link);
}
