//! Agents in two network namespaces of one kernel.

use lanebench_test_drivers::Network;

use super::*;

/// A target on the far host, and this thread on the near one.
fn far_target(network: &Network, options: &AgentOptions) -> (Agent, Region) {
    network.far.enter();
    let mut options = options.clone();
    options.listen = "10.0.0.2".parse().ok();
    let target = target_with(Location::Host, &options);
    network.near.enter();
    target
}

#[test]
fn bytes_take_the_network_although_the_kernel_would_share_memory() {
    Network::run(|network| {
        each_version(|| {
            network.wait_until_up();
            network.show_in_sysfs();
            let mut options = options();
            options.nics = vec!["link0".into()];
            let (target, region) = far_target(network, &options);
            let mut initiator =
                Initiator::open(&target.metadata(), Location::Host, &options).unwrap();
            assert_eq!(initiator.exchange(&region).route().name, "ucx/tcp");
            assert!(network.bytes_sent(0) > SIZE / 4);

            for (key, value, why) in
                [("UCX_TLS", "sm", "no network"), (OVER_TCP, "refuse", OVER_TCP)]
            {
                let mut options = options.clone();
                options.backend_parameters.insert(key.into(), value.into());
                let (target, _region) = far_target(network, &options);
                let refusal = Initiator::open(&target.metadata(), Location::Host, &options);
                let refusal = refusal.err().unwrap().to_string();
                assert!(refusal.contains(why), "{refusal}");
            }
        });
    });
}

#[test]
fn two_named_devices_both_carry_a_large_write() {
    Network::run(|network| {
        // Version 1.13 has no setting for it.
        for ucx in Emulation::each_ucx().skip(1) {
            ucx.env("UCX_TLS", "tcp").run(|_| {
                network.wait_until_up();
                network.show_in_sysfs();
                let mut options = options();
                options.nics = vec!["link0".into(), "link1".into()];
                let (target, region) = far_target(network, &options);
                Initiator::open(&target.metadata(), Location::Host, &options)
                    .unwrap()
                    .exchange(&region);
                let sent = [0, 1].map(|link| network.bytes_sent(link));
                assert!(sent.iter().all(|&bytes| bytes > SIZE / 8), "{sent:?}");
            });
        }
    });
}
