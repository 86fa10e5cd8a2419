//! An owned libfabric object.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr::null_mut;

use super::library::Api;
use super::sys::{self, Fid};
use crate::memory::Result;

/// A `T` of [`sys`] that starts with a [`Fid`], closed on drop. Its parent must outlive it.
pub(super) struct Object<T> {
    fid: *mut Fid,
    class: PhantomData<T>,
}

// SAFETY: every domain is opened as `FI_THREAD_SAFE`.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// If it succeeds, the function `name` that `call` calls must store a new `T`.
    pub(super) unsafe fn open(
        api: &Api,
        name: &str,
        call: impl FnOnce(*mut *mut Fid) -> c_int,
    ) -> Result<Self> {
        let mut fid = null_mut();
        api.check(name, call(&mut fid))?;
        Ok(Self { fid, class: PhantomData })
    }

    #[inline]
    pub(super) fn fid(&self) -> *mut Fid {
        self.fid
    }

    #[inline]
    pub(super) fn get(&self) -> *const T {
        self.fid.cast()
    }

    /// # Safety
    /// `other` must stay open for as long as the two are bound.
    pub(super) unsafe fn bind<U>(&self, other: &Object<U>, flags: u64) -> c_int {
        // SAFETY: both objects are open.
        unsafe { ((*(*self.fid).ops).bind)(self.fid, other.fid, flags) }
    }

    pub(super) fn enable(&self) -> c_int {
        // SAFETY: the object is open, and the command takes no argument.
        unsafe { ((*(*self.fid).ops).control)(self.fid, sys::ENABLE, null_mut()) }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and not used again.
        unsafe { ((*(*self.fid).ops).close)(self.fid) };
    }
}
