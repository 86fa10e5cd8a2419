//! Agents with nothing between them but a directory.

use lanebench_engine::{AgentOptions, BackendKind, ErrorKind};
use lanebench_test_drivers::Network;

use super::*;

#[test]
fn agents_without_an_address_meet_in_a_directory_and_refuse_the_network_at_once() {
    Network::run(|network| {
        let (shared, mut options) = (tempfile::tempdir().unwrap(), AgentOptions::default());
        options.socket_dir = Some(shared.path().into());
        let [theirs, ours] = [&network.far, &network.near].map(|container| {
            container.enter();
            let agent = Agent::with_options("contained", &options).unwrap();
            let buffer = Buffer::allocate(Location::Host, 2 * PAGE).unwrap();
            Cache { layers: vec![agent.register(&buffer).unwrap()], agent }
        });
        let metadata = theirs.agent.metadata();
        assert_eq!(ours.link(&metadata, |_| {}).write_and_check(&[0]).name, "ipc/memcpy");

        for backend in [BackendKind::Tcp, BackendKind::Ucx] {
            let mut options = LaneOptions::default();
            options.backend = Some(backend);
            let refusal = ours.agent.connect(&metadata).unwrap().lane_with(&options).unwrap_err();
            assert!(refusal.to_string().contains("shares only a directory"), "{refusal}");
        }
        let refusal = Agent::new("outside").unwrap().connect(&metadata).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::PeerLost);
    });
}
