//! The peer's part in staging: copies between its own region and the pool that it lent.

use std::collections::HashMap;
use std::time::Duration;

use crate::agent::control::{ClientId, StageOrder};
use crate::agent::lending::Client;
use crate::agent::request::checked;
use crate::backend::{Borrower, LoanId};
use crate::device::{Bridge, Queues, Submitted};
use crate::memory::{Backoff, Blocks, Result, bail};

pub(crate) struct OrderCopier {
    timeout: Duration,
    /// By the client and the pool's loan, so they last as long as the lane that orders.
    queues: HashMap<(ClientId, LoanId), Queues>,
}

impl OrderCopier {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, queues: HashMap::new() }
    }

    /// Returns once the bytes have arrived.
    pub(crate) fn copy(&mut self, client: &Client, order: &StageOrder) -> Result<()> {
        let pool = client.loan(order.pool)?;
        let (mut regions, mut parts) = (Vec::new(), Vec::new());
        for (loan, descriptors) in &order.parts {
            let region = client.loan(*loan)?;
            let descriptors = checked(descriptors, region.buffer.size(), pool.buffer.size())?;
            parts.push((Bridge::between(&region.buffer, &pool.buffer)?, descriptors));
            regions.push(region);
        }
        let first = parts.first().map(|(bridge, _)| bridge);
        let Some(bridge) = first.filter(|first| parts.iter().all(|part| part.0.is_like(first)))
        else {
            bail!(PeerLost, "an order must name regions of one device");
        };
        let spans: Vec<_> =
            parts.iter().map(|(bridge, blocks)| bridge.span(Blocks::Listed(blocks))).collect();

        let key = (client.id, order.pool);
        let queues = self.queues.entry(key).or_insert_with(|| Queues::new(order.copy));
        let queue = queues.open(bridge.device)?;
        let batch = queues.at(queue).prepare(bridge.copies(order.op, &spans))?;

        let mut backoff = Backoff::new(self.timeout);
        let mut run = || {
            // SAFETY: this queue made the batch. It and all buffers are held until the copy has
            // finished, or else leaked below. The queue is idle, so it is not full.
            let mut done = unsafe { queues.at(queue).submit(&*batch, 0)? } == Submitted::Done;
            let mut finished = Vec::new();
            while !done {
                queues.reap(&mut finished)?;
                done = !finished.is_empty();
                if !done && !backoff.pause() {
                    bail!(
                        TimedOut,
                        "the peer's staging copy did not complete within {:?}",
                        self.timeout
                    );
                }
            }
            Ok(())
        };
        run().inspect_err(|_| std::mem::forget((self.queues.remove(&key), batch, regions, pool)))
    }

    /// Closes the queues of a pool that is being released, or of all the client's pools.
    pub(crate) fn forget_pool(&mut self, client: &Client, pool: Option<LoanId>) {
        self.queues.retain(|&(owner, loan), _| {
            owner != client.id || pool.is_some_and(|pool| pool != loan)
        });
    }
}
