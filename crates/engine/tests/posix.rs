//! Files as regions, through both of the kernel's queues.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use lanebench_engine::{
    Agent, AgentOptions, BackendKind, Buffer, Descriptor, DeviceId, ErrorKind, Lane, LaneOptions,
    Location, Op, Peer, Region, RemoteRegion, Result, Route, Vendor,
};
use lanebench_test_drivers::{Emulation, GpuConfig, prerequisite};
use tempfile::NamedTempFile;

const APIS: [&str; 2] = ["AIO", "URING"];
const BLOCK: usize = 4096;
const SIZE: usize = 300 * BLOCK;
const WHOLE: [Descriptor; 1] = [Descriptor { local: 0, remote: 0, len: SIZE }];
const PATIENCE: Duration = Duration::from_secs(60);

fn allowed_apis() -> impl Iterator<Item = &'static str> + Clone {
    APIS.into_iter().filter(|&api| api != "URING" || prerequisite::has_io_uring())
}

fn pattern(seed: usize) -> Vec<u8> {
    (0..SIZE).map(|index| ((index + seed) % 251) as u8).collect()
}

fn contents(buffer: &Buffer) -> Vec<u8> {
    let mut bytes = vec![0; buffer.size()];
    buffer.read(0, &mut bytes).unwrap();
    bytes
}

fn read_write(flags: i32) -> OpenOptions {
    OpenOptions::new().read(true).write(true).custom_flags(flags).clone()
}

/// An agent connected to itself, with pattern 1 in memory and pattern 2 in a file.
struct Rig {
    remote: RemoteRegion,
    peer: Peer,
    memory: Region,
    file: Region,
    agent: Agent,
    path: NamedTempFile,
}

impl Rig {
    fn new(api: &str, location: Location, open: &OpenOptions) -> Self {
        let mut options = AgentOptions::default();
        // The queue is shorter than a transfer, so that operations have to wait for room.
        let parameters = [("posix_api_type", api), ("posix_kernel_queue_size", "8")];
        options.backend_parameters = parameters.map(|(key, it)| (key.into(), it.into())).into();
        let agent = Agent::with_options("storage", &options).unwrap();
        let path = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        fs::write(&path, pattern(2)).unwrap();
        let file = Buffer::from_file(open.open(&path).unwrap(), SIZE).unwrap();
        let file = agent.register(&file).unwrap();
        let memory = agent.register(&Buffer::allocate(location, SIZE).unwrap()).unwrap();
        memory.buffer().write(0, &pattern(1)).unwrap();
        let peer = agent.connect(&agent.metadata()).unwrap();
        Self { remote: peer.region(file.id()).unwrap(), peer, memory, file, agent, path }
    }

    fn lane(&self) -> Result<Lane> {
        let mut options = LaneOptions::default();
        options.backend = Some(BackendKind::Posix);
        self.peer.lane_with(&options)
    }

    fn transfer(&self, op: Op, descriptors: &[Descriptor]) -> Result<Route> {
        let mut lane = self.lane()?;
        let transfer = lane.prepare(op, &self.memory, &self.remote, descriptors)?;
        let ticket = lane.post_and_notify(&transfer, b"done")?;
        lane.wait(ticket, PATIENCE).map(|()| transfer.route())
    }

