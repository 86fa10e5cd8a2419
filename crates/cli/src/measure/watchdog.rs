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
#[derive(Default)]
#[repr(align(128))]
struct Pulse {
    has_moved: AtomicBool,
    /// Whether the watchdog has seen it stand still, and wants to know what it waits for.
    is_asked: AtomicBool,
    waits_for: Mutex<Option<String>>,
}

impl Pulse {
    fn replace_answer(&self, answer: Option<String>) -> Option<String> {
        std::mem::replace(
            &mut self.waits_for.lock().unwrap_or_else(PoisonError::into_inner),
            answer,
        )
    }
}

/// Work that is watched until this is dropped.
pub(crate) struct Watch(Arc<Pulse>);

impl Watch {
    #[inline]
    pub(crate) fn pulse(&self) {
        self.0.has_moved.store(true, Ordering::Relaxed);
    }

    /// To be called while waiting. `waits_for` runs only if the watchdog has asked.
    pub(crate) fn explain(&self, waits_for: impl FnOnce() -> Option<String>) {
        if self.0.is_asked.swap(false, Ordering::Relaxed) {
            self.0.replace_answer(waits_for());
        }
    }
}

impl Watchdog {
    pub(crate) fn watch(&self, what: &'static str, patience: Duration) -> Watch {
        let pulse = Arc::new(Pulse { has_moved: true.into(), ..Pulse::default() });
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
            let moved = pulse.has_moved.swap(false, Ordering::Relaxed) || *is_flowing;
            let cause = pulse.replace_answer(None).map(|it| format!("; it waits for {it}"));
            pulse.is_asked.store(!moved, Ordering::Relaxed);
            watched.still_for = if moved { Duration::ZERO } else { watched.still_for + passed };
            if watched.still_for >= watched.patience {
                let patience = humantime::format_duration(watched.patience);
                stall = Some(format!(
                    "timed out: {} made no progress for {patience}{}",
                    watched.what,
                    cause.unwrap_or_default()
                ));
            }
            true
        });
        stall
    }
}
