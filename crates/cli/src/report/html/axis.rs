//! Maps values to positions between 0 and 1, and chooses round ticks.

/// More would crowd their labels.
const MAX_TICKS: usize = 8;

pub(super) struct Axis {
    scale: fn(f64) -> f64,
    /// The ends, after scaling.
    low: f64,
    high: f64,
    pub(super) ticks: Vec<f64>,
}

impl Axis {
    /// From zero, in steps of 1, 2 or 5 times a power of ten.
    pub(super) fn linear(values: impl Iterator<Item = f64>) -> Self {
        let (_, most) = bounds(values);
        let power = 10f64.powf((most / 6.0).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step = steps.into_iter().find(|step| most / step <= 6.0).unwrap_or(10.0 * power);
        let count = (most / step).ceil();
        let ticks = (0..=count as usize).map(|index| index as f64 * step).collect();
        Self { scale: |value| value, low: 0.0, high: count * step, ticks }
    }

    /// Logarithmic, between powers of ten.
    pub(super) fn decades(values: impl Iterator<Item = f64>) -> Self {
        let (least, most) = bounds(values);
        let (low, high) = (least.log10().floor(), most.log10().floor() + 1.0);
        let ticks = (low as i32..=high as i32).map(|power| 10f64.powi(power)).collect();
        Self { scale: f64::log10, low, high, ticks: thinned(ticks) }
    }

    /// Linear, unless the smaller values would then crowd at zero.
    pub(super) fn fitting(values: impl Iterator<Item = f64>) -> Self {
        let (least, most) = bounds(values);
        let ends = [least, most].into_iter();
        if most > 100.0 * least { Self::decades(ends) } else { Self::linear(ends) }
    }

    /// Logarithmic, with a tick at each doubling of the smallest value.
    pub(super) fn doublings(values: impl Iterator<Item = f64>) -> Self {
        let (least, most) = bounds(values);
        let doubled = std::iter::successors(Some(least), |tick| Some(tick * 2.0));
        let ticks = thinned(doubled.take_while(|&tick| tick <= most).collect());
        let margin = ((most / least).log2() * 0.03).max(0.1);
        Self { scale: f64::log2, low: least.log2() - margin, high: most.log2() + margin, ticks }
    }

    pub(super) fn position(&self, value: f64) -> f64 {
        let position = ((self.scale)(value) - self.low) / (self.high - self.low);
        if position.is_nan() { 0.0 } else { position.clamp(0.0, 1.0) }
    }
}

/// The least and the greatest of the values that a measurement could yield.
fn bounds(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let plausible = values.filter(|value| (1e-9..1e20).contains(value));
    plausible.map(|it| (it, it)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((1.0, 1.0))
}

fn thinned(ticks: Vec<f64>) -> Vec<f64> {
    let step = ticks.len().div_ceil(MAX_TICKS);
    ticks.into_iter().step_by(step).collect()
}

/// A tick's value, without the error of binary fractions.
pub(super) fn round_number(value: f64) -> String {
    format!("{value:.9}").trim_end_matches('0').trim_end_matches('.').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis) -> String {
        axis.ticks.into_iter().map(round_number).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        assert_eq!(labels(Axis::linear([3.0, 47.0].into_iter())), "0 10 20 30 40 50");
        assert_eq!(labels(Axis::linear([0.35].into_iter())), "0 0.1 0.2 0.3 0.4");
        assert_eq!(labels(Axis::decades([0.4, 250.0].into_iter())), "0.1 1 10 100 1000");
        assert_eq!(labels(Axis::doublings([1.0, 1024.0].into_iter())), "1 4 16 64 256 1024");
        assert_eq!(Axis::linear([47.0].into_iter()).position(10.0), 0.2);
        assert_eq!(Axis::decades([1.0, 50.0].into_iter()).position(10.0), 0.5);
    }

    #[test]
    fn absurd_values_stay_on_the_chart() {
        for values in [&[][..], &[0.0], &[-1.0, f64::MAX], &[1e-9, 1e19], &[f64::MIN_POSITIVE]] {
            for make in [Axis::linear, Axis::decades, Axis::fitting, Axis::doublings] {
                let axis = make(values.iter().copied());
                assert!((1..=MAX_TICKS).contains(&axis.ticks.len()), "{values:?}");
                assert!(values.iter().all(|&it| (0.0..=1.0).contains(&axis.position(it))));
            }
        }
    }
}
