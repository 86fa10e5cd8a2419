//! A server, and the clients that use it one after another.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::{fs, thread};

use lanebench_test_drivers::{Emulation, GpuConfig, libfabric};
use rustix::process::Signal;

use super::process::{Process, free_address};
use super::{LONG, shape};
use crate::faults::{eventually, is_gone};
use crate::support::{Ended, SMALL, lanebench, on_host};
use crate::survey::{survey, texts};

const SERVE: &str = "serve --listen 127.0.0.1:0";

#[test]
fn a_server_takes_the_workload_and_gpus_from_each_client_and_the_rest_from_its_own_flags() {
    let drivers = Emulation::new().cuda(GpuConfig::default()).install();
    let serve = format!("{SERVE} --vram_provider cuda --device_list 127.0.0.9");
    let (_server, at) = Process::server(drivers.apply(&mut lanebench(&serve)));
    let run = |flags: &str| on_host(&format!("run --peer {at} --backend TCP --json - {flags}"));
    for mode in ["SG", "MG"] {
        let row = run(&format!("{} --mode {mode} --device_list 127.0.0.8", shape("tp", 2, 4)))
            .verified_row();
        assert_eq!(row["pairs"].as_array().unwrap().len(), 4);
        assert!(row["links"][0]["target"].as_str().unwrap().starts_with("127.0.0.9"), "{row:#}");
    }
    let result = run(&format!("{SMALL} --target_seg_type VRAM --target_gpus 1")).succeeded().json();
    assert_eq!(result["environment"]["devices"][0]["id"], "cuda:1");
}

#[test]
fn a_server_outlives_its_clients_and_takes_one_at_a_time() {
    let (mut server, at) = Process::server(&mut lanebench(SERVE));
    let short = format!("run {SMALL} --peer {at} --json -");
    let idle = server.holdings();
    for signal in [Signal::KILL, Signal::STOP] {
        let client = Process::run(&format!("{LONG} --peer {at}"));
        client.wait_for_a_row();
        on_host(&short).failed(1, &[&at, "busy with another run"]);
        client.signal(signal);
        eventually(|| server.children().is_empty());
        on_host(&short).verified_row();
    }
    eventually(|| server.holdings() == idle);

    let mut client = Process::run(&format!("{LONG} --peer {at}"));
    client.wait_for_a_row();
    let target = server.children()[0];
    server.signal(Signal::INT);
    server.end().failed(130, &["closed its connection", "has been silent"]);
    client.end().failed(1, &["rank 1 (target) on", "was interrupted"]);
    client.assert_kept_its_rows();
    assert!(is_gone(target));
    on_host(&short).failed(1, &[&at, "refused"]);
}

#[test]
fn a_server_caps_the_memory_of_all_of_a_clients_ranks_together() {
    let (_server, at) = Process::server(&mut lanebench(&format!("{SERVE} --max_memory 40M")));
    let run = |flags: &str| on_host(&format!("run {SMALL} --peer {at} --json - {flags}"));
    for flags in [
        "--total_buffer_size 41M",
        "--total_buffer_size 16M --num_initiator_dev 2 --num_target_dev 2",
        "--scheme onetomany --num_target_dev 6",
        "--total_buffer_size 4M --block_size 1 --batch_size 1024",
    ] {
        run(flags).failed(1, &["the server allows 40 MiB", "--max_memory"]);
    }
    run("--total_buffer_size 16M").verified_row();
}

#[test]
fn lanes_cost_a_server_little_and_count_against_its_cap() {
    for directory in libfabric::packaged() {
        let drivers = Emulation::new().real_libfabric(&directory, "tcp").install();
        let serve = format!("{SERVE} --max_memory 64M");
        let (server, at) = Process::server(drivers.apply(&mut lanebench(&serve)));
        let client = |threads| {
            let flags = format!("--peer {at} --backend LIBFABRIC --num_threads {threads}");
            let patient = LONG.replace("--timeout 2s", "");
            Process::of(drivers.apply(&mut lanebench(&format!("run {patient} {flags}"))))
        };
        let resident_mib = |threads| {
            let client = client(threads);
            client.wait_for_a_row();
            let status = fs::read_to_string(format!("/proc/{}/status", server.children()[0]));
            drop(client);
            eventually(|| server.children().is_empty());
            let mut words = status.as_ref().unwrap().split_whitespace();
            words.find(|word| *word == "VmHWM:");
            words.next().unwrap().parse::<u64>().unwrap() >> 10
        };
        let (one, four) = (resident_mib(1), resident_mib(4));
        assert!(four <= one + 3 * 6, "{one} and {four} MiB with {directory:?}");
        client(12).end().failed(1, &["the server allows 64 MiB", "--num_threads"]);
    }
}