    /// Moves every other block to another place, and checks both sides whole.
    fn scatter(&self, op: Op) -> Route {
        let block = |at| Descriptor { local: at, remote: SIZE - BLOCK - at, len: BLOCK };
        let blocks: Vec<_> = (0..SIZE).step_by(2 * BLOCK).map(block).collect();
        let route = self.transfer(op, &blocks).unwrap();
        let [mut memory, mut file] = [1, 2].map(pattern);
        for Descriptor { local, remote, len } in blocks {
            let (from, to) =
                op.source_and_destination(&mut memory[local..][..len], &mut file[remote..][..len]);
            to.copy_from_slice(from);
        }
        assert!(contents(self.memory.buffer()) == memory && fs::read(&self.path).unwrap() == file);
        assert_eq!(self.agent.receive(PATIENCE, |it| assert_eq!(it.payload, b"done")).unwrap(), 1);
        route
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let refusal = result.unwrap_err();
    assert!(refusal.kind() == kind && refusal.to_string().contains(words), "{refusal:?}");
}

#[test]
fn blocks_reach_their_places_with_and_without_the_page_cache() {
    for api in allowed_apis() {
        for (flags, reason) in [(0, "page cache"), (libc::O_DIRECT, "direct I/O")] {
            for op in [Op::Write, Op::Read] {
                let route = Rig::new(api, Location::Host, &read_write(flags)).scatter(op);
                assert_eq!(route.name, format!("posix/{}", api.to_lowercase()));
                assert!(route.reason.contains(reason) && !route.staged, "{route:?}");
            }
        }
    }
}

#[test]
fn device_memory_is_staged() {
    Emulation::new().rocm(GpuConfig::default()).run(|_| {
        let device = Location::Device(DeviceId { vendor: Vendor::Rocm, index: 0 });
        for (api, op) in allowed_apis().cycle().zip([Op::Write, Op::Read]) {
            assert!(Rig::new(api, device, &read_write(libc::O_DIRECT)).scatter(op).staged);
        }
    });
}

#[test]
fn direct_io_names_what_is_misaligned_but_a_buffer_takes_any_range() {
    let rig = Rig::new("AIO", Location::Host, &read_write(libc::O_DIRECT));
    let good = Descriptor { local: 0, remote: 0, len: BLOCK };
    for (bad, what) in [
        (Descriptor { len: 1000, ..good }, "a length that is a multiple of"),
        (Descriptor { remote: 1, ..good }, "a file offset that"),
        (Descriptor { local: 1, ..good }, "a memory address that"),
    ] {
        assert_refused(rig.transfer(Op::Write, &[bad]), ErrorKind::InvalidInput, what);
    }
    let (file, mut expected) = (rig.file.buffer(), pattern(2));
    file.fill(3, SIZE - 10, 9).and_then(|()| file.write(5, b"odd")).unwrap();
    expected[3..SIZE - 7].fill(9);
    expected[5..8].copy_from_slice(b"odd");
    assert!(contents(file) == expected);
}

#[test]
fn a_read_past_the_end_of_a_file_that_shrank_fails_where_it_ends() {
    for api in allowed_apis() {
        let rig = Rig::new(api, Location::Host, &read_write(0));
        rig.path.as_file().set_len(5000).unwrap();
        assert_refused(rig.transfer(Op::Read, &WHOLE), ErrorKind::System, "5000: the file ends");
    }
}

#[test]
fn a_read_only_file_is_read_and_never_written() {
    let rig = Rig::new("AIO", Location::Host, OpenOptions::new().read(true));
    assert_refused(rig.transfer(Op::Write, &WHOLE), ErrorKind::InvalidInput, "open for writing");
    rig.scatter(Op::Read);
}

#[test]
fn files_and_memory_are_not_mistaken_for_each_other() {
    let Rig { ref peer, ref memory, ref file, ref remote, ref path, .. } =
        Rig::new("AIO", Location::Host, &read_write(0));
    let mut posix = LaneOptions::default();
    posix.backend = Some(BackendKind::Posix);
    let remote_memory = peer.region(memory.id()).unwrap();
    for (options, local, remote, words) in [
        (LaneOptions::default(), memory, remote, "only POSIX reaches a file"),
        (posix.clone(), memory, &remote_memory, "POSIX reaches only files"),
        (posix, file, remote, "must be the remote region"),
    ] {
        let prepared = peer.lane_with(&options).unwrap().prepare(Op::Read, local, remote, &WHOLE);
        assert_refused(prepared, ErrorKind::InvalidInput, words);
    }
    for (file, len, words) in [
        (File::open(path), SIZE + 1, "fewer than"),
        (File::open(env!("CARGO_TARGET_TMPDIR")), 1, "only a regular file"),
        (OpenOptions::new().append(true).open(path), 1, "appending"),
    ] {
        assert_refused(Buffer::from_file(file.unwrap(), len), ErrorKind::InvalidInput, words);
    }
    assert_refused(Buffer::allocate(Location::File, 1), ErrorKind::InvalidInput, "not memory");
}

#[test]
fn a_forbidden_io_uring_is_reported_with_the_remedy() {
    let [aio, uring] = APIS.map(|api| Rig::new(api, Location::Host, &read_write(0)));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            forbid_io_uring_to_this_thread();
            assert_refused(uring.lane(), ErrorKind::Unavailable, "io_uring: it is forbidden");
            assert_refused(uring.lane(), ErrorKind::Unavailable, "set posix_api_type to AIO");
            aio.scatter(Op::Write);
        });
    });
}

/// As a container's seccomp profile does.
fn forbid_io_uring_to_this_thread() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_io_uring_setup as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program, which outlives the call.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &program) }, 0);
}
