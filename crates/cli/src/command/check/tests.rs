//! The schedule and the findings, on made-up figures of up to 64 hosts.

use std::collections::BTreeSet;

use lanebench_engine::{DeviceInfo, Placement};
use serde_json::json;

use super::crowd::Crowd;
use super::judge::Judge;
use super::path::{Figures, Kind, Outcome, Path, Spot};
use super::schedule::{Schedule, again};
use super::{blame, wording};
use crate::group::Profile;
use crate::report::{self, tests::row};
use crate::result::acceptance::{Acceptance, Edge, Member};
use crate::result::{Pair, Route, Row};
use crate::settings::Budget;

fn schedule(hosts: usize, gpus: usize) -> Schedule {
    let gpu = |index| {
        let info = json!({
            "id": format!("cuda:{index}"), "name": "G", "uuid": vec![0; 16], "driver": 0,
            "integrated": false, "dma_buf": true,
        });
        (serde_json::from_value::<DeviceInfo>(info).unwrap(), Placement::default())
    };
    let profile = Profile { gpus: (0..gpus).map(gpu).collect(), ..Profile::default() };
    Schedule::of(&Vec::from_iter((0..hosts).map(|host| (host, &profile))))
}

fn names() -> Vec<String> {
    (0..64).map(|host| format!("node{host}")).collect()
}

fn sound() -> Figures {
    let route = Route { name: "tcp".into(), staged: false, reason: String::new() };
    let (spread, both_ways_gb_s, nics_gb_s, strands) = (None, None, None, Vec::new());
    Figures {
        gb_s: 10.0,
        quickest_us: 8.0,
        median_us: 9.0,
        tail_us: 20.0,
        route,
        spread,
        both_ways_gb_s,
        nics_gb_s,
        strands,
    }
}

fn summaries(paths: &[Path]) -> Vec<String> {
    let judge = Judge::new(paths, Budget::default());
    let judged = Vec::from_iter(paths.iter().map(|path| (path, judge.ailment(path))));
    blame::charges(&judged).iter().map(|it| wording::finding(it, &names()).summary).collect()
}

/// The findings if the paths that `ail` have `figures`.
fn findings(size: [usize; 2], figures: &Figures, ail: fn(Spot, Spot) -> bool) -> Vec<String> {
    let mut paths = schedule(size[0], size[1]).paths;
    for path in &mut paths {
        path.note(Outcome::Measured(if ail(path.from, path.to) {
            figures.clone()
        } else {
            sound()
        }));
    }
    summaries(&paths)
}

fn is_gpu(spot: Spot, host: usize, index: usize) -> bool {
    spot.host == host && spot.gpu.is_some_and(|gpu| gpu.index == index)
}

#[test]
fn every_link_has_one_turn_in_rounds_of_disjoint_hosts_that_grow_linearly() {
    for (hosts, gpus) in (2..=9).chain([63, 64]).flat_map(|hosts| [(hosts, 0), (hosts, 4)]) {
        let Schedule { paths, rounds } = schedule(hosts, gpus);
        assert_eq!(rounds.concat().concat(), Vec::from_iter(0..paths.len()));
        assert!(rounds.len() <= hosts + if gpus > 0 { gpus + 1 + hosts.max(3 * gpus) } else { 0 });
        for round in &rounds {
            let busy = |trial: &Vec<usize>| {
                BTreeSet::from([paths[trial[0]].from.host, paths[trial[0]].to.host])
            };
            let all = Vec::from_iter(round.iter().flat_map(busy));
            assert_eq!(BTreeSet::from_iter(&all).len(), all.len());
        }
        let of = |kind| paths.iter().filter(move |path| path.kind() == kind);
        let links = |kind| BTreeSet::from_iter(of(kind).map(|it| (it.from.host, it.to.host))).len();
        let all = hosts * (hosts - 1);
        assert_eq!([of(Kind::Network).count(), links(Kind::Network)], [all; 2]);
        assert_eq!(links(Kind::GpuNetwork), all * gpus.min(1));
        for bus in of(Kind::Bus).filter(|path| path.from.gpu.is_some()) {
            assert!(
                of(Kind::GpuNetwork).filter(|it| it.from == bus.from).count() >= 2.min(hosts - 1)
            );
        }
    }
}

#[test]
fn a_suspect_is_tried_again_by_itself_unless_it_is_one_way_of_a_bus() {
    let mut paths = schedule(2, 2).paths;
    paths.rotate_left(1);
    for (index, path) in paths.iter().enumerate() {
        let tried = again(&paths, &[index]).concat().concat();
        let ends = BTreeSet::from_iter(tried.iter().map(|&it| [paths[it].from, paths[it].to]));
        let back = (path.kind() == Kind::Bus).then_some([path.to, path.from]);
        assert_eq!(ends, back.into_iter().chain([[path.from, path.to]]).collect());
    }
}

