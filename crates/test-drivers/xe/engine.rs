//! A queue of batch buffers, and the thread that plays its engine.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};

use rustix::io::Errno;

use crate::abi::{CLASS_COPY, Outcome, UserFence};
use crate::address_space::AddressSpace;
use crate::streamer::Streamer;

pub(crate) struct Engine {
    name: String,
    space: Arc<AddressSpace>,
    /// Set by a fault, and when the queue is destroyed.
    stopped: Arc<AtomicBool>,
    /// The driver makes many queues that it never uses, so the thread starts with the first batch.
    batches: OnceLock<Sender<(u64, Vec<UserFence>)>>,
}

impl Engine {
    pub(crate) fn new(space: Arc<AddressSpace>, class: u16, instance: u16) -> Self {
        let class = if class == CLASS_COPY { "copy" } else { "compute" };
        let name = format!("{class} engine {instance}");
        Self { name, space, stopped: Arc::default(), batches: OnceLock::new() }
    }

    pub(crate) fn is_banned(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    pub(crate) fn execute(&self, batch: u64, fences: &[UserFence]) -> Outcome {
        let batches = self.batches.get_or_init(|| self.start());
        batches.send((batch, fences.into())).or(Err(Errno::CANCELED))
    }

    fn start(&self) -> Sender<(u64, Vec<UserFence>)> {
        let (sender, batches) = channel::<(u64, Vec<UserFence>)>();
        let (name, space, stopped) = (self.name.clone(), self.space.clone(), self.stopped.clone());
        std::thread::spawn(move || {
            let mut streamer = Streamer::new(&name, &space, &stopped);
            let outcome = batches.iter().try_for_each(|(batch, fences)| {
                streamer.run(batch)?;
                fences.iter().try_for_each(|fence| space.store(fence.addr, true, fence.value))
            });
            if let Err(fault) = outcome
                && !stopped.swap(true, SeqCst)
            {
                crate::fault(format_args!("{name}: {fault}"));
            }
        });
        sender
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
    }
}
