//! Streams and events. Work runs only inside a call that asks about it.

use super::{CONFIG, Failure, Gpu, Handle, Outcome, Status, Window, misuse, refuse};
use crate::driver::{Deferred, PeerFault, count, violation};

/// Runs on the card that it is given.
pub(crate) type Work = Box<dyn FnOnce(&Gpu, usize) -> Result<(), Halt> + Send>;

/// Why work did not complete.
pub(crate) enum Halt {
    Hang,
    LoseDevice,
    /// The work itself was wrong. The device is lost too.
    Violation(String),
}

impl From<String> for Halt {
    fn from(what: String) -> Self {
        Self::Violation(what)
    }
}

impl Halt {
    /// Counts a copy between two cards, and says whether to corrupt it.
    pub(crate) fn on_peer_copy(from: usize, to: usize) -> Result<bool, Self> {
        count("peer copy");
        match CONFIG.faults.of_peer_copy(from, to) {
            None => Ok(false),
            Some(PeerFault::Corrupt) => Ok(true),
            Some(PeerFault::Hang) => Err(Self::Hang),
            Some(PeerFault::LoseDevice) => Err(Self::LoseDevice),
        }
    }
}

pub(super) struct Stream {
    pub(super) card: usize,
    work: Deferred<Item>,
    /// How much of the work has completed.
    finished: u64,
    hung: bool,
}

enum Item {
    Work(Work),
    /// For a mark in a stream.
    Wait(Handle, u64),
}

pub(super) struct Event {
    card: usize,
    /// A stream and a mark in it.
    recorded: Option<(Handle, u64)>,
}

impl Gpu {
    pub(crate) fn create_stream(&mut self, card: usize, flags: u32) -> Outcome<Handle> {
        const NON_BLOCKING: u32 = 1;
        if flags != NON_BLOCKING {
            misuse!(InvalidValue, "the stream would wait for the application's default stream");
        }
        let handle = self.new_handle();
        let stream = Stream { card, work: Deferred::default(), finished: 0, hung: false };
        self.streams.insert(handle, stream);
        Ok(handle)
    }

    fn stream(&mut self, handle: Handle) -> Outcome<&mut Stream> {
        match self.streams.get_mut(&handle) {
            Some(stream) if self.lost_cards.contains(&stream.card) => refuse!(IllegalAddress),
            Some(stream) => Ok(stream),
            None => misuse!(InvalidHandle, "{handle:#x} is not a stream"),
        }
    }

    pub(crate) fn card_of_stream(&mut self, handle: Handle) -> Outcome<usize> {
        Ok(self.stream(handle)?.card)
    }

    /// Its work still runs, as on a real device.
    pub(crate) fn destroy_stream(&mut self, handle: Handle) -> Outcome {
        let outcome = self.synchronize(handle);
        self.streams.remove(&handle);
        if matches!(outcome, Err(Failure::Hang)) { Ok(()) } else { outcome }
    }

    pub(crate) fn enqueue(&mut self, stream: Handle, work: Work) -> Outcome {
        self.stream(stream)?.work.push(Item::Work(work));
        Ok(())
    }

    pub(crate) fn synchronize(&mut self, stream: Handle) -> Outcome {
        let mark = self.stream(stream)?.work.mark();
        if self.run_before(stream, mark)? { Ok(()) } else { Err(Failure::Hang) }
    }

    pub(crate) fn query_stream(&mut self, stream: Handle) -> Outcome {
        let mark = self.stream(stream)?.work.mark();
        self.query(stream, mark)
    }

    fn query(&mut self, handle: Handle, mark: u64) -> Outcome {
        let work = &mut self.stream(handle)?.work;
        // Work that was called unfinished before runs even if more has been queued since.
        let (due, all_due) = (work.due().min(mark), work.poll(mark));
        if self.run_before(handle, due)? && all_due { Ok(()) } else { refuse!(NotReady) }
    }

    /// Runs the work before `mark`. False if it hangs.
    fn run_before(&mut self, handle: Handle, mark: u64) -> Outcome<bool> {
        loop {
            let stream = self.stream(handle)?;
            if stream.finished >= mark || stream.hung {
                return Ok(stream.finished >= mark);
            }
            let (card, item) = (stream.card, stream.work.take_before(mark).expect("queued work"));
            let outcome = match item {
                Item::Work(work) => work(self, card),
                Item::Wait(other, _) if !self.streams.contains_key(&other) => Ok(()),
                Item::Wait(other, mark) => {
                    self.run_before(other, mark)?.then_some(()).ok_or(Halt::Hang)
                }
            };
            self.wedged |= outcome.is_err();
            match outcome {
                Ok(()) => self.stream(handle)?.finished += 1,
                Err(Halt::Hang) => self.stream(handle)?.hung = true,
                Err(halt) => {
                    if let Halt::Violation(what) = halt {
                        violation(format_args!("work on card {card}: {what}"));
                    }
                    self.lost_cards.insert(card);
                }
            }
        }
    }

