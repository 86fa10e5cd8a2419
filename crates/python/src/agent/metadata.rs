//! What a peer needs: the engine's metadata, after a line that says which address is which region.

use lanebench_engine::RegionId;
use serde::{Deserialize, Serialize};

use super::book::Extent;
use super::{Result, bail, failure};

const OURS: &[u8] = b"lanebench.nixl 1 ";
const NIXLS: &[u8] = b"nixlSerDes|";

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) name: String,
    /// Tells an agent from an earlier one of the same name.
    pub(super) instance: [u8; 16],
    /// Whether `registrations` are all that the agent has.
    pub(super) complete: bool,
    pub(super) registrations: Vec<(Extent, RegionId)>,
}

impl Header {
    pub(super) fn encode(&self, engine: &[u8]) -> Vec<u8> {
        // Encoding fails only for maps whose keys are not strings, and there is no map here.
        [OURS, &serde_json::to_vec(self).unwrap_or_default(), b"\n", engine].concat()
    }

    /// Also gives the engine's metadata.
    pub(super) fn decode(bytes: &[u8]) -> Result<(Self, &[u8])> {
        if bytes.starts_with(NIXLS) {
            bail!(
                Mismatch,
                "this is the metadata of NIXL itself, and both ends must be lanebench's; start \
                 the peer with `python -m lanebench.nixl` too"
            );
        }
        let decode = || {
            let rest = bytes.strip_prefix(OURS)?;
            let line = rest.iter().position(|&byte| byte == b'\n')?;
            Some((serde_json::from_slice(&rest[..line]).ok()?, &rest[line + 1..]))
        };
        decode().ok_or_else(|| {
            failure!(Mismatch, "the bytes are not the metadata of an agent of this version")
        })
    }
}
