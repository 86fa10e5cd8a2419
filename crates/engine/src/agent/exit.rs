//! Keeps threads that drive lanes out of libraries that the process is tearing down.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, RwLock};
use std::time::Duration;

use crate::backend::BackendKind;
use crate::memory::{Backoff, Birthplace};

const EXIT_WAIT: Duration = Duration::from_secs(1);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static AT_WORK: RwLock<()> = RwLock::new(());
static HANDLERS: [OnceLock<Birthplace>; BackendKind::ALL.len()] = [const { OnceLock::new() }; _];

/// Call this once `backend` has loaded its library: the last handler to be set runs first.
pub(super) fn precede(backend: BackendKind) {
    extern "C" fn await_threads() {
        IS_EXITING.store(true, Ordering::SeqCst);
        if HANDLERS.iter().filter_map(OnceLock::get).any(|birthplace| birthplace.is_here()) {
            let mut backoff = Backoff::new(EXIT_WAIT);
            while AT_WORK.try_write().is_err() && backoff.pause() {}
        }
    }
    HANDLERS[backend as usize].get_or_init(|| {
        // SAFETY: the handler touches only statics.
        unsafe { libc::atexit(await_threads) };
        Birthplace::here()
    });
}

pub(super) fn unless_exiting<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _at_work = AT_WORK.read();
    (!IS_EXITING.load(Ordering::SeqCst)).then(work)
}
