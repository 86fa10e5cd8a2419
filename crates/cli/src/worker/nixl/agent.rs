//! An agent with one backend, and what is registered with it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int};
use std::ops::Range;
use std::sync::Arc;
use std::{ptr, slice};

use anyhow::{Context, Result, ensure};
use lanebench_engine::{Buffer, Location};
use lanebench_loader::call;
use serde::{Deserialize, Serialize};

use super::advice;
use super::library::{Nixl, Owned};
use super::sys::{self, AgentConfig, NULL, Raw};

/// What the offsets of descriptors count from. NIXL names memory, files, volumes and objects alike.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Segment {
    pub(super) kind: c_int,
    pub(super) start: usize,
    pub(super) device: u64,
}

impl Segment {
    pub(super) fn of(buffer: &Buffer) -> Self {
        let (kind, device) = match buffer.location() {
            Location::Device(id) => (sys::VRAM, id.index as u64),
            _ => (sys::DRAM, 0),
        };
        Self { kind, start: buffer.address(), device }
    }

    /// The address and device of block number `index`. An object can only be written whole, so
    /// each block is one.
    pub(super) fn place(self, offset: usize, index: usize) -> (usize, u64) {
        match self.kind {
            sys::OBJECT => (0, self.device + index as u64),
            _ => (self.start + offset, self.device),
        }
    }
}

pub(super) struct Agent {
    pub(super) nixl: &'static Nixl,
    handle: Owned,
}

impl Agent {
    /// Unless it `is_shared`, the agent takes no locks, and only one thread at a time may use it.
    pub(super) fn new(
        nixl: &'static Nixl,
        name: &str,
        progress_thread: bool,
        is_shared: bool,
    ) -> Result<Self> {
        let config = AgentConfig {
            enable_prog_thread: progress_thread,
            thread_sync: if is_shared { sys::SYNC_READER_WRITER } else { sys::SYNC_NONE },
            ..AgentConfig::default()
        };
        let name = CString::new(name)?;
        // SAFETY: the call copies its arguments, and stores an agent.
        unsafe {
            let mut handle = Owned::empty(nixl.api.nixl_capi_destroy_agent);
            call!(
                nixl,
                nixl_capi_create_configured_agent(name.as_ptr(), &config, &mut handle.raw)
            )?;
            Ok(Self { nixl, handle })
        }
    }

    pub(super) fn raw(&self) -> Raw {
        self.handle.raw
    }

    /// Starts a plugin with `parameters` on top of its defaults.
    pub(super) fn add_backend(
        &self,
        plugin: &str,
        parameters: &BTreeMap<String, String>,
        for_storage: bool,
    ) -> Result<()> {
        let (nixl, agent, name) = (self.nixl, self.raw(), CString::new(plugin)?);
        // SAFETY: the calls copy the strings, and each stores objects of the types expected here.
        // The backend belongs to the agent: only the handle on it is destroyed.
        unsafe {
            let mut kinds = Owned::empty(nixl.api.nixl_capi_destroy_mem_list);
            let mut all = Owned::empty(nixl.api.nixl_capi_destroy_params);
            let mut backend = Owned::empty(nixl.api.nixl_capi_destroy_backend);
            let name = name.as_ptr();
            call!(nixl, nixl_capi_get_plugin_params(agent, name, &mut kinds.raw, &mut all.raw))
                .map_err(|_| advice::plugin_not_loaded(&nixl.path, plugin))?;
            ensure!(
                for_storage || self.are_all_memory(&kinds)?,
                "NIXL's {plugin} plugin is for storage, but both sides of this run are memory; \
                 use a network plugin such as UCX"
            );
            for (key, value) in parameters {
                let (key, value) = (CString::new(&**key)?, CString::new(&**value)?);
                call!(nixl, nixl_capi_params_add(all.raw, key.as_ptr(), value.as_ptr()))?;
            }
            call!(nixl, nixl_capi_create_backend(agent, name, all.raw, &mut backend.raw))
                .with_context(|| advice::plugin_not_started(plugin, parameters))
        }
    }

    fn are_all_memory(&self, kinds: &Owned) -> Result<bool> {
        let (mut count, mut kind) = (0, 0);
        // SAFETY: the calls store one number each.
        unsafe {
            call!(self.nixl, nixl_capi_mem_list_size(kinds.raw, &mut count))?;
            for index in 0..count {
                call!(self.nixl, nixl_capi_mem_list_get(kinds.raw, index, &mut kind))?;
                if ![sys::DRAM, sys::VRAM].contains(&kind) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Registers ranges that lie within `buffer`.
    pub(super) fn register(
        self: &Arc<Self>,
        buffer: &Buffer,
        ranges: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<Registration> {
        let unnamed = ranges.into_iter().map(|range| (range, String::new()));
        self.register_in(Segment::of(buffer), buffer, unnamed)
    }

    /// Registers ranges of a segment that `buffer` stands for, each with its name if it is an object.
    pub(super) fn register_in(
        self: &Arc<Self>,
        segment: Segment,
        buffer: &Buffer,
        parts: impl IntoIterator<Item = (Range<usize>, String)>,
    ) -> Result<Registration> {
        let nixl = self.nixl;
        // SAFETY: the list is of the type expected, and the registration keeps the memory alive.
        unsafe {
            let mut list = Owned::empty(nixl.api.nixl_capi_destroy_reg_dlist);
            call!(nixl, nixl_capi_create_reg_dlist(segment.kind, &mut list.raw))?;
            for (index, (range, name)) in parts.into_iter().enumerate() {
                let ((at, device), len) = (segment.place(range.start, index), range.len());
                let (key, key_len) = (name.as_ptr(), name.len());
                call!(nixl, nixl_capi_reg_dlist_add_desc(list.raw, at, len, device, key, key_len))?;
            }
            call!(nixl, nixl_capi_register_mem(self.raw(), list.raw, NULL))?;
            Ok(Registration { list, agent: self.clone(), buffer: buffer.clone() })
        }
    }

    pub(super) fn metadata(&self) -> Result<Vec<u8>> {
        let (mut data, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the call stores `len` bytes from `malloc`, which are ours to free.
        unsafe {
            call!(self.nixl, nixl_capi_get_local_md(self.raw(), &mut data, &mut len))?;
            let bytes = slice::from_raw_parts(data.cast::<u8>(), len).to_vec();
            libc::free(data);
            Ok(bytes)
        }
    }

    /// Returns the peer's name.
    pub(super) fn load_peer(&self, metadata: &[u8]) -> Result<CString> {
        let (data, len, mut name) = (metadata.as_ptr(), metadata.len(), ptr::null_mut());
        // SAFETY: the call copies the bytes, and stores a string from `malloc` that is ours to free.
        unsafe {
            call!(self.nixl, nixl_capi_load_remote_md(self.raw(), data, len, &mut name))?;
            let copy = CStr::from_ptr(name).into();
            libc::free(name.cast());
            Ok(copy)
        }
    }

    pub(super) fn forget_peer(&self, name: &CStr) {
        // SAFETY: the call copies the name. It fails only if NIXL has dropped the peer already.
        unsafe { (self.nixl.api.nixl_capi_invalidate_remote_md)(self.raw(), name.as_ptr()) };
    }
}

/// Lasts until it is dropped.
pub(super) struct Registration {
    list: Owned,
    agent: Arc<Agent>,
    pub(super) buffer: Buffer,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let api = &self.agent.nixl.api;
        // SAFETY: this is the list that was registered.
        unsafe { (api.nixl_capi_deregister_mem)(self.agent.raw(), self.list.raw, NULL) };
    }
}
