//! The ROCm and Neuron providers, on emulated drivers.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use lanebench_test_drivers::{Emulation, Faults, GpuConfig, NeuronConfig, this_test};

use super::{buffer_of, contents, pattern};
use crate::{
    Agent, AllocOptions, Buffer, Descriptor, DeviceId, ErrorKind, GpuCopy, LaneOptions, Location,
    Op, PlainCopy, Vendor,
};

const TIMEOUT: Duration = Duration::from_secs(60);
const LEN: usize = 10_000;
const SCATTERED: [Descriptor; 2] = [
    Descriptor { local: 1, remote: 5003, len: 4000 },
    Descriptor { local: 7000, remote: 2, len: 9 },
];

/// Runs `body` for the oldest and newest HIP, and for Neuron with one core for each process.
fn on_each_driver(devices: usize, faults: &Faults, body: impl Fn(Vendor)) {
    for hip_version in [5, 7] {
        let config = GpuConfig { devices, hip_version, ..GpuConfig::with(faults.clone()) };
        Emulation::new().rocm(config).run(|_| body(Vendor::Rocm));
    }
    let config = NeuronConfig { cores: devices, faults: faults.clone() };
    Emulation::new().neuron(config).env("NEURON_RT_NUM_CORES", "1").run(|_| body(Vendor::Neuron));
}

fn on_each_healthy_driver(body: impl Fn(Location)) {
    on_each_driver(2, &Faults::default(), |vendor| body(first_device(vendor)));
}

fn first_device(vendor: Vendor) -> Location {
    Location::Device(DeviceId { vendor, index: 0 })
}

/// What the local and remote buffers, from patterns 1 and 2, hold after moving `SCATTERED`.
fn expected_after(op: Op) -> [Vec<u8>; 2] {
    let [mut ours, mut theirs] = [1, 2].map(|seed| pattern(LEN, seed));
    for Descriptor { local, remote, len } in SCATTERED {
        match op {
            Op::Write => theirs[remote..][..len].copy_from_slice(&ours[local..][..len]),
            Op::Read => ours[local..][..len].copy_from_slice(&theirs[remote..][..len]),
        }
    }
    [ours, theirs]
}

#[test]
fn a_library_without_a_device_says_so() {
    on_each_driver(0, &Faults::default(), |vendor| {
        let info = vendor.probe();
        assert!(info.library.is_some() && info.devices.is_empty());
        assert!(info.problem.as_ref().unwrap().contains("; check "), "{info:?}");
    });
}

#[test]
fn a_fill_changes_only_its_range() {
    on_each_healthy_driver(|device| {
        let mut expected = vec![1; 5 << 20];
        let (buffer, len) = (buffer_of(device, &expected), expected.len() - 8);
        buffer.fill(3, len, 9).unwrap();
        expected[3..][..len].fill(9);
        assert!(contents(&buffer) == expected);
    });
}

#[test]
fn plain_copies_work_in_every_direction() {
    on_each_healthy_driver(|device| {
        for (ours, theirs) in [(device, device), (device, Location::Host), (Location::Host, device)]
        {
            for op in [Op::Read, Op::Write] {
                let buffers =
                    [buffer_of(ours, &pattern(LEN, 1)), buffer_of(theirs, &pattern(LEN, 2))];
                PlainCopy::between(&buffers[0], &buffers[1]).unwrap().copy(op, &SCATTERED).unwrap();
                assert!(
                    buffers.each_ref().map(contents) == expected_after(op),
                    "{op:?} {ours} {theirs}"
                );
            }
        }
    });
}

#[test]
fn running_out_of_memory_is_an_error_of_its_own_kind() {
    on_each_driver(1, &Faults { memory_limit: Some(4 << 20), ..Faults::default() }, |vendor| {
        let allocate = || Buffer::allocate(first_device(vendor), 3 << 20);
        let first = allocate().unwrap();
        assert_eq!(allocate().unwrap_err().kind(), ErrorKind::OutOfMemory);
        drop(first);
        allocate().unwrap();
    });
}

#[test]
fn vmm_and_a_kernel_for_host_memory_are_refused_with_a_reason() {
    on_each_healthy_driver(|device| {
        let options = AllocOptions { vmm: true, ..AllocOptions::default() };
        let refusal = Buffer::allocate_with(device, 1, &options).unwrap_err();
        assert!(refusal.to_string().contains("VMM allocation is for cuda"), "{refusal}");

        let [ours, theirs] = ["ours", "theirs"].map(|name| Agent::new(name).unwrap());
        let local = ours.register(&buffer_of(device, &pattern(LEN, 1))).unwrap();
        let remote = theirs.register(&buffer_of(Location::Host, &pattern(LEN, 2))).unwrap();
        let peer = ours.connect(&theirs.metadata()).unwrap();
        let options = LaneOptions { gpu_copy: GpuCopy::Kernel, ..LaneOptions::default() };
        let (mut lane, remote) =
            (peer.lane_with(&options).unwrap(), peer.region(remote.id()).unwrap());
        let refusal = lane.prepare(Op::Write, &local, &remote, &SCATTERED).err().unwrap();
        assert!(refusal.to_string().contains("choose auto or engine"), "{refusal}");
    });
}

#[test]
fn two_processes_transfer_directly_on_rocm_and_staged_on_neuron() {
    on_each_driver(2, &Faults::default(), |vendor| {
        if std::env::var_os("TARGET").is_some() {
            return serve_until_stdin_closes(first_device(vendor));
        }
        let mut target = this_test();
        target.env("TARGET", "").stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut target = target.spawn().unwrap();
        let mut lines = BufReader::new(target.stderr.take().unwrap()).lines();
        let metadata: Vec<u8> = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        assert_eq!(read_then_write(first_device(vendor), &metadata), vendor == Vendor::Neuron);
        assert!(target.wait().unwrap().success(), "{:?}", lines.collect::<Vec<_>>());
    });
}

fn serve_until_stdin_closes(device: Location) {
    let agent = Agent::new("target").unwrap();
    let region = agent.register(&buffer_of(device, &pattern(LEN, 2))).unwrap();
    eprintln!("{:?}", agent.metadata());
    std::io::stdin().read_line(&mut String::new()).unwrap();
    assert!(contents(region.buffer()) == expected_after(Op::Write)[1]);
}

/// Returns whether the route was staged.
fn read_then_write(device: Location, metadata: &[u8]) -> bool {
    let agent = Agent::new("initiator").unwrap();
    let local = agent.register(&Buffer::allocate(device, LEN).unwrap()).unwrap();
    let peer = agent.connect(metadata).unwrap();
    let (remote, mut lane) = (peer.region(peer.region_ids()[0]).unwrap(), peer.lane().unwrap());
    let staged = [Op::Read, Op::Write].map(|op| {
        local.buffer().write(0, &pattern(LEN, 1)).unwrap();
        let transfer = lane.prepare(op, &local, &remote, &SCATTERED).unwrap();
        let ticket = lane.post(&transfer).unwrap();
        lane.wait(ticket, TIMEOUT).unwrap();
        assert!(contents(local.buffer()) == expected_after(op)[0]);
        transfer.route().staged
    });
    staged == [true; 2]
}
