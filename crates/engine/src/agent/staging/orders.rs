//! The peer's part in staging: copies between its own region and the pool that it lent.

use std::collections::HashMap;
use std::time::Duration;

use crate::agent::control::{ClientId, StageOrder};
use crate::agent::lending::Client;
use crate::agent::merge::check_and_merge;
use crate::backend::{Borrower, LoanId};
use crate::device::{Bridge, Queues, Submitted};
use crate::memory::{Backoff, Result, bail};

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
        let (region, pool) = (client.loan(order.region)?, client.loan(order.pool)?);
        let mut descriptors = Vec::new();
        check_and_merge(
            &order.descriptors,
            region.buffer.size(),
            pool.buffer.size(),
            &mut descriptors,
        )?;
        let bridge = Bridge::between(&region.buffer, &pool.buffer)?;

        let key = (client.id, order.pool);
        let queues = self.queues.entry(key).or_insert_with(|| Queues::new(order.gpu_copy));
        let queue = queues.open(bridge.device)?;
        let batch = queues.at(queue).prepare(bridge.copies(order.op, &descriptors))?;

        let mut backoff = Backoff::new(self.timeout);
        let mut run = || {
            // SAFETY: this queue made the batch. It and both buffers are held until the copy has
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
        run().inspect_err(|_| std::mem::forget((self.queues.remove(&key), batch, region, pool)))
    }

    /// Closes the queues of a pool that is being released, or of all the client's pools.
    pub(crate) fn forget_pool(&mut self, client: &Client, pool: Option<LoanId>) {
        self.queues.retain(|&(owner, loan), _| {
            owner != client.id || pool.is_some_and(|pool| pool != loan)
        });
    }
}