#[test]
fn a_server_wants_the_secret_and_needs_one_beyond_loopback() {
    Ended::of(lanebench("serve --listen 0.0.0.0:0").env("LANEBENCH_SECRET", ""))
        .failed(2, &["set LANEBENCH_SECRET"]);
    let (_server, at) = Process::server(lanebench(SERVE).env("LANEBENCH_SECRET", "open sesame"));
    let run = |flags: &str, secret| {
        Ended::of(
            lanebench(&format!("run {SMALL} --json - {flags} {at}"))
                .env("LANEBENCH_SECRET", secret),
        )
    };
    run("--peer", "open barley").failed(1, &["the secrets differ"]);
    run("--rank 1 --rendezvous", "open sesame")
        .failed(1, &["a server, which is reached with --peer"]);
}

#[test]
fn a_server_refuses_flags_that_would_fail_every_client() {
    for flag in ["--initiator_gpus 0", "--filepath .", "--filenames a", "--overwrite"] {
        Process::of(&mut lanebench(&format!("{SERVE} {flag}"))).end().failed(2, &["no effect"]);
    }
}

/// Passes bytes on until the sender hangs up, and returns them.
fn tap(mut from: &TcpStream, mut to: &TcpStream) -> String {
    let (mut seen, mut chunk) = (Vec::new(), [0; 4096]);
    while let Ok(len @ 1..) = from.read(&mut chunk) {
        seen.extend(&chunk[..len]);
        let _ = to.write_all(&chunk[..len]);
    }
    let _ = to.shutdown(Shutdown::Write);
    String::from_utf8(seen).unwrap()
}

#[test]
fn neither_the_secret_nor_a_hosts_own_settings_cross_the_wire() {
    let secret = [("LANEBENCH_SECRET", "sesame")];
    let (_server, at) = Process::server(lanebench(SERVE).envs(secret));
    let middle = TcpListener::bind(free_address()).unwrap();
    let run = format!("run {SMALL} --json - --peer {}", middle.local_addr().unwrap());
    let mut client = Process::of(lanebench(&run).envs(secret));
    let (near, far) = (middle.accept().unwrap().0, TcpStream::connect(at).unwrap());
    let wire = thread::scope(|scope| {
        let answers = scope.spawn(|| tap(&far, &near));
        tap(&near, &far) + &answers.join().unwrap()
    });
    assert!(wire.contains("op_type") && !wire.contains("device_list"), "{wire}");
    let all = wire + &client.end().succeeded().stdout;
    let as_numbers = serde_json::to_string(b"sesame").unwrap();
    assert!(!all.contains("sesame") && !all.contains(as_numbers.trim_matches(['[', ']'])));
}

/// Lets a true client introduce itself to the server, and returns its connection in place of passing
/// on its first command.
fn take_over_from_a_client(server: &str) -> TcpStream {
    let middle = TcpListener::bind(free_address()).unwrap();
    let _client =
        Process::run(&format!("{SMALL} --timeout 1min --peer {}", middle.local_addr().unwrap()));
    let (near, far) = (middle.accept().unwrap().0, TcpStream::connect(server).unwrap());
    // The challenge, the proof and the hello, each with its answer.
    for (from, mut to) in [(&near, &far), (&far, &near)].repeat(3) {
        let mut line = String::new();
        BufReader::with_capacity(1, from).read_line(&mut line).unwrap();
        to.write_all(line.as_bytes()).unwrap();
    }
    far
}

