//! Turns Ctrl-C and its kin into an orderly end.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::measure::Patience;

/// How often signals and silence are looked for.
pub(super) const TICK: Duration = Duration::from_millis(25);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// The error of a run that a signal ended.
#[derive(Debug)]
pub(crate) struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

pub(crate) fn catch_interrupts() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        // A job under `nohup` must go on ignoring a hang-up.
        if signal == SIGHUP && is_ignored(signal) {
            continue;
        }
        // A second signal ends this process at once, and its ranks with it.
        signal_hook::flag::register_conditional_default(signal, INTERRUPTED.clone())?;
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub(crate) fn check() -> Result<(), Interrupted> {
    if INTERRUPTED.load(Ordering::Relaxed) { Err(Interrupted) } else { Ok(()) }
}

pub(super) fn sleep(time: Duration) -> Result<(), Interrupted> {
    let began = Instant::now();
    while began.elapsed() < time {
        thread::sleep(TICK);
        check()?;
    }
    Ok(())
}

/// Waits for a call that blocks, such as a name look-up, but no longer than until a signal.
pub(super) fn during<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    counting(&mut Patience::new(Duration::ZERO), call)
}

/// The same, while `patience` runs down. The call is not cut short by it.
pub(super) fn counting<T: Send + 'static>(
    patience: &mut Patience,
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(call())))?;
    loop {
        check()?;
        match outcome.recv_timeout(TICK) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) => _ = patience.is_over(),
            Err(RecvTimeoutError::Disconnected) => bail!("a thread panicked"),
        }
    }
}
