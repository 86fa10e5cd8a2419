//! A UCP context, and memory that is registered with it.

use std::sync::Arc;
use std::{ptr, slice};

use serde::{Deserialize, Serialize};

use super::config::{Config, Scope, tuning};
use super::library::{OLDEST, Ucp};
use super::request_pool;
use super::sys::{self, Handle, MemoryType};
use super::transports::Transports;
use crate::backend::Settings;
use crate::memory::Result;

/// Any thread may use it.
pub(super) struct Context {
    pub(super) ucp: &'static Ucp,
    pub(super) handle: Handle,
}

impl Context {
    pub(super) fn open(ucp: &'static Ucp, settings: &Settings, scope: Scope) -> Result<Arc<Self>> {
        crate::memory::limits::check_descriptors(0, "UCX")?;
        let plain = Self::start(ucp, &Config::new(ucp, settings, scope, &[])?)?;
        let tuning = tuning(&Transports::offered_by(&plain), settings.nics.len(), ucp.version);
        if tuning.is_empty() {
            return Ok(plain);
        }
        drop(plain);
        Self::start(ucp, &Config::new(ucp, settings, scope, &tuning)?)
    }

    fn start(ucp: &'static Ucp, config: &Config) -> Result<Arc<Self>> {
        let params = sys::Params {
            field_mask: sys::UCP_PARAM_FIELD_FEATURES
                | sys::UCP_PARAM_FIELD_REQUEST_INIT
                | sys::UCP_PARAM_FIELD_MT_WORKERS_SHARED,
            features: sys::UCP_FEATURE_RMA | sys::UCP_FEATURE_AM | sys::UCP_FEATURE_WAKEUP,
            request_init: Some(request_pool::clear),
            mt_workers_shared: 1,
            ..Default::default()
        };
        let mut handle = Handle::default();
        // SAFETY: the mask names the fields that are set, and the call stores one handle.
        let status = unsafe {
            (ucp.api.ucp_init_version)(OLDEST.0, OLDEST.1, &params, config.handle, &mut handle)
        };
        ucp.check(status, "start with these transports and devices")?;
        let context = Self { ucp, handle };
        request_pool::set_size(context.query(sys::UCP_ATTR_FIELD_REQUEST_SIZE).request_size);
        Ok(Arc::new(context))
    }

    /// Whether this build of UCX has a module for the memory, and the module found its driver.
    pub(super) fn knows(&self, memory_type: MemoryType) -> bool {
        self.query(sys::UCP_ATTR_FIELD_MEMORY_TYPES).memory_types & (1 << memory_type) != 0
    }

    /// What UCX does not tell is zero.
    fn query(&self, field_mask: u64) -> sys::ContextAttr {
        let mut attr = sys::ContextAttr { field_mask, ..Default::default() };
        // SAFETY: the call fills the fields that the mask names, all of which the struct has.
        unsafe { (self.ucp.api.ucp_context_query)(self.handle, &mut attr) };
        attr
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: its workers and mappings kept it alive, so they are gone.
        unsafe { (self.ucp.api.ucp_cleanup)(self.handle) };
    }
}

/// Registered memory.
pub(super) struct Mapping {
    pub(super) context: Arc<Context>,
    pub(super) handle: Handle,
    pub(super) address: usize,
    pub(super) memory_type: MemoryType,
}

/// What a peer needs to access a [`Mapping`].
#[derive(Serialize, Deserialize)]
pub(super) struct PackedKey {
    pub(super) address: u64,
    pub(super) bytes: Vec<u8>,
}

impl Mapping {
    /// # Safety
    /// The range must be memory of this type, and outlive both the result and every worker that
    /// may still receive requests for it.
    pub(super) unsafe fn new(
        context: &Arc<Context>,
        address: usize,
        length: usize,
        memory_type: MemoryType,
    ) -> Result<Self> {
        let field_mask = sys::UCP_MEM_MAP_PARAM_FIELD_ADDRESS
            | sys::UCP_MEM_MAP_PARAM_FIELD_LENGTH
            | sys::UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
        let params = sys::MemMapParams { field_mask, address, length, unused: 0, memory_type };
        let (ucp, mut handle) = (context.ucp, Handle::default());
        // SAFETY: the caller vouches for the range, and the call stores one handle.
        let status = unsafe { (ucp.api.ucp_mem_map)(context.handle, &params, &mut handle) };
        ucp.check(status, "register the memory")?;
        Ok(Self { context: context.clone(), handle, address, memory_type })
    }

    pub(super) fn pack_key(&self) -> Result<PackedKey> {
        let (ucp, mut packed, mut len) = (self.context.ucp, ptr::null_mut(), 0);
        // SAFETY: on success UCX has stored a buffer and its length, which is ours to release.
        unsafe {
            let status =
                (ucp.api.ucp_rkey_pack)(self.context.handle, self.handle, &mut packed, &mut len);
            ucp.check(status, "pack a remote key")?;
            let bytes = slice::from_raw_parts(packed, len).to_vec();
            (ucp.api.ucp_rkey_buffer_release)(packed);
            Ok(PackedKey { address: self.address as u64, bytes })
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: work keeps its region, and so the mapping, alive.
        unsafe { (self.context.ucp.api.ucp_mem_unmap)(self.context.handle, self.handle) };
    }
}
