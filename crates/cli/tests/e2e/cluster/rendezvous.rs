//! Ranks that are started one by one, and meet where rank 0 listens.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use lanebench_test_drivers::{Emulation, Faults, GpuConfig, PeerFault, Stall};
use rustix::process::{Signal, kill_process};

use super::process::{Process, free_address, the_one_row};
use super::{LONG, shape};
use crate::faults::{eventually, is_gone};
use crate::support::{Ended, SMALL, VRAM, lanebench, on_host};

const TWO_TO_ONE: &str = "--scheme manytoone --num_initiator_dev 2";

/// Starts ranks of one new run.
fn starter(flags: &str) -> impl Fn(usize) -> Process + use<> {
    let flags = format!("--rendezvous {} {flags}", free_address());
    move |rank| Process::run(&format!("{flags} --rank {rank}"))
}

#[test]
fn ranks_that_start_in_any_order_give_one_aggregate_over_one_interval() {
    for (scheme, targets, order) in
        [("pairwise", 4, &[7, 2, 5, 0, 3, 6, 1, 4][..]), ("manytoone", 1, &[4, 3, 2, 1, 0])]
    {
        let start = starter(&format!("{} --notify --json -", shape(scheme, 4, targets)));
        let row = the_one_row(order.iter().copied().map(start));
        let (pairs, number) =
            (row["pairs"].as_array().unwrap(), |value: &serde_json::Value| value.as_f64().unwrap());
        let (bytes, seconds) = (number(&row["bytes"]), number(&row["seconds"]));
        assert_eq!(
            (pairs.len(), pairs.iter().map(|pair| number(&pair["bytes"])).sum()),
            (4, bytes)
        );
        assert!((number(&row["bandwidth_gb_s"]) * 1e9 * seconds / bytes - 1.0).abs() < 1e-9);
        for pair in pairs {
            assert!(number(&pair["bytes"]) / number(&pair["bandwidth_gb_s"]) <= seconds * 1.001e9);
        }
    }
}

#[test]
fn ranks_come_from_a_launcher_or_else_by_arrival() {
    for variable in ["SLURM_PROCID", "PMI_RANK", "RANK", "JOB_COMPLETION_INDEX", "NO_LAUNCHER"] {
        let run = format!("run {SMALL} {TWO_TO_ONE} --rendezvous {} --json -", free_address());
        let mut ranks =
            ["2", "1", "0"].map(|rank| Process::of(lanebench(&run).env(variable, rank)));
        assert!(variable == "NO_LAUNCHER" || !ranks[2].end().stdout.is_empty());
        the_one_row(ranks);
    }
    let run = format!("run --timeout 100ms --rendezvous {}", free_address());
    Ended::of(lanebench(&run).env("PMI_RANK", "0").env("PMI_SIZE", "3"))
        .failed(2, &["PMI_SIZE is 3", "make 2 ranks"]);
    on_host(&format!("{run} --rank 2")).failed(2, &["--rank is 2"]);
    on_host(&format!("{run} --peer localhost:1")).failed(2, &["keep one"]);
    on_host("run --rank 0").failed(2, &["--rank would have no effect"]);
    Ended::of(lanebench(&format!("run {SMALL}")).env("PMI_RANK", "1"))
        .failed(0, &["a benchmark of its own"]);
}

#[test]
fn a_rank_with_other_settings_is_refused_and_even_a_late_one_hears_why() {
    for (theirs, expected) in [
        ("--op_type READ", "--op_type is READ there and WRITE on rank 0"),
        ("--block_size 8K", "--start_block_size is 8192 there and 4096 on rank 0"),
        ("--batch_size 2", "--max_batch_size is 2 there and 1 on rank 0"),
        ("--num_iter 5", "--num_iter is 5 there and not set on rank 0"),
    ] {
        let flags = format!("{SMALL} {TWO_TO_ONE} --timeout 1min --rendezvous {}", free_address());
        let start = |own: &str| Process::run(&format!("{flags} {own}"));
        let mut leader = start("--rank 0");
        let ends =
            [start(&format!("--rank 1 {theirs}")).end(), start("--rank 2").end(), leader.end()];
        ends.into_iter().for_each(|ended| drop(ended.failed(1, &["rank 1 on", expected])));
    }
    for mut rank in [0, 1, 1].map(starter(&format!("{SMALL} {TWO_TO_ONE}"))) {
        rank.end().failed(1, &["rank 1 on", "the second process with that rank"]);
    }
}

#[test]
fn only_rank_0_needs_a_place_for_results_and_the_others_hear_if_it_has_none() {
    let [mut first, mut second] =
        [0, 1].map(starter(&format!("{SMALL} --timeout 1min --json /no/such/r.json")));
    first.end().failed(2, &["cannot write --json"]);
    second.end().failed(1, &["cannot join rank 0", "cannot write --json"]);
}

#[test]
fn a_rank_whose_own_flags_are_invalid_tells_the_others() {
    for (mistake, expected) in [
        ("--num_threads 0", "--num_threads is 0"),
        ("--config_file /no/such.toml", "its command line or config file is invalid"),
    ] {
        for culprit in [0, 2] {
            let flags =
                format!("{SMALL} {TWO_TO_ONE} --timeout=1min --rendezvous {}", free_address());
            let ranks = [0, 1, 2].map(|rank| {
                let own = if rank == culprit { mistake } else { "" };
                (rank, Process::run(&format!("{own} {flags} --rank {rank}")))
            });
            for (rank, mut process) in ranks {
                match rank == culprit {
                    true => process.end().failed(2, &[expected]),
                    false => process.end().failed(1, &[&format!("rank {culprit} on"), expected]),
                };
            }
        }
    }
}

