//! Counts what each link of a lane carries, and so finds the one that should carry more.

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

    fn bytes_in_flight(&self) -> u64 {
        self.bytes_in_flight
    }

    /// How long a byte has taken lately, in seconds.
    #[inline]
    fn pace(&self) -> Option<f64> {
        let (bytes, busy) = self.recent;
        (bytes > 0.0).then(|| busy.as_secs_f64() / bytes)
    }

    pub(super) fn traffic(&self, local: String, remote: String) -> Traffic {
        let Self { bytes, bytes_in_flight, busy, .. } = *self;
        Traffic { local, remote, bytes, busy, bytes_in_flight }
    }
}

/// The link that would deliver `bytes` first, at its recent pace. An idle one comes first, so that
/// each one's pace stays known, and among equals the one whose `turn` it is.
#[inline]
pub(super) fn choose<'a>(
    count: usize,
    meter: impl Fn(usize) -> &'a Meter,
    turn: usize,
    bytes: u64,
) -> usize {
    if count == 1 {
        return 0;
    }
    let are_known = (0..count).all(|link| meter(link).pace().is_some());
    let finish = |link| match (meter(link).bytes_in_flight(), meter(link).pace()) {
        (0, _) => 0.0,
        (ahead, Some(pace)) if are_known => (ahead + bytes) as f64 * pace,
        (ahead, _) => ahead as f64,
    };
    let in_turn = (turn..turn + count).map(|link| (link % count, finish(link % count)));
    in_turn.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(link, _)| link)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deal(mut meters: Vec<Meter>, stripes: usize) -> Vec<u64> {
        let mut turn = 0;
        for _ in 0..stripes {
            let link = choose(meters.len(), |link| &meters[link], turn, 1);
            meters[link].start(1);
            turn = link + 1;
        }
        meters.iter().map(Meter::bytes_in_flight).collect()
    }

    #[test]
    fn links_are_loaded_by_their_pace_and_evenly_until_all_have_one() {
        let taking =
            |seconds| Meter { recent: (1.0, Duration::from_secs(seconds)), ..Meter::default() };
        assert_eq!(deal(vec![taking(1), taking(4), taking(2)], 70), [40, 10, 20]);
        assert_eq!(deal(vec![taking(1), taking(1000)], 10), [9, 1]);
        assert_eq!(deal(vec![taking(1), taking(4), Meter::default()], 30), [10, 10, 10]);
    }
}
