//! Locking and waiting.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};
use std::time::Duration;

use super::{Patience, Result};

/// Locks `mutex`, also after a panic in a caller's callback: no update here is left half done.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like [`lock`], but `None` if that would wait.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(guard)) => Some(guard.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// Paces a polling loop: spins, then yields so that more threads than cores still progress, then
/// sleeps. The clock starts at the first pause, so a loop that needs none never reads it.
pub(crate) struct Backoff {
    timeout: Duration,
    patience: Option<Patience>,
    expired: bool,
}

impl Backoff {
    const SPIN_FOR: Duration = Duration::from_micros(30);
    const YIELD_FOR: Duration = Duration::from_millis(50);
    const NAP: Duration = Duration::from_micros(100);

    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, patience: None, expired: timeout.is_zero() }
    }

    /// Pauses briefly. Returns false once the caller has polled in vain after the time-out.
    #[inline]
    pub(crate) fn pause(&mut self) -> bool {
        if self.expired {
            return false;
        }
        let waited = self.patience.get_or_insert_with(|| Patience::new(self.timeout)).spent();
        self.expired = waited >= self.timeout;
        if waited < Self::SPIN_FOR {
            std::hint::spin_loop();
        } else if waited < Self::YIELD_FOR {
            std::thread::yield_now();
        } else {
            std::thread::sleep(Self::NAP);
        }
        true
    }
}

/// A value that is made once, by a step that may fail and is then tried again.
pub(crate) struct TryOnce<T> {
    value: OnceLock<T>,
    making: Mutex<()>,
}

impl<T> TryOnce<T> {
    pub(crate) const fn new() -> Self {
        Self { value: OnceLock::new(), making: Mutex::new(()) }
    }

    #[inline]
    pub(crate) fn get_or_try_init(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let _making = lock(&self.making);
        match self.value.get() {
            Some(value) => Ok(value),
            None => make().map(|value| self.value.get_or_init(|| value)),
        }
    }
}