#[test]
fn the_culprit_is_named_and_not_its_victims() {
    let slow = Figures { gb_s: 2.0, ..sound() };
    let fifth = "at a fifth of the others' rate";
    for size in [[3, 0], [4, 2], [64, 0], [64, 2]] {
        let found = |ail| findings(size, &slow, ail);
        assert_eq!(found(|_, _| false), [""; 0]);
        assert_eq!(
            found(|from, to| from.host == 2 && to.host != 2),
            [format!("node2 sends {fifth}")]
        );
        let both = found(|from, to| (from.host == 1) != (to.host == 1));
        assert_eq!(both, [format!("node1 sends and receives {fifth}")]);
        let cable = found(|from, to| from.host + to.host == 1);
        assert_eq!(cable, [format!("The link between node0 and node1 runs {fifth}")]);
        let one_way = found(|from, to| (from.host, to.host) == (2, 0));
        assert_eq!(one_way, [format!("The link from node2 to node0 runs {fifth}")]);
    }
    let two = findings([4, 0], &slow, |from, to| from.host.max(to.host) > 1);
    assert_eq!(two, [2, 3].map(|host| format!("node{host} sends and receives {fifth}")));
    for size in [[3, 4], [8, 8]] {
        let slot = findings(size, &slow, |from, _| is_gpu(from, 1, 3));
        assert_eq!(slot, [format!("cuda:3 of node1 sends {fifth}, on its link to the host")]);
        let nic = findings(size, &slow, |from, to| is_gpu(to, 1, 3) && from.host != 1);
        assert_eq!(nic, [format!("cuda:3 of node1 receives {fifth}, over the network")]);
    }
}

#[test]
fn a_host_is_late_if_all_writes_are_and_not_if_it_is_merely_busy() {
    let found = |quickest_us| {
        let late = Figures { quickest_us, median_us: 1800.0, ..sound() };
        findings([4, 0], &late, |_, to| to.host == 3)
    };
    assert_eq!(found(1700.0), ["node3 receives with 200 times the others' latency"]);
    assert_eq!(found(30.0), [""; 0]);
}

#[test]
fn a_share_is_put_as_people_say_it() {
    let words = [0.51, 0.21, 0.64, 0.003].map(wording::fraction);
    assert_eq!(words, ["half", "a fifth", "64%", "less than 1%"]);
}

#[test]
fn islands_of_gpus_are_no_fault_but_one_staged_pair_or_host_is() {
    let mut staged = sound();
    staged.route.staged = true;
    let islands = |from: Spot, to: Spot| {
        from.gpu.zip(to.gpu).is_some_and(|(a, b)| a.index / 2 != b.index / 2)
    };
    assert_eq!(findings([1, 4], &staged, islands), [""; 0]);
    let pair = findings([1, 4], &staged, |from, to| is_gpu(from, 0, 1) && is_gpu(to, 0, 2));
    assert!(matches!(&pair[..], [it] if it.starts_with("The link from cuda:1 of node0 to cuda:2")));
    let host =
        findings([3, 4], &staged, |from, to| Kind::of(from, to) == Kind::Peer && to.host == 2);
    assert!(
        matches!(&host[..], [it] if it.starts_with("On node2, the way between two GPUs lacks"))
    );
}

#[test]
fn a_later_measurement_clears_a_slow_or_broken_path_but_never_wrong_bytes() {
    let slow = Outcome::Measured(Figures { gb_s: 1.0, ..sound() });
    for (first, stays) in
        [(slow, 0), (Outcome::Failed("cut".into()), 0), (Outcome::Wrong("bit".into()), 1)]
    {
        let mut paths = schedule(2, 0).paths;
        paths[0].note(first);
        paths[1].note(Outcome::Measured(sound()));
        assert_eq!(summaries(&paths).len(), 1);
        paths[0].note(Outcome::Measured(sound()));
        assert_eq!(summaries(&paths).len(), stays);
    }
}

#[test]
fn all_at_once_a_host_is_held_against_the_others_and_all_against_their_links() {
    let found = |last: u64, limit_gb_s| {
        let pair = |(initiator, target)| {
            let bytes = if initiator == 3 { last } else { 1_000_000_000 };
            Pair { initiator, target, bytes, ..Pair::default() }
        };
        let all = (0..4).flat_map(|from| (1..4).map(move |step| (from, (from + step) % 4)));
        let mut crowd = Crowd::of((0..4).map(|host| Spot { host, gpu: None }).collect());
        crowd.note(Row {
            pairs: all.map(pair).collect(),
            seconds: 1.0,
            limit_gb_s,
            ..row(1, 1, 1.0)
        });
        Vec::from_iter(crowd.findings(&names()).into_iter().map(|finding| finding.summary))
    };
    assert_eq!(found(900_000_000, Some(16.0)), [""; 0]);
    assert_eq!(
        found(250_000_000, None),
        ["With all links busy, node3 sends at a quarter of the others' rate"]
    );
    let congested = "With all links busy, the hosts reach a fifth of their links' rate";
    assert_eq!(found(1_000_000_000, Some(60.0)), [congested]);
}

#[test]
fn a_matrix_of_64_hosts_fits_a_terminal_in_the_order_of_their_names_and_shows_the_slow_row() {
    let mut result = Acceptance::begin(json!({}));
    let name = |rank: usize| format!("node{}.us-west-2.compute.internal", 63 - rank);
    let member = |rank| Member { rank, host: Some(name(rank)), ..Member::default() };
    result.hosts = (0..64).map(member).collect();
    let link = |Path { from, to, .. }: &Path| {
        let passed = !name(from.host).starts_with("node40.");
        Edge {
            from: from.terminal(&name(from.host)),
            to: to.terminal(&name(to.host)),
            bandwidth_gb_s: Some(if passed { 10.0 } else { 2.0 }),
            like_gb_s: Some(10.0),
            passed,
            ..Edge::default()
        }
    };
    result.links = schedule(64, 0).paths.iter().map(link).collect();
    let text = report::acceptance::report(&result);
    assert!(text.lines().all(|line| line.len() <= 100), "{text}");
    assert!(
        text.contains(&format!("40 node40 {} {}   2.00", "2".repeat(40), "2".repeat(23))),
        "{text}"
    );
}
