//! Numbers notifications, so that the target can tell that each came once and in order.

/// A stream's id and the number of the request within its phase.
pub(super) fn payload(stream: usize, sequence: u64) -> [u8; 16] {
    (u128::from(sequence) << 64 | stream as u128).to_le_bytes()
}

/// Counts the notifications of one phase.
pub(crate) struct Counter {
    /// By stream id.
    received: Vec<u64>,
    first_fault: Option<String>,
}

impl Counter {
    /// For streams whose ids are below `streams`.
    pub(crate) fn new(streams: usize) -> Self {
        Self { received: vec![0; streams], first_fault: None }
    }

    /// Returns the stream and sequence number of a notification that came in its turn.
    #[inline]
    pub(crate) fn count(&mut self, payload: &[u8]) -> Option<(usize, u64)> {
        let number = payload.try_into().map_or(u128::MAX, u128::from_le_bytes);
        let (stream, sequence) = (number as usize, (number >> 64) as u64);
        match self.received.get_mut(stream) {
            Some(next) if *next == sequence => {
                *next += 1;
                return Some((stream, sequence));
            }
            Some(&mut next) => {
                self.blame(format!("notification {sequence} came when {next} was due"))
            }
            None => self.blame(format!("a notification of {} bytes was garbled", payload.len())),
        }
        None
    }

    pub(crate) fn blame(&mut self, fault: String) {
        self.first_fault.get_or_insert(fault);
    }

    /// `None` while more may be on their way; otherwise what was wrong, if anything.
    pub(crate) fn verdict(&self, sent: &[(usize, u64)]) -> Option<Option<String>> {
        if self.first_fault.is_some() {
            return Some(self.first_fault.clone());
        }
        match sent.iter().find(|&&(stream, count)| self.received[stream] != count) {
            Some(&(stream, count)) if self.received[stream] < count => None,
            Some(_) => Some(self.miscount(sent)),
            None => Some(None),
        }
    }

    pub(crate) fn miscount(&self, sent: &[(usize, u64)]) -> Option<String> {
        let &(stream, count) =
            sent.iter().find(|&&(stream, count)| self.received[stream] != count)?;
        Some(format!("{} notifications came for {count} requests", self.received[stream]))
    }
}
