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
    /// Its latest answer since it last moved. A starved thread does not answer every time.
    waits_for: Option<String>,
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
    #[inline]
    pub(crate) fn explain(&self, waits_for: impl FnOnce() -> Option<String>) {
        if self.0.is_asked.load(Ordering::Relaxed) {
            self.0.is_asked.store(false, Ordering::Relaxed);
            self.0.replace_answer(waits_for());
        }
    }
}

impl Watchdog {
    pub(crate) fn watch(&self, what: &'static str, patience: Duration) -> Watch {
        let pulse = Arc::new(Pulse { has_moved: true.into(), ..Pulse::default() });
        let (still_for, waits_for) = Default::default();
        let watched =
            Watched { what, pulse: Arc::downgrade(&pulse), patience, still_for, waits_for };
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
            let answer = pulse.replace_answer(None).or(watched.waits_for.take());
            watched.waits_for = answer.filter(|_| !moved);
            pulse.is_asked.store(!moved, Ordering::Relaxed);
            watched.still_for = if moved { Duration::ZERO } else { watched.still_for + passed };
            if watched.still_for >= watched.patience {
                let patience = humantime::format_duration(watched.patience);
                let cause = watched.waits_for.as_ref().map(|it| format!("; it waits for {it}"));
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

#[cfg(test)]
mod tests {
    use lanebench_test_drivers::Emulation;

    use super::*;

    #[test]
    fn a_stall_names_what_the_thread_said_last_unless_it_has_moved_since() {
        // In a process of its own, where no other test's sockets pass for progress.
        Emulation::new().run(|_| {
            let (watchdog, second) = (Watchdog::default(), Duration::from_secs(1));
            let watch = watchdog.watch("a transfer", 3 * second);
            let looks = |count| (0..count).filter_map(|_| watchdog.look(second)).last();
            let stall = "timed out: a transfer made no progress for 3s";
            assert_eq!(looks(2), None);
            watch.explain(|| Some("link1".into()));
            assert_eq!(looks(2), Some(format!("{stall}; it waits for link1")));
            watch.pulse();
            assert_eq!(looks(4).as_deref(), Some(stall));
        });
    }
}
