//! Keeps a library off the network when all ranks are on this host. Left alone, each listens on
//! every interface that it finds.

use std::env;

/// Sets each variable that the user has not set. Libraries read them when they are loaded.
pub(super) fn unless_set(variables: &[(&str, &str)]) {
    for (name, value) in variables.iter().filter(|(name, _)| env::var_os(name).is_none()) {
        // SAFETY: a worker starts before the library that it drives is loaded, and before any
        // stream runs. The rank's own threads never read the environment, and a GPU driver reads
        // it in the calls that this thread makes.
        unsafe { env::set_var(name, value) };
    }
}