#[test]
fn a_server_takes_neither_long_messages_nor_commands_out_of_turn() {
    let (server, at) = Process::server(&mut lanebench(SERVE));
    let idle = server.holdings();
    let long = format!("{{\"End\":\"{}\"}}\n", "x".repeat(1 << 20));
    for (message, complaint) in [(&*long, "it is longer than"), ("{]\n", "key must be a string")] {
        let mut link = take_over_from_a_client(&at);
        // The server may hang up before the end.
        let _ = link.write_all(message.as_bytes());
        eventually(|| server.read("stderr").contains(&format!("cannot be read: {complaint}")));
    }

    let mut link = take_over_from_a_client(&at);
    link.write_all(b"{\"Command\":{\"Paint\":1}}\n").unwrap();
    let answer = BufReader::new(link).lines().map(Result::unwrap).find(|line| line != "\"Beat\"");
    assert_eq!(answer.unwrap(), r#"{"Failed":"it was given a command out of turn"}"#);

    on_host(&format!("run {SMALL} --peer {at} --json -")).verified_row();
    eventually(|| server.holdings() == idle);
}

#[test]
fn a_server_goes_on_when_an_upgrade_removes_its_file() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = directory.path().join("lanebench");
    fs::hard_link(env!("CARGO_BIN_EXE_lanebench"), &program).unwrap();
    let (_server, at) = Process::server(Command::new(program).args(SERVE.split(' ')));
    drop(directory);
    on_host(&format!("run {SMALL} --peer {at} --json -")).verified_row();
}

#[test]
fn ranks_run_on_the_numa_node_of_their_nic() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..rustix::thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap();
    let sysfs = tempfile::tempdir().unwrap();
    for (directory, file, number) in
        [("class/net/lo/device", "numa_node", 3), ("devices/system/node/node3", "cpulist", cpu)]
    {
        fs::create_dir_all(sysfs.path().join(directory)).unwrap();
        fs::write(sysfs.path().join(directory).join(file), format!("{number}\n")).unwrap();
    }
    let serve = format!("serve --listen {} --device_list lo", free_address());
    let (server, at) = Process::server(lanebench(&serve).env("LANEBENCH_SYSFS_ROOT", sysfs.path()));
    let client = Process::of(
        lanebench(&format!("run {LONG} --peer {at}")).env("LANEBENCH_SYSFS_ROOT", sysfs.path()),
    );
    client.wait_for_a_row();
    // The initiator has no NIC of its own, and follows its partner.
    for rank in [server.children()[0], client.children()[0]] {
        let status = fs::read_to_string(format!("/proc/{rank}/status")).unwrap();
        assert!(status.contains(&format!("Cpus_allowed_list:\t{cpu}\n")), "{status}");
    }
}

#[test]
fn a_list_and_a_survey_each_call_the_server_anew() {
    let (server, at) = Process::server(&mut lanebench(SERVE));
    let list = format!("run {SMALL} --num_threads 1,2 --json -");
    assert_eq!(on_host(&format!("{list} --peer {at}")).verified_rows().len(), 2);

    let to_peer = || Ended::of(&mut survey(&format!("--peer {at} --only peer")));
    let result = to_peer().succeeded().json();
    assert_eq!(texts(&result["rows"], "path"), ["host to peer host", "peer host to host"]);
    assert!(texts(&result["rows"], "backend").contains(&"TCP"), "{result:#}");
    drop(server);
    to_peer().failed(1, &["no backend works from host to peer host", &at]);
}

#[test]
fn a_library_that_the_peer_lacks_is_no_failure_of_a_survey() {
    let hiding = tempfile::tempdir().unwrap();
    for library in ["libucp.so.0", "libfabric.so.1"] {
        std::fs::write(hiding.path().join(library), "").unwrap();
    }
    let (_server, at) = Process::server(lanebench(SERVE).env("LD_LIBRARY_PATH", hiding.path()));
    let mut command = survey(&format!("--peer {at} --only peer"));
    command.envs([("UCX_NET_DEVICES", "lo"), ("FI_PROVIDER", "tcp"), ("FI_TCP_IFACE", "lo")]);
    let result = Ended::of(&mut command).succeeded().json();
    assert_eq!(texts(&result["failures"], "error"), [""; 0]);
    let unavailable = result["unavailable"].as_array().unwrap();
    for name in ["NIXL", "UCX", "LIBFABRIC"] {
        // This host may lack them too.
        let is_listed = |it: &str| it == name || it == format!("{name} on the peer");
        assert!(unavailable.iter().any(|it| is_listed(it.as_str().unwrap())), "{unavailable:?}");
    }
}
