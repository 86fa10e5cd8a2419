//! The optional thread that advances lanes whose callers have walked away.
//!
//! Devices and NICs must be polled, so it runs while a lane has posts in flight, ever less often the
//! longer none completes. Otherwise it sleeps. No step of a lane waits, so none holds up the others.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::exit;
use crate::memory::{Context, Result};

/// How long it stays awake without a lane, which spares a post that follows soon a system call.
const LINGER: Duration = Duration::from_micros(200);
/// After this long without news, it sleeps this long between rounds.
const NAP: (Duration, Duration) = (Duration::from_millis(2), Duration::from_micros(50));
/// Only while all lanes are blocked: a round moves only so much, so this would slow a long post.
const LONG_NAP: (Duration, Duration) = (Duration::from_secs(1), Duration::from_millis(1));

pub(super) trait Driven: Send + Sync {
    /// Takes one step.
    fn drive(&self) -> Step;
}

#[derive(PartialEq, Eq)]
pub(super) enum Step {
    /// A post began or completed.
    Moved,
    Waiting,
    /// No bytes can move until the peer acts.
    Blocked,
    /// The lane will enlist again when it has work.
    Idle,
}

/// Dropping it ends the thread.
pub(super) struct Progress(mpsc::Sender<Arc<dyn Driven>>);

impl Progress {
    pub(super) fn start() -> Result<Self> {
        let (sender, recruits) = mpsc::channel();
        let thread = std::thread::Builder::new().name("lane-progress".into());
        thread.spawn(move || run(&recruits)).context("cannot start the progress thread")?;
        Ok(Self(sender))
    }

    pub(super) fn enlist(&self, lane: Arc<dyn Driven>) {
        // The thread only ends before this sender when the process does.
        let _ = self.0.send(lane);
    }
}

fn run(recruits: &mpsc::Receiver<Arc<dyn Driven>>) -> Option<()> {
    let (mut lanes, mut last_news, mut all_blocked) = (Vec::new(), Instant::now(), false);
    loop {
        let nap = match last_news.elapsed() {
            quiet if lanes.is_empty() && quiet > LINGER => Duration::MAX,
            quiet if all_blocked && quiet > LONG_NAP.0 => LONG_NAP.1,
            quiet if quiet > NAP.0 => NAP.1,
            _ => Duration::ZERO,
        };
        let before = lanes.len();
        if nap.is_zero() {
            std::thread::yield_now();
        } else {
            match recruits.recv_timeout(nap) {
                Err(RecvTimeoutError::Disconnected) => return None,
                recruit => lanes.extend(recruit),
            }
        }
        lanes.extend(recruits.try_iter());
        let mut has_news = lanes.len() > before;
        all_blocked = true;
        exit::unless_exiting(|| {
            lanes.retain(|lane| {
                let step = lane.drive();
                has_news |= matches!(step, Step::Moved | Step::Idle);
                all_blocked &= step == Step::Blocked;
                step != Step::Idle
            });
        })?;
        if has_news {
            last_news = Instant::now();
        }
    }
}
