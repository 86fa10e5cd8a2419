//! Two agents on one host.

use std::io::{Read, Write};
use std::net::TcpStream;

use lanebench_engine::ErrorKind;

use super::*;

fn sides(options: &AgentOptions) -> (Side, Side) {
    (Side::new("initiator", options), Side::new("target", options))
}

#[test]
fn blocks_of_any_shape_arrive_over_one_connection_or_several() {
    for connections in [1, 3] {
        let mut options = options(None, &[]);
        options.backend_parameters.insert("tcp_connections".into(), connections.to_string());
        let (initiator, target) = sides(&options);
        let mut pair = Pair::tcp(&initiator, &target);
        let route = pair.check(&[WHOLE]);
        assert_eq!((&*route.name, route.staged), ("tcp/socket", false));
        let each = format!("127.0.0.1 127.0.0.1 {}", 2 * SIZE / connections);
        assert_eq!(pair.traffic(), vec![each; connections]);

        let gathered = |index: usize| Descriptor { local: index * 20, remote: index * 10, len: 10 };
        pair.check(&(0..3000).map(gathered).collect::<Vec<_>>());
        pair.check(&scattered());
        pair.check(&[Descriptor { local: SIZE - 1, remote: SIZE - 1, len: 1 }]);
        pair.check(&[]);
    }
}

#[test]
fn reads_and_writes_in_flight_together_do_not_block_each_other() {
    let (initiator, target) = sides(&options(None, &[]));
    let mut pair = Pair::tcp(&initiator, &target);
    let (ours, theirs, half) = (initiator.paint(251), target.paint(241), SIZE / 2);
    let read = pair.prepare(Op::Read, &[Descriptor { len: half, ..WHOLE }]);
    let write = pair.prepare(Op::Write, &[Descriptor { local: half, remote: half, len: half }]);
    let small = pair.prepare(Op::Write, &[Descriptor { local: half, remote: half, len: 1 }]);
    let posts = [&read, &write].repeat(4).into_iter().chain([&small; 3000]);
    let tickets: Vec<_> = posts.map(|transfer| pair.lane.post(transfer).unwrap()).collect();
    tickets.into_iter().for_each(|ticket| pair.lane.wait(ticket, PATIENCE).unwrap());
    let expected = [&theirs[..half], &ours[half..]].concat();
    assert!(initiator.contents() == expected && target.contents() == expected);
}

#[test]
fn held_back_notifications_stop_no_data_and_outlive_their_lane() {
    let (initiator, target) = sides(&options(None, &[]));
    let mut pair = Pair::tcp(&initiator, &target);
    let payload = |index: usize| vec![index as u8; 4095 - index];
    let tickets: Vec<_> =
        (0..1000).map(|index| pair.lane.notify(&payload(index)).unwrap()).collect();
    pair.check(&[WHOLE]);
    let stall = pair.lane.wait(tickets[999], Duration::from_millis(20)).unwrap_err();
    assert!(stall.to_string().contains("room for a notification"), "{stall}");

    let mut received = 0;
    let mut receive = |timeout| {
        let count = target.agent.receive(timeout, |notification| {
            assert_eq!(
                (notification.sender, notification.payload),
                ("initiator", &*payload(received))
            );
            received += 1;
        });
        (count.unwrap(), received)
    };
    while !pair.lane.poll(tickets[999]).unwrap() {
        receive(Duration::ZERO);
    }
    let ticket = pair.lane.notify(&payload(1000)).unwrap();
    pair.lane.wait(ticket, PATIENCE).unwrap();
    drop(pair);
    while let (count, ..=1000) = receive(PATIENCE) {
        assert_ne!(count, 0);
    }
}

#[test]
fn strangers_are_dropped_and_harm_no_peer() {
    let mut options = options(Some("127.0.0.1"), &[]);
    options.timeout = Duration::from_secs(3);
    let (initiator, target) = sides(&options);
    let mut pair = Pair::tcp(&initiator, &target);
    let metadata: serde_json::Value = serde_json::from_slice(&target.agent.metadata()).unwrap();
    let address = metadata["agent"]["address"]["tcp"].as_str().unwrap();

    let framed = |body: String| [&(body.len() as u32).to_le_bytes()[..], body.as_bytes()].concat();
    let purpose = serde_json::json!({"Backend": {"client": 1, "kind": "TCP", "body": {"Data": 0}}});
    let proof = serde_json::json!({"Proof": {"purpose": purpose, "nonce": vec![0; 16], "mac": vec![0; 32]}});
    let write = [*b"WRIT\x01\0\0\0", [0; 8], [0; 8], 8u64.to_le_bytes(), *b"stranger"].concat();
    let openings = [
        Vec::new(),
        b"GET / HTTP/1.1\r\n\r\n".into(),
        framed(proof.to_string())[..20].into(),
        [framed(proof.to_string()), write.clone()].concat(),
        framed(" ".repeat(100_000))[..20_000].into(),
        write,
    ];
    let before = target.paint(241);
    let strangers = openings.map(|opening| {
        let mut stranger = TcpStream::connect(address).unwrap();
        stranger.set_read_timeout(Some(PATIENCE)).unwrap();
        stranger.write_all(&opening).map(|()| stranger)
    });
    for mut stranger in strangers.into_iter().flatten() {
        let mut heard = Vec::new();
        if let Err(cause) = stranger.read_to_end(&mut heard) {
            assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionReset);
        }
        assert!(!String::from_utf8_lossy(&heard).contains("Welcome"));
    }
    assert!(target.contents() == before);
    pair.check(&[WHOLE]);
    Pair::tcp(&initiator, &target).check(&[WHOLE]);
}

#[test]
fn bad_addresses_and_parameters_are_refused_by_name() {
    let refusal = Agent::with_options("agent", &options(Some("0.0.0.0"), &[])).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput, "{refusal}");

    let mut no_connections = options(None, &[]);
    no_connections.backend_parameters.insert("tcp_connections".into(), "0".into());
    let good = Side::new("good", &options(None, &[]));
    for (options, expected) in [
        (no_connections, "tcp_connections must be 1 to 64"),
        (options(None, &["no-such-nic"]), "\"no-such-nic\" is neither"),
        (options(None, &["::"]), ":: is not an address"),
    ] {
        let bad = Side::new("bad", &options);
        for (initiator, target) in [(&good, &bad), (&bad, &good)] {
            let refusal = Pair::open(initiator, target, Some(BackendKind::Tcp)).err().unwrap();
            assert!(refusal.to_string().contains(expected), "{refusal}");
        }
    }
}
