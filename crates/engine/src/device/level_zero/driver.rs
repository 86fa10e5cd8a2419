//! One driver, and what its devices share.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use super::extensions::Extensions;
use super::pinning::Pinner;
use super::sharing::SharingCalls;
use super::status::{call, list, output};
use super::sys::{Address, AllocProperties, Api, ContextDesc, Handle};
use crate::device::PeerAnswer;
use crate::memory::{Result, lock};

pub(super) struct Driver {
    pub(super) api: &'static Api,
    /// Its position in the loader's list.
    pub(super) index: usize,
    handle: Handle,
    /// By the index in their ids.
    devices: Mutex<BTreeMap<usize, Handle>>,
    peer_answers: Mutex<BTreeMap<(usize, usize), PeerAnswer>>,
    context: OnceLock<Result<Context>>,
    pinner: OnceLock<Option<Pinner>>,
}

impl Driver {
    pub(super) fn new(api: &'static Api, handle: Handle, index: usize) -> Self {
        let (devices, peer_answers, context, pinner) = Default::default();
        Self { api, index, handle, devices, peer_answers, context, pinner }
    }

    /// Where `zeDeviceGet` lists a device, among others that may not be usable.
    pub(super) fn position_of(&self, device: Handle) -> Option<usize> {
        // SAFETY: `list` passes room for as many handles as it counts.
        let devices = list(|n, to| unsafe { call!(self.api, zeDeviceGet(self.handle, n, to)) });
        devices.ok()?.iter().position(|&listed| listed == device)
    }

    /// The sub-devices of a whole card, over which it spreads each allocation.
    pub(super) fn tiles_of(&self, device: Handle) -> Vec<Handle> {
        // SAFETY: `list` passes room for as many handles as it counts.
        list(|n, to| unsafe { call!(self.api, zeDeviceGetSubDevices(device, n, to)) })
            .unwrap_or_default()
    }

    pub(super) fn add_device(&self, index: usize, handle: Handle) {
        lock(&self.devices).insert(index, handle);
    }

    /// `None` if the device is not this driver's.
    pub(super) fn device(&self, index: usize) -> Option<Handle> {
        lock(&self.devices).get(&index).copied()
    }

    /// Calls `ask` once for each pair, and from one thread at a time: Intel's driver builds its
    /// tables of peers and of the fabric at the first question, without a lock.
    pub(super) fn peer_answer(
        &self,
        pair: (usize, usize),
        ask: impl FnOnce() -> Result<PeerAnswer>,
    ) -> Result<PeerAnswer> {
        match lock(&self.peer_answers).entry(pair) {
            Entry::Occupied(known) => Ok(*known.get()),
            Entry::Vacant(unknown) => Ok(*unknown.insert(ask()?)),
        }
    }

    /// One context spans all devices, so that each can copy its peers' memory. Intel's driver
    /// lets it use the memory of the application's contexts too.
    pub(super) fn context(&self) -> Result<Context> {
        let (api, desc) = (self.api, ContextDesc::default());
        let create = || {
            // SAFETY: the handle is a driver, and `output` passes room for the context.
            let handle =
                output(|to| unsafe { call!(api, zeContextCreate(self.handle, &desc, to)) })?;
            let sharing = Box::leak(Box::new(SharingCalls::of(self.extensions(), handle)));
            Ok(Context { api, handle, sharing })
        };
        self.context.get_or_init(create).clone()
    }

    pub(super) fn pinner(&self) -> Option<&Pinner> {
        self.pinner.get_or_init(|| Pinner::of(self.extensions())).as_ref()
    }

    pub(super) fn extensions(&self) -> Extensions {
        Extensions { api: self.api, driver: self.handle }
    }
}

/// A driver's context, which lives as long as the process.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub(super) api: &'static Api,
    pub(super) handle: Handle,
    pub(super) sharing: &'static SharingCalls,
}

impl Context {
    /// The `ze_memory_type_t` of any address, and the device that holds it, if one does.
    pub(super) fn memory_at(self, address: Address) -> Result<(u32, Handle)> {
        let mut device = Handle::default();
        // SAFETY: the address is only looked up, and both outputs are valid.
        let properties: AllocProperties = output(|to| unsafe {
            call!(self.api, zeMemGetAllocProperties(self.handle, address, to, &mut device))
        })?;
        Ok((properties.r#type, device))
    }

    /// The allocation that holds `address`.
    pub(super) fn allocation_of(self, address: Address) -> Result<Range<Address>> {
        let (mut base, mut size) = (0, 0);
        // SAFETY: the address is only looked up, and both outputs are valid.
        unsafe {
            call!(self.api, zeMemGetAddressRange(self.handle, address, &mut base, &mut size))?
        };
        Ok(base..base.saturating_add(size))
    }
}
