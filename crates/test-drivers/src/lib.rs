//! Emulated vendor libraries, for tests only.
