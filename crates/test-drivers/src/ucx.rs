//! UCX is not emulated: tests run the real library, in its oldest and newest version.

use crate::{Emulation, prerequisite};

impl Emulation {
    /// One environment for each version that is installed. All keep UCX to loopback.
    pub fn each_ucx() -> impl Iterator<Item = Self> {
        let debian = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        [debian, "ucx/lib".into()].into_iter().filter_map(|directory| {
            let library = prerequisite::file(&format!("{directory}/libucp.so.0"))?;
            let ucx = Self::new().env("LD_LIBRARY_PATH", library.parent()?);
            Some(ucx.env("UCX_NET_DEVICES", "lo").env("UCX_MODULES", "^efa"))
        })
    }
}
