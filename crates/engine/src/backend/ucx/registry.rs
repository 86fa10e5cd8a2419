//! Registers an agent's regions with UCX.

use std::sync::Arc;

use super::context::{Context, Mapping, PackedKey};
use super::device_memory::memory_type;
use crate::backend::target::{Exposed, Threads};
use crate::backend::{Borrower, LocalMemory};
use crate::memory::Result;

#[derive(Clone)]
pub(super) struct Registry {
    pub(super) context: Arc<Context>,
    pub(super) threads: Arc<Threads>,
}

impl Registry {
    /// What `peer` needs to reach `memory`.
    pub(super) fn lend(&self, memory: &LocalMemory, peer: &Arc<dyn Borrower>) -> Result<PackedKey> {
        let mapping = self.register(memory)?;
        mapping.expose_to(peer)?;
        mapping.pack_key()
    }

    /// Registers `memory` if this is the first time, and lets `inspect` see the result.
    pub(super) fn with_mapping<T>(
        &self,
        memory: &LocalMemory,
        inspect: impl FnOnce(&Mapping) -> Result<T>,
    ) -> Result<T> {
        inspect(&*self.register(memory)?)
    }

    fn register(&self, memory: &LocalMemory) -> Result<Arc<Exposed<Mapping>>> {
        let (context, buffer) = (&self.context, &memory.buffer);
        let register = || {
            let memory_type = memory_type(context, buffer)?;
            // SAFETY: the result keeps the buffer. Peers that are alive have given it back when
            // that is dropped, and the workers of the others are stopped.
            let mapping =
                unsafe { Mapping::new(context, buffer.address(), buffer.size(), memory_type)? };
            Ok(Arc::new(Exposed::new(mapping, buffer, &self.threads)))
        };
        let is_ours = |known: &Arc<Exposed<Mapping>>| Arc::ptr_eq(&known.context, context);
        memory.attachment(is_ours, register)
    }
}