#[test]
fn rank_0_is_reached_both_by_its_name_and_at_its_host_address() {
    let (named, own) = (free_address(), free_address().ip());
    let start = |flags| Process::run(&format!("{SMALL} {TWO_TO_ONE} --json - {flags}"));
    the_one_row([
        start(format!("--rank 0 --rendezvous {named} --host_address {own}")),
        start(format!("--rank 1 --rendezvous {named}")),
        start(format!("--rank 2 --rendezvous {own}:{}", named.port())),
    ]);
}

#[test]
fn a_rank_that_is_alone_or_finds_another_program_says_so() {
    let alone = |rank| starter(&format!("{SMALL} {TWO_TO_ONE} --join_timeout 200ms"))(rank).end();
    alone(0).failed(1, &["ranks 1, 2 did not arrive at 127.0.6.", "within 200ms"]);
    alone(1).failed(1, &["rank 0 did not appear at 127.0.6.", "refused"]);

    let other = TcpListener::bind(free_address()).unwrap();
    let at = other.local_addr().unwrap().to_string();
    let start =
        |rank| Process::run(&format!("{SMALL} --timeout 2s --rendezvous {at} --rank {rank}"));
    start(0).end().failed(1, &[&at, "already in use"]);
    on_host(&format!("run --rendezvous {at} --rank 0 --host_address {}", free_address().ip()))
        .failed(1, &[&at, "already in use"]);
    let (mut rank, (mut socket, _)) = (start(1), other.accept().unwrap());
    socket.write_all(b"220 mail ready\r\n").unwrap();
    rank.end().failed(1, &[&at, "another program"]);
    start(1).end().failed(1, &[&at, "does not answer"]);
}

#[test]
fn a_caller_without_the_secret_neither_joins_nor_ends_the_run() {
    let at = free_address();
    let start = |rank, secret| {
        let run = format!("run {SMALL} --json - --rendezvous {at} --rank {rank}");
        Process::of(lanebench(&run).env("LANEBENCH_SECRET", secret))
    };
    let leader = start(0, "ours");
    start(1, "").end().failed(1, &["the secrets differ"]);
    let _silent = TcpStream::connect(at).unwrap();
    the_one_row([start(1, "ours"), leader]);
}

/// Signals one supervisor or its rank, and checks that all others end and name it.
fn strike(ranks: &mut [Process], victim: usize, in_child: bool, signal: Signal) {
    let children: Vec<_> = ranks.iter().flat_map(Process::children).collect();
    let pid = if in_child { ranks[victim].children()[0] } else { ranks[victim].pid() };
    kill_process(pid, signal).unwrap();
    let complaint = match signal {
        Signal::STOP => "has been silent for 2s",
        Signal::INT => "was interrupted",
        _ if in_child => "was killed by SIGKILL",
        _ => "closed its connection",
    };
    for (index, rank) in ranks.iter_mut().enumerate() {
        if index != victim || in_child {
            rank.end().failed(1, &[&format!("rank {victim} ("), complaint]);
        }
    }
    if signal == Signal::STOP && !in_child {
        ranks[victim].signal(Signal::CONT);
    }
    assert_eq!(ranks[victim].end().status == Some(130), signal == Signal::INT);
    eventually(|| children.iter().copied().all(is_gone));
}

#[test]
fn whatever_befalls_a_rank_or_its_supervisor_ends_all_and_each_names_it() {
    use Signal as S;
    for (in_child, signal) in
        [(false, S::KILL), (false, S::STOP), (false, S::INT), (true, S::KILL), (true, S::STOP)]
    {
        for victim in [0, 2] {
            let mut ranks = [0, 1, 2].map(starter(&format!("{LONG} {TWO_TO_ONE}")));
            ranks[0].wait_for_a_row();
            strike(&mut ranks, victim, in_child, signal);
            ranks[0].assert_kept_its_rows();
            assert_eq!(ranks[1].read("r.json") + &ranks[1].read("stdout"), "");
        }
    }
}

#[test]
fn the_same_holds_while_ranks_are_still_awaited() {
    for signal in [Signal::KILL, Signal::STOP, Signal::INT] {
        for victim in [0, 1] {
            let mut ranks = [0, 1].map(starter(&format!("{LONG} {TWO_TO_ONE}")));
            // That thread reads the other's connection.
            eventually(|| ranks.iter().all(|rank| rank.has_thread("inbox")));
            strike(&mut ranks, victim, false, signal);
        }
    }
}

#[test]
fn a_stall_a_wrong_byte_or_a_local_error_fails_every_rank_alike() {
    let stalling = GpuConfig { stall_launches: Some((100, Stall::Work)), ..GpuConfig::default() };
    let corrupting = Faults { peer_copies: vec![(0, 1, PeerFault::Corrupt)], ..Faults::default() };
    let sweep = "--block_size 256 --start_batch_size 64 --max_batch_size 128 --layout scattered";
    for (gpus, flags, expected) in [
        (stalling, sweep, "at block 256 B, batch 128: rank 0 (initiator): timed out"),
        (GpuConfig::with(corrupting), "--target_gpus 1", "verification failed"),
        (GpuConfig::default(), "--target_gpus 7", "rank 1 (target) on"),
    ] {
        let drivers = Emulation::new().cuda(gpus).install();
        let run =
            format!("run {SMALL} {VRAM} {flags} --timeout 2s --rendezvous {}", free_address());
        let start =
            |rank| Process::of(drivers.apply(&mut lanebench(&format!("{run} --rank {rank}"))));
        for mut rank in [0, 1].map(start) {
            rank.end().failed(1, &[expected]);
        }
    }
}
