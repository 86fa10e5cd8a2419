//! Finds out what this machine offers.

use anyhow::Result;
use lanebench_engine::{Agent, AgentOptions, BackendKind, LaneOptions, Topology};

use super::{Probe, Reply};
use crate::settings::agent_options;

pub(super) fn answer(probe: Probe) -> Reply {
    match probe {
        Probe::Vendor(vendor) => Reply::Provider(vendor.probe().clone()),
        Probe::PeerAccess(pairs) => {
            let ask = |(from, to)| {
                Topology::system().peer_access(from, to).map_err(|why| why.to_string())
            };
            Reply::PeerAccess(pairs.into_iter().map(ask).collect())
        }
        Probe::Backend(kind) => {
            Reply::Verdict(open_lane(kind, &agent_options()).err().map(|why| format!("{why:#}")))
        }
    }
}

/// A backend is available if an agent can reach itself through it.
pub(crate) fn open_lane(kind: BackendKind, options: &AgentOptions) -> Result<()> {
    let agent = Agent::with_options("itself", options)?;
    let mut options = LaneOptions::default();
    options.backend = Some(kind);
    agent.connect(&agent.metadata())?.lane_with(&options)?;
    Ok(())
}
