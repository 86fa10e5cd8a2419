//! What the GPU's addresses mean. An access to any other is a page fault.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, RwLock};

use crate::memory::Pages;
use crate::model::MODEL;

/// Why an engine stops for good.
pub(crate) type Fault = String;

#[derive(Clone)]
pub(crate) struct Mapping {
    pub(crate) host_address: usize,
    pub(crate) len: usize,
    pub(crate) writable: bool,
    /// Keeps the bytes mapped, unless they are the application's.
    pub(crate) _pages: Option<Arc<Pages>>,
}

impl Mapping {
    fn after(&self, bytes: usize) -> Self {
        Self { host_address: self.host_address + bytes, len: self.len - bytes, ..self.clone() }
    }
}

#[derive(Default)]
pub(crate) struct AddressSpace(RwLock<BTreeMap<usize, Mapping>>);

/// Addresses may come with their highest bit repeated.
fn plain(address: u64) -> usize {
    address as usize & ((1 << MODEL.address_bits) - 1)
}

impl AddressSpace {
    /// Replaces whatever lies in the range.
    pub(crate) fn bind(&self, address: u64, len: usize, new: Option<Mapping>) {
        let (mut mappings, start) = (self.0.write().unwrap(), plain(address));
        for cut in [start, start + len] {
            if let Some((&at, across)) = mappings.range_mut(..cut).next_back()
                && at + across.len > cut
            {
                let rest = across.after(cut - at);
                across.len = cut - at;
                mappings.insert(cut, rest);
            }
        }
        mappings.extract_if(start..start + len, |_, _| true).for_each(drop);
        mappings.extend(new.map(|new| (start, new)));
    }

    /// The rest of the mapping that holds `address`.
    fn find(&self, address: u64, write: bool) -> Result<Mapping, Fault> {
        let (mappings, at) = (self.0.read().unwrap(), plain(address));
        match mappings.range(..=at).next_back() {
            Some((&start, found)) if at < start + found.len && (found.writable || !write) => {
                Ok(found.after(at - start))
            }
            _ => Err(format!("page fault {} {at:#x}", if write { "writing" } else { "reading" })),
        }
    }

    pub(crate) fn load(&self, address: u64) -> Result<u32, Fault> {
        let found = self.find(address, false)?;
        // SAFETY: the word is mapped, and commands can only name aligned ones.
        Ok(unsafe { AtomicU32::from_ptr(found.host_address as _) }.load(SeqCst))
    }

    pub(crate) fn load_wide(&self, address: u64) -> Result<u64, Fault> {
        Ok(u64::from(self.load(address)?) | u64::from(self.load(address + 4)?) << 32)
    }

    /// Changes a word of 32 or 64 bits at once.
    pub(crate) fn update(
        &self,
        address: u64,
        wide: bool,
        change: impl Fn(u64) -> u64,
    ) -> Result<(), Fault> {
        let found = self.find(address, true)?;
        // SAFETY: as in `load`.
        unsafe {
            if wide {
                AtomicU64::from_ptr(found.host_address as _).update(SeqCst, SeqCst, change);
            } else {
                let change = |old: u32| change(old.into()) as u32;
                AtomicU32::from_ptr(found.host_address as _).update(SeqCst, SeqCst, change);
            }
        }
        Ok(())
    }

    pub(crate) fn store(&self, address: u64, wide: bool, value: u64) -> Result<(), Fault> {
        self.update(address, wide, |_| value)
    }

    pub(crate) fn copy(&self, from: u64, to: u64, len: u64) -> Result<(), Fault> {
        let mut done = 0;
        while done < len {
            let (source, target) = (self.find(from + done, false)?, self.find(to + done, true)?);
            let run = source.len.min(target.len).min((len - done) as usize);
            // SAFETY: both runs are mapped, and the call allows an overlap.
            unsafe { (target.host_address as *mut u8).copy_from(source.host_address as _, run) };
            done += run as u64;
        }
        Ok(())
    }

    pub(crate) fn fill(&self, to: u64, len: u64, pattern: &[u8]) -> Result<(), Fault> {
        let (mut done, mut bytes) = (0, pattern.iter().cycle());
        while done < len {
            let target = self.find(to + done, true)?;
            let run = target.len.min((len - done) as usize);
            // SAFETY: the run is mapped, and only this engine has been told to write it.
            let run = unsafe { std::slice::from_raw_parts_mut(target.host_address as _, run) };
            match *pattern {
                [byte] => run.fill(byte),
                _ => run.fill_with(|| *bytes.next().unwrap()),
            }
            done += run.len() as u64;
        }
        Ok(())
    }
}
