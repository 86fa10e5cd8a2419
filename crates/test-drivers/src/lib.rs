//! Emulated vendor libraries, for tests only.

pub mod prerequisite;