    pub(crate) fn create_event(&mut self, card: usize) -> Handle {
        let handle = self.new_handle();
        self.events.insert(handle, Event { card, recorded: None });
        handle
    }

    fn event(&mut self, handle: Handle) -> Outcome<&mut Event> {
        match self.events.get_mut(&handle) {
            Some(event) => Ok(event),
            None => misuse!(InvalidHandle, "{handle:#x} is not an event"),
        }
    }

    pub(crate) fn destroy_event(&mut self, handle: Handle) -> Outcome {
        self.event(handle)?;
        self.events.remove(&handle);
        Ok(())
    }

    pub(crate) fn record_event(&mut self, event: Handle, handle: Handle) -> Outcome {
        let stream = self.stream(handle)?;
        let (card, mark) = (stream.card, stream.work.mark());
        let event = self.event(event)?;
        if event.card != card {
            misuse!(InvalidHandle, "the event and the stream belong to different devices");
        }
        event.recorded = Some((handle, mark));
        Ok(())
    }

    pub(crate) fn wait_for_event(&mut self, stream: Handle, event: Handle, flags: u32) -> Outcome {
        let (Some((other, mark)), 0) = (self.event(event)?.recorded, flags) else {
            misuse!(InvalidValue, "a wait needs an event that was recorded, and no flags");
        };
        self.stream(stream)?.work.push(Item::Wait(other, mark));
        Ok(())
    }

    pub(crate) fn query_event(&mut self, event: Handle) -> Outcome {
        let recorded = self.event(event)?.recorded;
        match recorded {
            Some((stream, mark)) if self.streams.contains_key(&stream) => self.query(stream, mark),
            Some(_) => Ok(()),
            None => misuse!(InvalidValue, "the event was never recorded, so it proves nothing"),
        }
    }

    /// Checks one end of a copy when it is queued. It is checked again when it runs.
    pub(crate) fn end_of_copy(
        &mut self,
        stream: Handle,
        address: usize,
        len: usize,
    ) -> Outcome<Window> {
        let card = self.card_of_stream(stream)?;
        self.copy_window(card, address, len)
            .map_err(|why| Failure::Misuse(Status::InvalidValue, why))
    }

    /// It may run on from one virtual mapping into the next.
    pub(crate) fn copy(&mut self, to: usize, from: usize, len: usize, stream: Handle) -> Outcome {
        let first = self.within_one_mapping(to, self.within_one_mapping(from, len));
        self.end_of_copy(stream, to, first)?;
        self.end_of_copy(stream, from, first)?;
        self.enqueue(stream, Box::new(move |gpu, card| gpu.run_copy(card, to, from, first)))?;
        if first < len { self.copy(to + first, from + first, len - first, stream) } else { Ok(()) }
    }

    fn run_copy(&self, card: usize, to: usize, from: usize, len: usize) -> Result<(), Halt> {
        let (source, target) =
            (self.copy_window(card, from, len)?, self.copy_window(card, to, len)?);
        let corrupt = match (source.card, target.card) {
            (Some(from), Some(to)) if from != to => Halt::on_peer_copy(from, to)?,
            (Some(card), None) | (None, Some(card)) => CONFIG.faults.on_host_copy(card, len),
            _ => false,
        };
        if let (Some(from), Some(to)) = (source.bytes(from, len), target.bytes(to, len)) {
            // SAFETY: the windows hold both ranges.
            unsafe {
                to.copy_from(from, len);
                if corrupt {
                    *to.add(len / 2) ^= 0xff;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn fill(&mut self, to: usize, byte: u8, whole: usize, stream: Handle) -> Outcome {
        let len = self.within_one_mapping(to, whole);
        self.end_of_copy(stream, to, len)?;
        let fill = move |gpu: &Self, card| {
            if let Some(to) = gpu.window(card, to, len)?.bytes(to, len) {
                // SAFETY: the window holds the range.
                unsafe { to.write_bytes(byte, len) };
            }
            Ok(())
        };
        self.enqueue(stream, Box::new(fill))?;
        if len < whole { self.fill(to + len, byte, whole - len, stream) } else { Ok(()) }
    }
}
