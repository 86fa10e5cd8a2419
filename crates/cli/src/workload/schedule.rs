//! When requests are due.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use crate::plan::{Stream, mix};
use crate::settings::Arrivals;

/// How requests come to each pair, whether or not it can serve them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Pace {
    pub(crate) per_second: f64,
    pub(crate) arrivals: Arrivals,
    pub(crate) seed: u64,
}

/// One stream's share of a pace. Times are nanoseconds from the start of a phase.
pub(crate) struct Schedule {
    due: f64,
    mean_gap: f64,
    /// Draws the gaps, unless they are all the same.
    random: Option<SmallRng>,
}

impl Pace {
    /// The `threads` of a pair take turns. Its first request is due at once.
    pub(crate) fn schedule(self, stream: &Stream, threads: usize) -> Schedule {
        let gap = 1e9 / self.per_second;
        let random = (self.arrivals == Arrivals::Poisson)
            .then(|| SmallRng::seed_from_u64(mix(self.seed, stream.id as u64)));
        Schedule { due: gap * stream.thread as f64, mean_gap: gap * threads as f64, random }
    }
}

impl Schedule {
    /// Of the next request.
    #[inline]
    pub(crate) fn due(&self) -> u64 {
        self.due.round() as u64
    }

    #[inline]
    pub(crate) fn advance(&mut self) {
        let exponential = |random: &mut SmallRng| -(1.0 - random.random::<f64>()).ln();
        self.due += self.mean_gap * self.random.as_mut().map_or(1.0, exponential);
    }

    pub(crate) fn mean_gap(&self) -> f64 {
        self.mean_gap
    }

    pub(crate) fn is_random(&self) -> bool {
        self.random.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Plan;
    use crate::settings::Settings;

    /// Between the requests of a pair with three threads, at 1000 a second, in milliseconds.
    fn gaps(arrivals: Arrivals) -> Vec<f64> {
        let plan = Plan::new(Settings::from_flags("--num_threads 3").workload(), None);
        let mut times = Vec::new();
        for stream in &plan.streams {
            let mut schedule = Pace { per_second: 1000.0, arrivals, seed: 1 }.schedule(stream, 3);
            while schedule.due() < 20_000_000_000 {
                times.push(schedule.due());
                schedule.advance();
            }
        }
        times.sort_unstable();
        times.windows(2).map(|pair| (pair[1] - pair[0]) as f64 / 1e6).collect()
    }

    #[test]
    fn the_threads_of_a_pair_together_keep_its_rate() {
        assert_eq!(gaps(Arrivals::Fixed), [1.0; 19_999]);
    }

    #[test]
    fn random_gaps_are_exponential() {
        let gaps = gaps(Arrivals::Poisson);
        assert!((19_500..20_500).contains(&gaps.len()), "{}", gaps.len());
        for length in [0.1f64, 1.0, 3.0] {
            let longer =
                gaps.iter().filter(|&&gap| gap > length).count() as f64 / gaps.len() as f64;
            assert!((longer - (-length).exp()).abs() < 0.01, "{length}: {longer}");
        }
    }
}
