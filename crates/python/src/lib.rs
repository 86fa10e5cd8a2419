//! `lanebench._core`: the work and the state behind the Python package's `nixl_agent`.
//!
//! NIXL names memory by address and peers by name, where the engine has regions and lanes. `agent`
//! translates, in plain Rust, and `module` shows it to Python. No lock is held while the GIL is
//! wanted, and the engine's threads never want it.

#![cfg(feature = "module")]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::exit)]

mod agent;
mod module;
