//! Starting the driver, and what it says of its devices.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::Card;
use super::abi::{self, Handle, Outcome, Status, Tagged, listing, stype};
use super::state::{CONFIG, State, check_driver, check_stype, driver_handle, enter, unit_handle};
use crate::driver::violation;

const COMPUTE: u32 = 1;
const COPY: u32 = 2;

pub(super) extern "C" fn init(flags: u32) -> Status {
    enter("zeInit", |state| {
        // The flags ask for GPUs (1) or NPUs (2) only.
        let wanted = |card: &Card| flags == 0 || flags & (1 << u32::from(card.npu)) != 0;
        let any = state.units.iter().any(|unit| wanted(&CONFIG.cards[unit.card]));
        if any { Ok(()) } else { Err(abi::UNINITIALIZED) }
    })
}

pub(super) extern "C" fn get_drivers(count: &mut u32, drivers: *mut Handle) -> Status {
    enter("zeDriverGet", |state| {
        // SAFETY: the API has the array hold `count` handles.
        unsafe { listing(count, drivers, state.units.len().min(1)) }.fill(driver_handle());
        Ok(())
    })
}

pub(super) extern "C" fn driver_properties(driver: Handle, _: &mut Tagged<()>) -> Status {
    enter("zeDriverGetProperties", |_| check_driver(driver))
}

pub(super) extern "C" fn extensions(driver: Handle, count: &mut u32, _: *mut ()) -> Status {
    *count = 0;
    enter("zeDriverGetExtensionProperties", |_| check_driver(driver))
}

pub(super) extern "C" fn get(driver: Handle, count: &mut u32, devices: *mut Handle) -> Status {
    enter("zeDeviceGet", |state| {
        check_driver(driver).map(|()| list_children(state, None, count, devices))
    })
}

pub(super) extern "C" fn sub_devices(
    device: Handle,
    count: &mut u32,
    tiles: *mut Handle,
) -> Status {
    enter("zeDeviceGetSubDevices", |state| {
        state.unit(device).map(|_| list_children(state, Some(device), count, tiles))
    })
}

fn list_children(state: &State, parent: Option<Handle>, count: &mut u32, array: *mut Handle) {
    let is_child = |&position: &usize| state.units[position].parent.map(unit_handle) == parent;
    let children: Vec<_> = (0..state.units.len()).filter(is_child).map(unit_handle).collect();
    // SAFETY: the API has the array hold `count` handles.
    let array = unsafe { listing(count, array, children.len()) };
    array.copy_from_slice(&children[..array.len()]);
}

pub(super) extern "C" fn properties(
    device: Handle,
    properties: &mut Tagged<abi::DeviceProperties>,
) -> Status {
    enter("zeDeviceGetProperties", |state| {
        check_stype(properties, stype::DEVICE)?;
        let (unit, card) = (state.unit(device)?, state.card(device)?);
        let body = &mut properties.body;
        (body.kind, body.vendor) = (if card.npu { 5 } else { 1 }, 0x8086);
        body.flags = u32::from(card.integrated) | u32::from(unit.sub_device) << 1;
        (body.tile, body.max_allocation) = (unit.tile.unwrap_or(0).into(), card.max_allocation);
        (body.uuid, body.name) = ([0x86; _], [0; _]);
        body.uuid[8..12].copy_from_slice(&card.pci_address);
        body.uuid[15] = unit.tile.map_or(0, |tile| tile + 1);
        body.name[..card.name.len()].copy_from_slice(card.name.as_bytes());
        // SAFETY: the body of this extension is the version.
        let version = unsafe { properties.extension::<u32>(stype::IP_VERSION) };
        if let Some(version) = version.filter(|_| !CONFIG.no_extensions) {
            const REVISION: u32 = 7;
            *version = card.generation.0 << 22 | card.generation.1 << 14 | REVISION;
        }
        Ok(())
    })
}

/// A card's groups of engines, by ordinal.
pub(super) fn engine_groups(card: &Card) -> Vec<abi::QueueGroup> {
    let compute =
        abi::QueueGroup { flags: COMPUTE | COPY, max_fill_pattern: usize::MAX, queues: 1 };
    let copying =
        [card.copy_engine.into(), card.link_engines].into_iter().filter(|&queues| queues > 0);
    let copying =
        copying.map(|queues| abi::QueueGroup { flags: COPY, max_fill_pattern: 1, queues });
    [compute].into_iter().chain(copying).collect()
}

/// Fills the caller's array of `stype` structs with `items`.
fn describe<T, I>(
    (count, array): (&mut u32, *mut Tagged<T>),
    stype: u32,
    items: Vec<I>,
    store: impl Fn(&mut T, I),
) -> Outcome {
    // SAFETY: the API has the array hold `count` structs.
    for (element, item) in unsafe { listing(count, array, items.len()) }.iter_mut().zip(items) {
        check_stype(element, stype)?;
        store(&mut element.body, item);
    }
    Ok(())
}

