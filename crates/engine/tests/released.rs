//! The public API of the first release. If this does not compile, programs written against that
//! release do not either. Add what later releases promise, and change nothing.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::fs::File;
use std::hash::Hash;
use std::net::IpAddr;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use lanebench_engine::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

macro_rules! items {
    ($($item:path: $signature:ty;)*) => { $(const _: $signature = $item;)* };
}

macro_rules! fields {
    ($($owner:ty { $($field:ident: $kind:ty),* })*) => {
        $($(const _: fn($owner) -> $kind = |owner| owner.$field;)*)*
    };
}

macro_rules! implement {
    ($($kind:ty),*: $first:ident $(+ $more:ident)*) => {
        const _: () = {
            const fn has<T: $first $(+ $more)*>() {}
            $(has::<$kind>();)*
        };
    };
}

items! {
    Agent::new: fn(&str) -> Result<Agent>;
    Agent::with_options: fn(&str, &AgentOptions) -> Result<Agent>;
    Agent::register: fn(&Agent, &Buffer) -> Result<Region>;
    Agent::metadata: fn(&Agent) -> Vec<u8>;
    Agent::connect: fn(&Agent, &[u8]) -> Result<Peer>;
    BackendKind::ALL: &[BackendKind];
    BackendKind::name: fn(BackendKind) -> &'static str;
    Buffer::allocate: fn(Location, usize) -> Result<Buffer>;
    Buffer::allocate_with: fn(Location, usize, &AllocOptions) -> Result<Buffer>;
    Buffer::from_file: fn(File, usize) -> Result<Buffer>;
    Buffer::size: fn(&Buffer) -> usize;
    Buffer::location: fn(&Buffer) -> Location;
    Buffer::address: fn(&Buffer) -> usize;
    Buffer::write: fn(&Buffer, usize, &[u8]) -> Result<()>;
    Buffer::read: fn(&Buffer, usize, &mut [u8]) -> Result<()>;
    Buffer::fill: fn(&Buffer, usize, usize, u8) -> Result<()>;
    DeviceId::info: fn(DeviceId) -> Result<&'static DeviceInfo>;
    Error::kind: fn(&Error) -> ErrorKind;
    Lane::prepare: fn(&mut Lane, Op, &Region, &RemoteRegion, &[Descriptor]) -> Result<Transfer>;
    Lane::post: fn(&mut Lane, &Transfer) -> Result<Ticket>;
    Lane::post_and_notify: fn(&mut Lane, &Transfer, &[u8]) -> Result<Ticket>;
    Lane::notify: fn(&mut Lane, &[u8]) -> Result<Ticket>;
    Lane::poll: fn(&mut Lane, Ticket) -> Result<bool>;
    Lane::wait: fn(&mut Lane, Ticket, Duration) -> Result<()>;
    Lane::plain_copy: fn(&mut Lane, &Region, &RemoteRegion) -> Result<Option<PlainCopy>>;
    Lane::traffic: fn(&Lane) -> Vec<Traffic>;
    PcieLink::gb_s: fn(PcieLink) -> f64;
    Peer::name: fn(&Peer) -> &str;
    Peer::region_ids: fn(&Peer) -> &[RegionId];
    Peer::region: fn(&Peer, RegionId) -> Result<RemoteRegion>;
    Peer::lane: fn(&Peer) -> Result<Lane>;
    Peer::lane_with: fn(&Peer, &LaneOptions) -> Result<Lane>;
    Placement::link_warning: fn(&Placement) -> Option<String>;
    PlainCopy::between: fn(&Buffer, &Buffer) -> Result<PlainCopy>;
    PlainCopy::copy: fn(&mut PlainCopy, Op, &[Descriptor]) -> Result<()>;
    Region::id: fn(&Region) -> RegionId;
    Region::buffer: fn(&Region) -> &Buffer;
    RemoteRegion::size: fn(&RemoteRegion) -> usize;
    Topology::numa_node_of_nic: fn(&Topology, &str) -> Option<u32>;
    Topology::cpus_of_numa_node: fn(&Topology, u32) -> Vec<usize>;
    Topology::system: fn() -> Topology;
    Topology::placement: fn(&Topology, &DeviceInfo) -> Placement;
    Topology::peer_access: fn(&Topology, DeviceId, DeviceId) -> Result<PeerAccess>;
    Transfer::merged_descriptors: fn(&Transfer) -> usize;
    Transfer::route: fn(&Transfer) -> Route;
    Vendor::ALL: &[Vendor];
    Vendor::name: fn(Vendor) -> &'static str;
    Vendor::probe: fn(Vendor) -> &'static ProviderInfo;
    Vendor::detect: fn() -> Result<Vendor>;
    Buffer::from_raw: unsafe fn(Location, usize, usize, bool, Vec<u8>) -> Result<Buffer>;
    Op::source_and_destination: fn(Op, u8, u8) -> (u8, u8);
    host_cache_bytes: fn(usize) -> Option<u64>;
    prepare_process: unsafe fn();
}

