//! The bytes that let a peer connect.

use serde::{Deserialize, Serialize};

use super::RegionId;
use super::control::{Address, Key};
use crate::memory::{Result, bail, error};

/// Agents that differ in this cannot talk to each other.
const PROTOCOL: u32 = 2;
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::memory::ErrorKind;

    fn sample() -> Vec<u8> {
        let address = serde_json::json!({"unix": "lanebench-0", "tcp": "[fd00::1]:4000"});
        let agent = serde_json::json!({"name": "a", "address": address, "key": vec![123; 32], "regions": [1, 2]});
        serde_json::to_vec(&Envelope { lanebench_protocol: PROTOCOL, agent }).unwrap()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damaged_metadata_is_read_consistently_or_refused_without_quoting_the_key(
            damage in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![b'0'..=b'9', any::<u8>()]), 0..3),
        ) {
            let mut bytes = sample();
            for (at, byte) in &damage {
                *at.get_mut(&mut bytes) = *byte;
            }
            match Metadata::decode(&bytes) {
                Ok(read) => prop_assert_eq!(Metadata::decode(&read.encode()).unwrap().encode(), read.encode()),
                Err(refusal) => {
                    prop_assert!(!damage.is_empty() && refusal.kind() == ErrorKind::InvalidInput);
                    prop_assert!(!refusal.to_string().contains("123"));
                }
            }
        }
    }
}
