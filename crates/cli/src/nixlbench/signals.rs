//! nixlbench exits with status 1 on a second signal, where `run` dies of it.

use anyhow::Result;
use libc::{SIGINT, SIGTERM, c_int, sighandler_t};
use signal_hook::low_level;

const SIGNALS: [c_int; 2] = [SIGINT, SIGTERM];

/// The first signal still winds the run down, and hands the next to [`exit_at_once`].
pub(crate) fn exit_on_second_signal() -> Result<()> {
    let arm = || {
        for signal in SIGNALS {
            // SAFETY: the handler has the type that `signal` expects, and calls only `_exit`.
            unsafe { libc::signal(signal, exit_at_once as extern "C" fn(c_int) as sighandler_t) };
        }
    };
    for signal in SIGNALS {
        // SAFETY: `arm` calls only `signal`, which a handler may call.
        unsafe { low_level::register(signal, arm) }?;
    }
    Ok(())
}

extern "C" fn exit_at_once(_: c_int) {
    low_level::exit(1)
}