fields! {
    AgentOptions { timeout: Duration, listen: Option<IpAddr>, nics: Vec<String>,
        backend_parameters: BTreeMap<String, String> }
    AllocOptions { host_memory: HostMemory, huge_pages: bool, vmm: bool }
    Descriptor { local: usize, remote: usize, len: usize }
    DeviceId { vendor: Vendor, index: usize }
    DeviceInfo { id: DeviceId, name: String, uuid: [u8; 16], driver: usize,
        parent: Option<DeviceId>, generation: Option<String>, memory_bytes: Option<u64>,
        cache_bytes: Option<u64>, pci_address: Option<String>, integrated: bool, dma_buf: bool }
    LaneOptions { backend: Option<BackendKind>, gpu_copy: GpuCopy, staging: Staging }
    Notification<'static> { sender: &'static str, payload: &'static [u8] }
    PcieLink { speed_gt_s: f64, width: u32 }
    PeerAccess { access: bool, atomics: Option<bool>, reason: String }
    Placement { root: Option<String>, switches: Vec<String>, link: Option<PcieLink>,
        max_link: Option<PcieLink>, numa_node: Option<u32>, nearest_nic: Option<String>,
        iommu: Option<Iommu>, acs_redirects: Option<bool>, physical_function: Option<String> }
    ProviderInfo { problem: Option<String>, library: Option<PathBuf>, version: Option<String>,
        drivers: Vec<PathBuf>, searched: Vec<String>, notes: Vec<String>, devices: Vec<DeviceInfo> }
    Route { backend: BackendKind, name: String, staged: bool, reason: String }
    Traffic { local: String, remote: String, bytes: u64 }
}

implement! {
    Agent, AgentOptions, AllocOptions, BackendKind, Buffer, Descriptor, DeviceId, DeviceInfo, Error,
    ErrorKind, GpuCopy, HostMemory, Iommu, Lane, LaneOptions, Location, Notification, Op,
    PcieLink, Peer, PeerAccess, Placement, PlainCopy, ProviderInfo, Region, RegionId,
    RemoteRegion, Route, Staging, Ticket, Topology, Traffic, Transfer, Vendor:
    Debug + Send + Unpin
}
implement! {
    Agent, AgentOptions, AllocOptions, BackendKind, Buffer, Descriptor, DeviceId, DeviceInfo, Error,
    ErrorKind, GpuCopy, HostMemory, Iommu, LaneOptions, Location, Notification, Op, PcieLink,
    Peer, PeerAccess, Placement, ProviderInfo, Region, RegionId, RemoteRegion, Route, Staging,
    Ticket, Topology, Traffic, Transfer, Vendor: Sync
}
implement! {
    AgentOptions, AllocOptions, BackendKind, Buffer, Descriptor, DeviceId, DeviceInfo, Error,
    ErrorKind, GpuCopy, HostMemory, Iommu, LaneOptions, Location, Notification, Op, PcieLink,
    Peer, PeerAccess, Placement, ProviderInfo, RegionId, RemoteRegion, Route, Staging, Ticket,
    Topology, Traffic, Vendor: Clone
}
implement! {
    BackendKind, Descriptor, DeviceId, ErrorKind, GpuCopy, HostMemory, Iommu, Location,
    Notification, Op, PcieLink, RegionId, Staging, Ticket, Vendor: Copy
}
implement! {
    AgentOptions, AllocOptions, GpuCopy, HostMemory, LaneOptions, Placement, ProviderInfo, Staging:
    Default
}
implement!(BackendKind, DeviceId, Error, Location, PcieLink, Vendor: Display);
implement!(BackendKind, DeviceId, Vendor: FromStr);
implement! {
    BackendKind, Descriptor, DeviceId, ErrorKind, GpuCopy, HostMemory, Iommu, Location, Op,
    PcieLink, PeerAccess, Placement, RegionId, Route, Staging, Ticket, Traffic, Vendor:
    PartialEq
}
implement! {
    BackendKind, Descriptor, DeviceId, ErrorKind, GpuCopy, HostMemory, Iommu, Location, Op,
    RegionId, Route, Staging, Ticket, Traffic, Vendor: Eq
}
implement!(DeviceId, Location, RegionId, Vendor: Hash);
implement!(DeviceId, RegionId, Vendor: Ord);
implement! {
    AgentOptions, AllocOptions, BackendKind, Descriptor, DeviceId, DeviceInfo, Error, ErrorKind,
    GpuCopy, HostMemory, Iommu, LaneOptions, Location, Notification, Op, PcieLink, PeerAccess,
    Placement, ProviderInfo, RegionId, Route, Staging, Ticket, Topology, Traffic, Vendor:
    UnwindSafe + RefUnwindSafe
}
implement! {
    AllocOptions, BackendKind, Descriptor, DeviceId, DeviceInfo, Error, ErrorKind, GpuCopy,
    HostMemory, Iommu, Location, Op, PcieLink, PeerAccess, Placement, ProviderInfo, RegionId,
    Route, Staging, Traffic, Vendor: Serialize + DeserializeOwned
}

