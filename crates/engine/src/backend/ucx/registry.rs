//! Registers an agent's regions with UCX.

use std::sync::Arc;

use super::context::{Context, Mapping};
use super::device_memory::memory_type;
use super::responder::Responders;
use crate::backend::LocalMemory;
use crate::memory::Result;

#[derive(Clone)]
pub(super) struct Registry {
    pub(super) context: Arc<Context>,
    pub(super) responders: Arc<Responders>,
}

/// It is attached to its region, and dropped just before the memory.
struct Registration {
    mapping: Mapping,
    responders: Arc<Responders>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // A peer's loans end when it dies, although its puts may still wait in a queue. UCX would
        // carry them out without looking at the key.
        self.responders.stop_abandoned();
    }
}

impl Registry {
    /// Registers `memory` if this is the first time, and lets `inspect` see the result.
    pub(super) fn with_mapping<T>(
        &self,
        memory: &LocalMemory,
        inspect: impl FnOnce(&Mapping) -> Result<T>,
    ) -> Result<T> {
        let (context, buffer) = (&self.context, &memory.buffer);
        let register = || {
            let memory_type = memory_type(context, buffer)?;
            // SAFETY: the region outlives its attachments. Peers that are alive have given it back
            // by then, and the workers of the others are stopped.
            let mapping =
                unsafe { Mapping::new(context, buffer.address(), buffer.size(), memory_type)? };
            Ok(Arc::new(Registration { mapping, responders: self.responders.clone() }))
        };
        let is_ours = |known: &Arc<Registration>| Arc::ptr_eq(&known.mapping.context, context);
        inspect(&memory.attachment(is_ours, register)?.mapping)
    }
}
