//! Numbers notifications, so that the target can tell that each came once and in order.

/// A stream's id and the number of the request within its phase.
pub(super) fn payload(stream: usize, sequence: u64) -> [u8; 16] {
    (u128::from(sequence) << 64 | stream as u128).to_le_bytes()
}

/// Counts the notifications of one phase.
pub(crate) struct Counter {
    /// The next sequence number, by stream id.
    due: Vec<u64>,
    first_fault: Option<String>,
}

impl Counter {
    /// For streams whose ids are below `streams`.
    pub(crate) fn new(streams: usize) -> Self {
        Self { due: vec![0; streams], first_fault: None }
    }

    /// Returns the stream and sequence number of a notification that came in its turn.
    #[inline]
    pub(crate) fn count(&mut self, payload: &[u8]) -> Option<(usize, u64)> {
        let number = payload.try_into().map_or(u128::MAX, u128::from_le_bytes);
        let (stream, sequence) = (number as usize, (number >> 64) as u64);
        let Some(next) = self.due.get_mut(stream) else {
            self.blame(format!("a notification of {} bytes was garbled", payload.len()));
            return None;
        };
        let due = std::mem::replace(next, sequence.saturating_add(1));
        if sequence != due {
            self.blame(format!("notification {sequence} came when {due} was due"));
            return None;
        }
        Some((stream, sequence))
    }

    pub(crate) fn blame(&mut self, fault: String) {
        self.first_fault.get_or_insert(fault);
    }

    /// Whether each stream's last notification has come, given how many it sent. Until then, one
    /// could still stray into the next phase.
    pub(crate) fn is_complete(&self, sent: &[(usize, u64)]) -> bool {
        sent.iter().all(|&(stream, count)| self.received(stream) >= count)
    }

    fn received(&self, stream: usize) -> u64 {
        self.due.get(stream).copied().unwrap_or(0)
    }

    /// What was wrong, if anything.
    pub(crate) fn verdict(self, sent: &[(usize, u64)]) -> Option<String> {
        let miscount = sent.iter().find(|&&(stream, count)| self.received(stream) != count);
        let describe = |&(stream, count): &(usize, u64)| {
            format!("{} notifications came for {count} requests", self.received(stream))
        };
        let miscount = miscount.map(describe);
        self.first_fault.or(miscount)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn only_the_true_sequence_passes(
            arrivals in prop::collection::vec((0..3usize, prop::sample::select(&[0, 1, u64::MAX])), 0..4),
            sent in prop::array::uniform3(0..2u64),
        ) {
            let mut counter = Counter::new(2);
            arrivals.iter().for_each(|&(stream, number)| _ = counter.count(&payload(stream, number)));
            let sent = Vec::from_iter(sent.into_iter().enumerate());
            let is_true = sent[2].1 == 0 && sent.iter().all(|&(stream, count)| {
                arrivals.iter().filter(|it| it.0 == stream).map(|it| it.1).eq(0..count)
            });
            prop_assert!(counter.is_complete(&sent) || !is_true);
            prop_assert_eq!(counter.verdict(&sent).is_none(), is_true);
        }
    }

    #[test]
    fn a_lost_repeated_surplus_or_garbled_notification_is_a_fault() {
        let verdict = |payloads: &[&[u8]]| {
            let mut counter = Counter::new(1);
            payloads.iter().for_each(|payload| _ = counter.count(payload));
            counter.verdict(&[(0, 2)]).unwrap_or_default()
        };
        let [first, second, third] = [0, 1, 2].map(|sequence| payload(0, sequence));
        assert_eq!(verdict(&[&first, &second]), "");
        assert_eq!(verdict(&[&first]), "1 notifications came for 2 requests");
        assert_eq!(verdict(&[&first, &second, &third]), "3 notifications came for 2 requests");
        assert_eq!(verdict(&[&first, &first, &second]), "notification 0 came when 1 was due");
        assert_eq!(verdict(&[b"what"]), "a notification of 4 bytes was garbled");
    }
}
