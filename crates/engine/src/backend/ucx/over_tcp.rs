//! Whether a target answers over UCX's TCP transport.
//!
//! There UCP emulates gets, and in older versions puts, with messages. If the answer to one cannot
//! be sent because the initiator has died, it aborts the process. No setting or handler prevents it.

use serde::{Deserialize, Serialize};

use super::transports::Transports;
use crate::backend::Settings;
use crate::memory::{Result, bail};

pub(super) const PARAMETER: &str = "ucx_over_tcp";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum OverTcp {
    Refuse,
    Allow,
}

impl OverTcp {
    pub(super) fn chosen_in(settings: &Settings) -> Result<Self> {
        let choice = settings.parameters.get(PARAMETER).map_or("refuse", String::as_str);
        match choice.to_ascii_lowercase().as_str() {
            "refuse" => Ok(Self::Refuse),
            "allow" => Ok(Self::Allow),
            _ => bail!(InvalidInput, "{PARAMETER} is refuse or allow, not {choice:?}"),
        }
    }

    pub(super) fn check(self, transports: &Transports) -> Result<()> {
        if self == Self::Refuse && transports.send_messages_by_tcp() {
            bail!(
                Unavailable,
                "UCX would use TCP, where it aborts a target whose initiator dies; use the TCP \
                 backend, or set the target's backend parameter {PARAMETER} to allow"
            );
        }
        Ok(())
    }
}