pub(super) extern "C" fn queue_groups(
    device: Handle,
    count: &mut u32,
    groups: *mut Tagged<abi::QueueGroup>,
) -> Status {
    enter("zeDeviceGetCommandQueueGroupProperties", |state| {
        let items = engine_groups(state.card(device)?);
        describe((count, groups), stype::QUEUE_GROUP, items, |to, group| *to = group)
    })
}

pub(super) extern "C" fn memories(
    device: Handle,
    count: &mut u32,
    memories: *mut Tagged<abi::DeviceMemory>,
) -> Status {
    enter("zeDeviceGetMemoryProperties", |state| {
        let sizes = vec![state.card(device)?.tile_memory; state.tiles_of(device)?.into()];
        describe((count, memories), stype::DEVICE_MEMORY, sizes, |to, size| to.size = size)
    })
}

pub(super) extern "C" fn caches(
    device: Handle,
    count: &mut u32,
    caches: *mut Tagged<abi::Cache>,
) -> Status {
    enter("zeDeviceGetCacheProperties", |state| {
        state.unit(device)?;
        describe((count, caches), stype::CACHE, vec![1 << 20], |to, size| to.size = size)
    })
}

pub(super) extern "C" fn external_memory(device: Handle, types: &mut Tagged<[u32; 4]>) -> Status {
    enter("zeDeviceGetExternalMemoryProperties", |state| {
        state.unit(device)?;
        const OPAQUE_WIN32: u32 = 4;
        let kind = if CONFIG.windows_handles { OPAQUE_WIN32 } else { abi::DMA_BUF };
        types.body = [kind, kind, 0, 0];
        check_stype(types, stype::EXTERNAL_MEMORY)
    })
}

pub(super) extern "C" fn status(device: Handle) -> Status {
    enter("zeDeviceGetStatus", |state| {
        let is_lost = state.lost_cards.contains(&state.unit(device)?.card);
        if is_lost { Err(abi::DEVICE_LOST) } else { Ok(()) }
    })
}

pub(super) extern "C" fn pci(device: Handle, address: &mut Tagged<[u32; 4]>) -> Status {
    enter("zeDevicePciGetPropertiesExt", |state| {
        address.body = state.card(device)?.pci_address.map(u32::from);
        check_stype(address, stype::PCI)
    })
}

pub(super) extern "C" fn can_access_peer(device: Handle, peer: Handle, access: &mut u8) -> Status {
    enter("zeDeviceCanAccessPeer", |state| {
        *access = CONFIG.can_access(state.unit(device)?.card, state.unit(peer)?.card).into();
        Ok(())
    })
}

pub(super) extern "C" fn peer(device: Handle, peer: Handle, flags: &mut Tagged<u32>) -> Status {
    enter("zeDeviceGetP2PProperties", |state| {
        let (from, to) = (state.unit(device)?.card, state.unit(peer)?.card);
        // Without access, Intel's driver leaves the flags as they were.
        if CONFIG.can_access(from, to) {
            flags.body = 1 | u32::from(from == to || CONFIG.has_fabric(from, to)) << 1;
        }
        check_stype(flags, stype::PEER)
    })
}

/// A vertex is its device's handle plus one.
pub(super) extern "C" fn fabric_vertex(device: Handle, vertex: &mut Handle) -> Status {
    // Intel's driver maps the fabric at the first call, and holds no lock meanwhile.
    static ASKED: AtomicBool = AtomicBool::new(false);
    static MAPPING: AtomicBool = AtomicBool::new(false);
    if !ASKED.swap(true, SeqCst) {
        MAPPING.store(true, SeqCst);
        std::thread::sleep(Duration::from_millis(10));
        MAPPING.store(false, SeqCst);
    } else if MAPPING.load(SeqCst) {
        violation("a second thread asks about the fabric while the first one maps it");
    }
    *vertex = device + 1;
    enter("zeDeviceGetFabricVertexExp", |state| state.unit(device).map(drop))
}

pub(super) extern "C" fn fabric_edges(
    a: Handle,
    b: Handle,
    count: &mut u32,
    edges: *mut Handle,
) -> Status {
    enter("zeFabricEdgeGetExp", |state| {
        let joined = CONFIG.has_fabric(state.unit(a - 1)?.card, state.unit(b - 1)?.card);
        // SAFETY: the API has the array hold `count` handles.
        unsafe { listing(count, edges, joined.into()) }.fill(state.new_handle());
        Ok(())
    })
}

pub(super) extern "C" fn create_context(
    driver: Handle,
    desc: &Tagged<()>,
    context: &mut Handle,
) -> Status {
    enter("zeContextCreate", |state| {
        check_driver(driver).and(check_stype(desc, stype::CONTEXT))?;
        *context = state.new_handle();
        state.contexts.insert(*context);
        Ok(())
    })
}

pub(super) extern "C" fn destroy_context(context: Handle) -> Status {
    enter("zeContextDestroy", |state| {
        state.check_context(context).map(|()| _ = state.contexts.remove(&context))
    })
}
