//! Notices a thread that has stopped making progress, even one that is stuck inside a driver.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use super::sockets::Sockets;

#[derive(Default)]
pub(crate) struct Watchdog {
    watched: Mutex<Vec<Watched>>,
    sockets: Mutex<Sockets>,
    failure: OnceLock<String>,
}

struct Watched {
    what: &'static str,
    pulse: Weak<Pulse>,
    patience: Duration,
    still_for: Duration,
}

/// On a cache line of its own, since the timed loop writes to it.
#[repr(align(128))]
struct Pulse(AtomicBool);

/// Work that is watched until this is dropped.
pub(crate) struct Watch(Arc<Pulse>);

impl Watch {
    #[inline]
    pub(crate) fn pulse(&self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

impl Watchdog {
    pub(crate) fn watch(&self, what: &'static str, patience: Duration) -> Watch {
        let pulse = Arc::new(Pulse(AtomicBool::new(true)));
        let watched =
            Watched { what, pulse: Arc::downgrade(&pulse), patience, still_for: Duration::ZERO };
        let mut all = self.watched.lock().unwrap_or_else(PoisonError::into_inner);
        // Under a long time-out, looks are too rare to clear away what has ended.
        if all.len() == all.capacity() {
            all.retain(|watched| watched.pulse.strong_count() > 0);
        }
        all.push(watched);
        Watch(pulse)
    }

    /// Makes one thread's failure known without waiting for the others to finish.
    pub(crate) fn report(&self, failure: &anyhow::Error) {
        self.failure.get_or_init(|| format!("{failure:#}"));
    }

    /// Says what has failed or stalled, if anything. The caller tells how much time has passed, so
    /// that a pause of the whole process does not count.
    pub(crate) fn look(&self, passed: Duration) -> Option<String> {
        let mut stall = self.failure.get().cloned();
        // One request may take longer than all patience, as long as its bytes flow.
        let is_flowing = LazyCell::new(|| {
            self.sockets.lock().unwrap_or_else(PoisonError::into_inner).have_moved()
        });
        self.watched.lock().unwrap_or_else(PoisonError::into_inner).retain_mut(|watched| {
            let Some(pulse) = watched.pulse.upgrade() else { return false };
            let moved = pulse.0.swap(false, Ordering::Relaxed) || *is_flowing;
            watched.still_for = if moved { Duration::ZERO } else { watched.still_for + passed };
            if watched.still_for >= watched.patience {
                let patience = humantime::format_duration(watched.patience);
                stall =
                    Some(format!("timed out: {} made no progress for {patience}", watched.what));
            }
            true
        });
        stall
    }
}
