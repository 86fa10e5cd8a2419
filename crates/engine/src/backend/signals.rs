//! Keeps libraries from taking over the application's signals.

use std::sync::Mutex;
use std::{mem, ptr};

use crate::memory::lock;

/// Puts back the handlers that `load` replaces.
///
/// UCX takes SIGHUP and the signals of crashes as it is loaded, and PSM also SIGINT and SIGTERM. Either
/// may come with libfabric. Only the environment can prevent it, which a library cannot change safely.
pub(super) fn keeping_handlers<T>(load: impl FnOnce() -> T) -> T {
    // Or one load could save what another is about to remove.
    static LOADING: Mutex<()> = Mutex::new(());
    let _alone = lock(&LOADING);
    let saved: Vec<_> = (1..=libc::SIGRTMAX()).map(|signal| (signal, action(signal))).collect();
    let loaded = load();
    for (signal, before) in saved {
        if action(signal).sa_sigaction != before.sa_sigaction {
            // SAFETY: the process had this action a moment ago.
            unsafe { libc::sigaction(signal, &before, ptr::null_mut()) };
        }
    }
    loaded
}

fn action(signal: libc::c_int) -> libc::sigaction {
    // SAFETY: zeroes are a valid action, and without a new one the call only reads.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}
