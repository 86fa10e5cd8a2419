//! The peer's part in staging: copies between its own regions and a pool that it lent.
//!
//! Each pool has a thread, so that one lane's copies hold up no other lane, and no request.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::agent::control::{Channel, StageOrder};
use crate::agent::request::checked;
use crate::backend::{LocalMemory, Parcel};
use crate::device::{Bridge, Queues, Submitted};
use crate::memory::{Backoff, Blocks, Context, Result, bail};

/// An order, with the memory that it names.
pub(crate) struct Order {
    pub(crate) id: u64,
    pub(crate) wanted: StageOrder,
    pub(crate) pool: Arc<LocalMemory>,
    /// One for each of its parts.
    pub(crate) regions: Vec<Arc<LocalMemory>>,
}

/// Dropping it ends the thread, once that has done its orders.
pub(crate) struct Copier(mpsc::Sender<Order>);

impl Copier {
    /// `held` is dropped when no copy can run any more, which after a failure is never.
    pub(crate) fn start(channel: Arc<Channel>, held: impl Send + 'static) -> Result<Self> {
        let (sender, orders) = mpsc::channel::<Order>();
        let run = move || {
            let (mut queues, mut is_stuck) = (None, false);
            for order in orders {
                let done = order.copy(&mut queues, channel.timeout(), &mut is_stuck);
                channel.reply(order.id, done.and(Parcel::new(&(), None)));
            }
            drop(queues);
            if is_stuck {
                std::mem::forget(held);
            }
        };
        let thread = std::thread::Builder::new().name("lane-staging".into());
        thread.spawn(run).context("cannot start a thread for staging")?;
        Ok(Self(sender))
    }

    pub(crate) fn submit(&self, order: Order) {
        // The thread outlives this sender.
        let _ = self.0.send(order);
    }
}

impl Order {
    /// Returns once the bytes have arrived.
    fn copy(
        &self,
        open: &mut Option<Queues>,
        timeout: Duration,
        is_stuck: &mut bool,
    ) -> Result<()> {
        let (pool, mut parts) = (&self.pool.buffer, Vec::new());
        for (region, (_, descriptors)) in self.regions.iter().zip(&self.wanted.parts) {
            let descriptors = checked(descriptors, region.buffer.size(), pool.size())?;
            parts.push((Bridge::between(&region.buffer, pool)?, descriptors));
        }
        let first = parts.first().map(|(bridge, _)| bridge);
        let Some(bridge) = first.filter(|first| parts.iter().all(|part| part.0.is_like(first)))
        else {
            bail!(PeerLost, "an order must name regions of one device");
        };
        let spans: Vec<_> =
            parts.iter().map(|(bridge, blocks)| bridge.span(Blocks::Listed(blocks))).collect();

        let queues = open.get_or_insert_with(|| Queues::new(self.wanted.copy));
        let queue = queues.open(bridge)?;
        let batch = queues.at(queue).prepare(bridge.copies(self.wanted.op, &spans))?;

        let mut backoff = Backoff::new(timeout);
        let mut run = || {
            // SAFETY: this queue made the batch. It and all buffers are held until the copy has
            // finished, or else leaked below. The queue is idle, so it is not full.
            let mut done = unsafe { queues.at(queue).submit(&*batch, 0)? } == Submitted::Done;
            let mut finished = Vec::new();
            while !done {
                queues.reap(&mut finished)?;
                done = !finished.is_empty();
                if !done && !backoff.pause() {
                    bail!(TimedOut, "the peer's staging copy did not complete within {timeout:?}");
                }
            }
            Ok(())
        };
        run().inspect_err(|failure| {
            tracing::warn!("memory is kept for good, since a copy may still run: {failure}");
            std::mem::forget((open.take(), batch, self.regions.clone(), self.pool.clone()));
            *is_stuck = true;
        })
    }
}
