//! What this process holds.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts the bytes that are allocated.
struct Counting;

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[derive(Debug)]
pub(super) struct Holdings {
    descriptors: usize,
    threads: usize,
    shared_mappings: usize,
    heap_bytes: usize,
}

impl Holdings {
    /// Lists grow to the most that was ever open at once.
    const HEAP_SLACK: usize = 4 << 10;

    pub(super) fn now() -> Self {
        let entries = |path| fs::read_dir(path).unwrap().count();
        let shared_mappings =
            fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:").count();
        Self {
            descriptors: entries("/proc/self/fd"),
            threads: entries("/proc/self/task"),
            shared_mappings,
            heap_bytes: HEAP_BYTES.load(Ordering::Relaxed),
        }
    }

    pub(super) fn are_within(&self, before: &Self) -> bool {
        self.descriptors <= before.descriptors
            && self.threads <= before.threads
            && self.shared_mappings <= before.shared_mappings
            && self.heap_bytes <= before.heap_bytes + Self::HEAP_SLACK
    }
}
