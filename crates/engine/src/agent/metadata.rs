//! The bytes that let a peer connect.

use serde::{Deserialize, Serialize};

use super::RegionId;
use super::control::{Address, Key};
use crate::memory::{Result, bail, error};

/// Agents that differ in this cannot talk to each other.
const PROTOCOL: u32 = 1;
const MAX_LEN: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Metadata {
    pub(super) name: String,
    pub(super) address: Address,
    pub(super) key: Key,
    pub(super) regions: Vec<RegionId>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    lanebench_protocol: u32,
    agent: T,
}

impl Metadata {
    pub(super) fn encode(&self) -> Vec<u8> {
        // Encoding fails only for maps whose keys are not strings, and there is no map here.
        serde_json::to_vec(&Envelope { lanebench_protocol: PROTOCOL, agent: self })
            .unwrap_or_default()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_LEN {
            bail!(InvalidInput, "metadata of {} bytes exceeds the limit of {MAX_LEN}", bytes.len());
        }
        // The parser's own message could quote the key.
        let malformed = |_| error!(InvalidInput, "the bytes are not an agent's whole metadata");
        let envelope: Envelope<serde_json::Value> =
            serde_json::from_slice(bytes).map_err(malformed)?;
        match envelope.lanebench_protocol {
            PROTOCOL => serde_json::from_value(envelope.agent).map_err(malformed),
            theirs => bail!(
                InvalidInput,
                "the peer speaks protocol {theirs} and this agent {PROTOCOL}; use one version on both"
            ),
        }
    }
}
