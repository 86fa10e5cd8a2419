//! Counts what one link of a lane carries.

use std::time::{Duration, Instant};

use super::Traffic;

/// Once a link has been busy for this long, its past counts half.
const MEMORY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Meter {
    bytes: u64,
    bytes_in_flight: u64,
    busy: Duration,
    /// Up to when `busy` is counted, while bytes are in flight.
    counted: Option<Instant>,
    /// Bytes and busy time, with the older ones fading.
    recent: (f64, Duration),
}

impl Meter {
    #[cfg(test)]
    pub(super) fn having_carried(bytes: u64, busy: Duration) -> Self {
        Self { bytes, busy, recent: (bytes as f64, busy), ..Self::default() }
    }

    #[inline]
    pub(super) fn start(&mut self, bytes: u64) {
        self.bytes_in_flight += bytes;
        self.counted.get_or_insert_with(Instant::now);
    }

    #[inline]
    pub(super) fn finish(&mut self, bytes: u64) {
        let Some(counted) = self.counted.filter(|_| bytes > 0) else { return };
        let now = Instant::now();
        self.bytes += bytes;
        self.bytes_in_flight -= bytes;
        self.busy += now - counted;
        self.counted = (self.bytes_in_flight > 0).then_some(now);
        let (bytes, busy) = (self.recent.0 + bytes as f64, self.recent.1 + (now - counted));
        self.recent = if busy > MEMORY { (bytes / 2.0, busy / 2) } else { (bytes, busy) };
    }

    pub(super) fn bytes_in_flight(&self) -> u64 {
        self.bytes_in_flight
    }

    /// How long a byte has taken lately, in seconds.
    #[inline]
    pub(super) fn pace(&self) -> Option<f64> {
        let (bytes, busy) = self.recent;
        (bytes > 0.0).then(|| busy.as_secs_f64() / bytes)
    }

    pub(super) fn traffic(&self, local: String, remote: String) -> Traffic {
        let Self { bytes, bytes_in_flight, busy, .. } = *self;
        Traffic { local, remote, bytes, busy, bytes_in_flight }
    }
}
