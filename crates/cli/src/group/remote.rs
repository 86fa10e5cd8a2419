//! A rank that another supervisor started, as rank 0's supervisor sees it.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::link::Outgoing;
use crate::measure::Patience;
use crate::rank::{BEATS_PER_TIMEOUT, Command};

/// What goes to the other supervisor. It answers with its rank's events.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Beat,
    /// All ranks have arrived, and reach rank 0's host at this address.
    Gathered(Option<IpAddr>),
    Command(Command),
    /// The run is over. Says why, if it has failed.
    End(Option<String>),
}

/// Dropping it closes the connection, which ends the rank.
pub(super) struct RemoteRank {
    orders: Sender<Order>,
    reader: JoinHandle<()>,
    outgoing: Arc<Outgoing>,
}

impl RemoteRank {
    /// `reader` is the thread that ends with the connection.
    pub(super) fn new(
        outgoing: Outgoing,
        reader: JoinHandle<()>,
        timeout: Duration,
    ) -> Result<Self> {
        let ((orders, queue), outgoing) = (mpsc::channel(), Arc::new(outgoing));
        let writer = outgoing.clone();
        // On a thread of its own, so that a link that is cut holds up no other rank.
        thread::Builder::new().name("orders".into()).spawn(move || {
            loop {
                match queue.recv_timeout(timeout / BEATS_PER_TIMEOUT) {
                    Ok(order) => writer.send(&order),
                    Err(RecvTimeoutError::Timeout) => writer.send(&Order::Beat),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        })?;
        Ok(Self { orders, reader, outgoing })
    }

    pub(super) fn send(&self, order: Order) {
        let _ = self.orders.send(order);
    }

    /// Waits for the other supervisor to hang up.
    pub(super) fn wait(&self, patience: &mut Patience) {
        while !self.reader.is_finished() && !patience.is_over() {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for RemoteRank {
    fn drop(&mut self) {
        self.outgoing.hang_up();
    }
}
