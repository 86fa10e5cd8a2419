//! Keeps a forked child's hands off what it inherits.
//!
//! The child has its parent's sockets and shared memory, but none of its threads, and no working
//! driver. Whatever it said or released there would be taken for the parent's doing.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Result, bail};

/// How many forks lie between this process and the one that started to count.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made. It is cheaper to compare than a process id.
#[derive(Clone, Copy)]
pub(crate) struct Birthplace(u32);

impl Birthplace {
    pub(crate) fn here() -> Self {
        extern "C" fn count() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static HANDLER: Once = Once::new();
        // SAFETY: the handler only updates an atomic, which a forked child may do.
        HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn is_here(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn check(self) -> Result<()> {
        if self.is_here() { Ok(()) } else { inherited() }
    }
}

#[cold]
fn inherited() -> Result<()> {
    bail!(InvalidInput, "a forked process cannot use its parent's agents and buffers; make its own")
}

/// A value that is dropped only in the process that made it.
pub(crate) struct Homebound<T> {
    value: ManuallyDrop<T>,
    pub(crate) birthplace: Birthplace,
}

impl<T> From<T> for Homebound<T> {
    fn from(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), birthplace: Birthplace::here() }
    }
}

impl<T: Default> Default for Homebound<T> {
    fn default() -> Self {
        T::default().into()
    }
}

impl<T> Deref for Homebound<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Homebound<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for Homebound<T> {
    fn drop(&mut self) {
        if self.birthplace.is_here() {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}
