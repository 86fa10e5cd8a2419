//! One ticket, whatever routes the regions take.

use std::num::NonZeroU32;

use lanebench_engine::{AllocOptions, BackendKind, ErrorKind, GpuCopy, HostMemory, Staging};
use lanebench_test_drivers::{Emulation, GpuConfig, OtherProcess};

use super::*;

const HOST: Location = Location::Host;
const PICKED: &[usize] = &[5, 0, 2, 3, 7];

fn private(pages: usize) -> Buffer {
    let mut options = AllocOptions::default();
    options.host_memory = HostMemory::Private;
    Buffer::allocate_with(HOST, pages * PAGE, &options).unwrap()
}

#[test]
fn all_layers_take_one_launch() {
    Emulation::new().cuda(GpuConfig::default()).run(|installed| {
        let target = OtherProcess::start(|| Cache::at(&[gpu(0); 6], 8).offer());
        let ours = Cache::at(&[gpu(0); 6], 8);
        let mut link = ours.link(&target.metadata, |_| {});
        assert_eq!(link.write_and_check(PICKED).name, "ipc/cuda-kernel");
        // One for the write, and one to read each layer back.
        assert_eq!(installed.count("cuLaunchKernel"), 1 + 6);
    });
}

#[test]
fn pages_arrive_on_every_staged_route() {
    Emulation::new().cuda(GpuConfig::default()).run(|_| {
        for (near, far, name) in [
            (HOST, HOST, "tcp/socket"),
            (gpu(0), HOST, "tcp/cuda-kernel+socket"),
            (HOST, gpu(1), "tcp/socket+peer-copy"),
            (gpu(0), gpu(1), "tcp/cuda-kernel+socket+peer-copy"),
        ] {
            // Enough for several chunks, which end in the middle of layers.
            let (ours, theirs) = (Cache::at(&[near; 3], 128), Cache::at(&[far; 3], 128));
            let mut link =
                ours.link(&theirs.agent.metadata(), |it| it.backend = Some(BackendKind::Tcp));
            assert_eq!(link.write_and_check(&Vec::from_iter((0..128).step_by(2))).name, name);
        }
    });
}

#[test]
fn regions_of_mixed_devices_each_take_their_route_before_one_notification() {
    let config = GpuConfig { no_peer_access: vec![(0, 1), (1, 0)], ..GpuConfig::default() };
    Emulation::new().cuda(config).run(|_| {
        let ours = Cache::at(&[gpu(0), HOST, gpu(0), gpu(1), gpu(0), gpu(1)], 8);
        let theirs = Cache::at(&[gpu(0), HOST, gpu(1), gpu(0), gpu(0), HOST], 8);
        let mut link = ours.link(&theirs.agent.metadata(), |_| {});
        let route = link.write_and_check(PICKED);
        assert!(route.staged && route.name.contains(",memcpy,"), "{route:?}");
        assert!(route.reason.contains("for other regions"), "{route:?}");

        let ((local, remote), last_pages) = (link.pages(), [7, 15, 23, 31, 39, 47]);
        ours.layers.iter().for_each(|layer| layer.buffer().fill(7 * PAGE, PAGE, 0xee).unwrap());
        let write =
            link.lane.prepare_pages(Op::Write, &local, &last_pages, &remote, &last_pages).unwrap();
        let ticket = link.lane.post_and_notify(&write, b"all").unwrap();
        while theirs.agent.receive(Duration::ZERO, |_| {}).unwrap() == 0 {
            link.lane.poll(ticket).unwrap();
        }
        for layer in &theirs.layers {
            let mut last = [0];
            layer.buffer().read(8 * PAGE - 1, &mut last).unwrap();
            assert_eq!(last, [0xee]);
        }

        let mut strict = ours.link(&theirs.agent.metadata(), |it| it.staging = Staging::Never);
        let (local, remote) = strict.pages();
        let refusal =
            strict.lane.prepare_pages(Op::Write, &local, &last_pages, &remote, &last_pages);
        assert!(refusal.unwrap_err().to_string().contains("staging is forbidden"));
    });
}

#[test]
fn shared_and_private_memory_of_one_peer_go_in_one_request() {
    let shared = || Buffer::allocate(HOST, 8 * PAGE).unwrap();
    let target = OtherProcess::start(|| Cache::of([private(8), shared(), private(8)]).offer());
    let ours = Cache::at(&[HOST; 3], 8);
    let route = ours.link(&target.metadata, |_| {}).write_and_check(PICKED);
    assert!(route.name.ends_with(",memcpy"), "{route:?}");
}