/// Checks that each variant is still saved under the same name, and casts to the same number.
macro_rules! assert_variants {
    ($kind:ident: $($variant:ident = $name:literal),*) => {
        let variants = [$(($kind::$variant, $name)),*];
        for (number, (variant, name)) in variants.into_iter().enumerate() {
            assert_eq!(variant as usize, number, "{variant:?}");
            assert_eq!(serde_json::from_value::<$kind>(name.into()).unwrap(), variant);
            assert_eq!(serde_json::to_value(variant).unwrap(), name);
        }
    };
}

#[test]
fn variants_keep_their_names_and_places() {
    assert_variants!(BackendKind: Ipc = "IPC", Libfabric = "LIBFABRIC", Ucx = "UCX", Tcp = "TCP",
        Posix = "POSIX");
    assert_variants!(ErrorKind: InvalidInput = "InvalidInput", Unavailable = "Unavailable",
        OutOfMemory = "OutOfMemory", System = "System", PeerLost = "PeerLost", Revoked = "Revoked",
        TimedOut = "TimedOut");
    assert_variants!(GpuCopy: Auto = "auto", Engine = "engine", Kernel = "kernel");
    assert_variants!(HostMemory: Shared = "shared", Private = "private");
    assert_variants!(Iommu: Off = "off", Passthrough = "passthrough", Translated = "translated");
    assert_variants!(Op: Read = "READ", Write = "WRITE");
    assert_variants!(Staging: Auto = "auto", Never = "never", Always = "always");
    assert_variants!(Vendor: Neuron = "neuron", Cuda = "cuda", Rocm = "rocm",
        LevelZero = "level-zero");
}

#[test]
fn values_that_the_release_saved_are_read() {
    fn read<T: DeserializeOwned>(text: &str) -> T {
        serde_json::from_str(text).unwrap()
    }
    let gpu = Location::Device(DeviceId { vendor: Vendor::Cuda, index: 1 });
    let places: Vec<Location> = read(r#"["host", {"device": "cuda:1"}, "file"]"#);
    assert_eq!(places, [Location::Host, gpu, Location::File]);
    assert!(read::<AllocOptions>(r#"{"host_memory":"shared","huge_pages":false,"vmm":true}"#).vmm);
    assert_eq!(read::<Traffic>(r#"{"local": "a", "remote": "b", "bytes": 7}"#).bytes, 7);
    assert_eq!(read::<Placement>(r#"{"switches": [], "numa_node": 1}"#).numa_node, Some(1));
    let device = r#"{"id": "cuda:1", "name": "H100", "uuid": [0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0],
        "driver": 0, "integrated": false, "dma_buf": true}"#;
    let provider = format!(r#"{{"drivers":[], "searched":[], "notes":[], "devices":[{device}]}}"#);
    assert_eq!(read::<ProviderInfo>(&provider).devices[0].name, "H100");
}

#[test]
fn a_program_of_the_release_still_moves_its_bytes() -> Result<(), Box<dyn std::error::Error>> {
    const TIMEOUT: Duration = Duration::from_secs(60);
    let (target, initiator) = (Agent::new("target")?, Agent::new("initiator")?);
    let theirs = target.register(&Buffer::allocate(Location::Host, 4096)?)?;
    let ours = initiator.register(&Buffer::allocate(Location::Host, 4096)?)?;
    ours.buffer().write(0, b"hello")?;

    let peer = initiator.connect(&target.metadata())?;
    let (remote, mut lane) = (peer.region(peer.region_ids()[0])?, peer.lane()?);
    let block = Descriptor { local: 0, remote: 8, len: 5 };
    let transfer = lane.prepare(Op::Write, &ours, &remote, &[block])?;
    let ticket = lane.post_and_notify(&transfer, &[7; MAX_NOTIFICATION_LEN][..4096])?;
    lane.wait(ticket, TIMEOUT)?;

    assert_eq!(target.receive(TIMEOUT, |it| assert_eq!(it.payload, [7; 4096]))?, 1);
    let mut arrived = [0; 5];
    theirs.buffer().read(8, &mut arrived)?;
    assert_eq!(&arrived, b"hello");
    Ok(())
}

/// The one enum that a program may match without a wildcard.
const _: fn(Op) = |(Op::Read | Op::Write)| {};
