//! Between memory and files, through io_uring or Linux AIO.
//!
//! The agent that registered a file passes its descriptor over the control socket, and the side that
//! posts a transfer does all the I/O.

mod aio;
mod connection;
mod flight;
mod kernel;
mod uring;

use std::sync::Arc;

use super::ipc::Ipc;
use super::{Backend, Borrower, Connection, LaneSettings, Parcel, PeerLink, Settings};
use crate::memory::{Location, Result, bail};
use kernel::KernelQueue;

const API: &str = "posix_api_type";
const QUEUE_SIZE: &str = "posix_kernel_queue_size";
pub(super) const PARAMETERS: &[&str] = &[API, QUEUE_SIZE];
/// What io_uring accepts.
const MAX_QUEUE_SIZE: u32 = 32768;

pub(super) struct Posix {
    open_queue: fn(u32) -> Result<Box<dyn KernelQueue>>,
    queue_size: u32,
}

impl Posix {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let parameter = |key, default| settings.parameters.get(key).map_or(default, String::as_str);
        let open_queue = match parameter(API, "AIO").to_ascii_uppercase().as_str() {
            "AIO" => aio::open,
            "URING" => uring::open,
            other => bail!(InvalidInput, "{API} is AIO or URING, not {other:?}"),
        };
        let size = parameter(QUEUE_SIZE, "256");
        let Ok(queue_size @ 1..=MAX_QUEUE_SIZE) = size.parse() else {
            bail!(InvalidInput, "{QUEUE_SIZE} is from 1 to {MAX_QUEUE_SIZE}, not {size:?}");
        };
        Ok(Self { open_queue, queue_size })
    }
}

impl Backend for Posix {
    fn connect(&self, peer: Arc<dyn PeerLink>, lane: LaneSettings) -> Result<Box<dyn Connection>> {
        if !lane.asked_for_by_name {
            bail!(Unavailable, "it reaches only files");
        }
        let notifier = Ipc.connect(peer.clone(), lane)?;
        let flight = flight::Flight::new((self.open_queue)(self.queue_size)?, self.queue_size);
        Ok(Box::new(connection::PosixConnection { peer, notifier, flight }))
    }

    /// The request names a loan, and the answer comes with its file.
    fn serve(&self, request: Parcel, from: Arc<dyn Borrower>) -> Result<Parcel> {
        let region = from.loan(request.open()?.0)?;
        if !from.whereabouts().carries_descriptors() || region.buffer.location() != Location::File {
            bail!(Unavailable, "POSIX serves only files, and only to peers on this host");
        }
        from.grant_own_access()?;
        Parcel::new(&(), region.buffer.export()?.fd)
    }
}