#[test]
fn host_memory_of_the_same_process_is_never_staged() {
    Emulation::new().cuda(GpuConfig::default()).run(|_| {
        let (ours, theirs) = (Cache::at(&[gpu(0); 2], 8), Cache::of([private(8), private(8)]));
        let route = ours
            .link(&theirs.agent.metadata(), |it| it.staging = Staging::Never)
            .write_and_check(PICKED);
        assert!(
            route.name == "ipc/cuda-kernel" && route.reason.starts_with("same process"),
            "{route:?}"
        );
    });
}

#[test]
fn a_copy_takes_few_units_across_a_link_and_no_more_than_its_cap_anywhere() {
    Emulation::new().cuda(GpuConfig::default()).run(|installed| {
        for (far, cap, takes_many) in [(HOST, 0, false), (gpu(0), 4, false), (gpu(0), 0, true)] {
            let (ours, theirs) = (Cache::at(&[gpu(0); 2], 256), Cache::at(&[far; 2], 256));
            let mut link =
                ours.link(&theirs.agent.metadata(), |it| it.gpu_units = NonZeroU32::new(cap));
            link.write_and_check(&Vec::from_iter(0..200));
            assert_eq!(installed.count("launch on many units") > 0, takes_many);
        }
    });
}

#[test]
fn the_copy_engines_take_many_blocks_to_the_host_in_one_call() {
    Emulation::new().cuda(GpuConfig::default()).run(|installed| {
        let (ours, theirs) = (Cache::at(&[gpu(0); 2], 8), Cache::at(&[HOST; 2], 8));
        let mut link = ours.link(&theirs.agent.metadata(), |it| it.gpu_copy = GpuCopy::Engine);
        assert_eq!(link.write_and_check(PICKED).name, "ipc/cuda-engine");
        assert_eq!(
            [installed.count("cuMemcpyBatchAsync_v2"), installed.count("cuMemcpyAsync")],
            [3, 0]
        );
    });
}

#[test]
fn a_bad_request_moves_no_byte_and_the_lane_goes_on() {
    let (ours, mut theirs) = (Cache::at(&[HOST; 2], 8), Cache::at(&[HOST; 2], 8));
    let (mut link, other) =
        (ours.link(&theirs.agent.metadata(), |_| {}), ours.link(&theirs.agent.metadata(), |_| {}));
    ours.layers[0].buffer().fill(0, PAGE, 1).unwrap();
    let ((local, remote), (_, foreign)) = (link.pages(), other.pages());
    let row = PageRow { offset: 0, len: PAGE, stride: PAGE, count: 8 };
    let blocks = [PAGE, 9 * PAGE].map(|len| [Descriptor { local: 0, remote: 0, len }]);
    let parts = [0, 1].map(|at| Part {
        local: &ours.layers[at],
        remote: &link.remote[at],
        descriptors: &blocks[at],
    });
    let lane = &mut link.lane;
    for (refusal, words) in [
        (
            lane.prepare_pages(Op::Write, &local, &[0, 1], &remote, &[0, 16]).err(),
            "remote index 16",
        ),
        (lane.prepare_pages(Op::Write, &local, &[0], &foreign, &[0]).err(), "another connection"),
        (lane.prepare_parts(Op::Write, &parts).err(), "in part 1: descriptor 0"),
        (lane.prepare_parts(Op::Write, &[]).err(), "at least one part"),
        (Pages::new([]).err(), "at least one row"),
        (Pages::new([(&ours.layers[0], row), (&theirs.layers[0], row)]).err(), "another agent"),
        (Pages::new([(&ours.layers[0], PageRow { stride: PAGE + 1, ..row })]).err(), "in row 0"),
    ] {
        let refusal = refusal.unwrap();
        assert!(
            refusal.kind() == ErrorKind::InvalidInput && refusal.to_string().contains(words),
            "{refusal}"
        );
    }
    let mut first = [1];
    theirs.layers[0].buffer().read(0, &mut first).unwrap();
    assert_eq!(first, [0]);
    link.write_and_check(PICKED);

    let write = link.lane.prepare_pages(Op::Write, &local, &[0, 8], &remote, &[0, 8]).unwrap();
    theirs.layers.pop();
    lanebench_test_drivers::until(PATIENCE, || {
        link.lane.post(&write).is_err_and(|it| it.kind() == ErrorKind::Revoked)
    });
}
