//! Which of several contenders wins at each size and rate, and by how much.

use std::cmp::Reverse;

use super::figure;
use super::grouping::grouped;
use super::saved::Distinctions;
use crate::result::Row;

/// What decides between rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Metric {
    Bandwidth,
    /// Of `--rate max`.
    HighestRate,
    /// At a given rate, all that keep up have the same bandwidth.
    Tail,
    /// Of a model's cache.
    RequestTime,
}

impl Metric {
    fn of(rows: &[&Row]) -> Self {
        let load = |row: &Row| (row.threads, row.pipeline_depth, row.pairs.len());
        let is_lone_cache =
            |row: &&Row| row.labels.kv_cache.is_some() && load(row) == load(rows[0]);
        match &rows[0].service {
            service if service.rate_is_max => Self::HighestRate,
            service if service.rate_per_s.is_some() => Self::Tail,
            _ if rows.iter().all(is_lone_cache) => Self::RequestTime,
            _ => Self::Bandwidth,
        }
    }

    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth => "GB/s",
            Self::HighestRate => "requests/s",
            Self::Tail => "ms at p99",
            Self::RequestTime => "ms per request",
        }
    }

    /// `None` for a row that cannot win.
    pub(super) fn value(self, row: &Row) -> Option<f64> {
        let bandwidth = row.bandwidth().filter(|_| !row.is_above_link())?;
        match self {
            Self::Bandwidth => Some(bandwidth),
            Self::HighestRate => {
                row.service.rate_per_s.filter(|_| row.service.passed == Some(true))
            }
            Self::Tail => (!row.service.overloaded).then_some(row.latency_us.p99 / 1e3),
            Self::RequestTime => Some(row.latency_us.p50 / 1e3),
        }
    }

    /// Higher is better.
    fn merit(self, row: &Row) -> Option<f64> {
        let value = self.value(row).filter(|&value| value > 0.0)?;
        Some(if matches!(self, Self::Tail | Self::RequestTime) { value.recip() } else { value })
    }
}

/// Rows of one request and rate, which at least two contenders have measured.
pub(super) struct Heat<'a> {
    pub(super) name: String,
    pub(super) metric: Metric,
    /// The best of each contender.
    pub(super) rows: Vec<Option<&'a Row>>,
    pub(super) winner: Option<usize>,
    /// The runner-up, and how many times better the winner is.
    pub(super) lead: Option<(usize, f64)>,
}

pub(super) struct Contest<'a> {
    pub(super) contenders: Vec<String>,
    pub(super) heats: Vec<Heat<'a>>,
}

impl<'a> Contest<'a> {
    /// Each row comes with its contender's name. `places` tells the heats apart.
    pub(super) fn of(entries: &[(String, &'a Row)], places: &Distinctions) -> Option<Self> {
        let names = grouped(entries.iter(), |(name, _)| name);
        let contenders = Vec::from_iter(names.iter().map(|entries| entries[0].0.clone()));
        let heats = grouped(entries.iter(), |(_, row)| (places.label(row), row.rate()));
        let heats = heats.iter().filter(|heat| heat.iter().any(|(name, _)| *name != heat[0].0));
        let heats = Vec::from_iter(heats.map(|heat| Heat::of(heat, &contenders, places)));
        (!heats.is_empty()).then_some(Self { contenders, heats })
    }

    /// Sentences on where each contender wins, with the clear wins and the most of them first.
    pub(super) fn verdicts(&self) -> Vec<String> {
        let decided = self.heats.iter().filter_map(|heat| Some((heat.winner?, heat)));
        let mut wins = grouped(decided, |(winner, heat)| (*winner, heat.is_close()));
        wins.sort_by_key(|won| (won[0].1.is_close(), Reverse(won.len())));
        let verdict = |won: &Vec<(usize, &Heat)>| {
            let (name, place) = (&self.contenders[won[0].0], self.among(won.iter().map(|it| it.1)));
            let leads = || won.iter().filter_map(|(_, heat)| Some(heat.lead?.1));
            match [f64::min, f64::max].map(|extreme| leads().reduce(extreme).map(times)) {
                _ if won[0].1.is_close() => {
                    format!("{name} is ahead {place}, but within the noise.")
                }
                [Some(least), Some(most)] if least != most => {
                    format!("{name} wins {place}, by {least} to {most}.")
                }
                [Some(lead), _] => format!("{name} wins {place}, by {lead}."),
                [None, _] => format!("{name} wins {place}, where no other has a figure."),
            }
        };
        wins.iter().map(verdict).collect()
    }

    fn among<'b>(&self, heats: impl Iterator<Item = &'b Heat<'b>>) -> String {
        match Vec::from_iter(heats.map(|heat| heat.name.as_str())) {
            names if names.len() > 1 && names.len() == self.heats.len() => "everywhere".into(),
            names if names.len() <= 2 => format!("at {}", names.join(" and at ")),
            names => format!("in {} of {} rows", names.len(), self.heats.len()),
        }
    }
}

impl<'a> Heat<'a> {
    fn of(entries: &[&(String, &'a Row)], contenders: &[String], places: &Distinctions) -> Self {
        let metric = Metric::of(&Vec::from_iter(entries.iter().map(|(_, row)| *row)));
        let merit = |row: &Row| metric.merit(row).unwrap_or(0.0);
        let best = |contender: &String| {
            let own = entries.iter().filter(|(name, _)| name == contender);
            own.map(|(_, row)| *row).max_by(|a, b| merit(a).total_cmp(&merit(b)))
        };
        let rows = Vec::from_iter(contenders.iter().map(best));
        let mut ranked = Vec::from_iter(
            (0..).zip(&rows).filter_map(|(index, row)| Some((index, metric.merit((*row)?)?))),
        );
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let lead = ranked.get(1).map(|&(second, merit)| (second, ranked[0].1 / merit));
        let winner = ranked.first().map(|&(index, _)| index);
        Self { name: places.label(entries[0].1), metric, rows, winner, lead }
    }

    /// Whether the spreads of the best two could explain the lead.
    pub(super) fn is_close(&self) -> bool {
        /// Latencies are kept to this precision, and no two runs agree more closely.
        const LEAST_NOISE: f64 = 0.01;
        // Half a spread is about two standard errors of the mean of a row's slices.
        let noise = |index: usize| {
            self.rows[index].and_then(|row| row.spread).map_or(0.0, |it| it / 2.0).max(LEAST_NOISE)
        };
        let best_two = self.winner.zip(self.lead);
        best_two.is_some_and(|(first, (second, lead))| {
            lead * (1.0 - noise(first)) <= 1.0 + noise(second)
        })
    }

    pub(super) fn cell(&self, contender: usize) -> String {
        match self.rows[contender] {
            None => "-".into(),
            Some(row) if row.failed() => "FAILED".into(),
            Some(row) if row.is_above_link() => "above link".into(),
            Some(row) if row.service.overloaded && self.metric == Metric::Tail => {
                "overloaded".into()
            }
            Some(row) if row.has_few_samples() && self.metric == Metric::Tail => {
                format!("{} (n={})", figure(self.metric.value(row)), row.requests)
            }
            Some(row) => figure(self.metric.value(row)),
        }
    }

    pub(super) fn margin(&self) -> String {
        match self.lead {
            Some((_, lead)) if self.is_close() => format!("{}, in the noise", times(lead)),
            Some((_, lead)) => times(lead),
            None => "-".into(),
        }
    }
}

fn times(factor: f64) -> String {
    format!("{}x", figure(factor))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::row;

    fn verdicts(entries: &[(&str, Row)]) -> Vec<String> {
        let entries = Vec::from_iter(entries.iter().map(|(name, row)| (name.to_string(), row)));
        let places = Distinctions::of_places(&[entries.iter().map(|(_, row)| *row).collect()]);
        Contest::of(&entries, &places).map(|contest| contest.verdicts()).unwrap_or_default()
    }

    #[test]
    fn each_size_has_its_winner_and_each_contender_runs_with_its_best_row() {
        let speeds = [("a", [6.0, 9.0, 5.0, 1.0]), ("b", [3.0, 3.0, 4.95, 4.0]), ("b", [1.0; 4])];
        let entries = speeds.map(|(name, speeds)| {
            (10..).zip(speeds).map(move |(power, speed)| (name, row(1 << power, 1, speed)))
        });
        let expected = [
            "a wins at 1 KiB and at 2 KiB, by 2.00x to 3.00x.",
            "b wins at 8 KiB, by 4.00x.",
            "a is ahead at 4 KiB, but within the noise.",
        ];
        assert_eq!(verdicts(&Vec::from_iter(entries.into_iter().flatten())), expected);
        assert_eq!(verdicts(&[("a", row(1, 1, 1.0)), ("b", row(2, 1, 2.0))]), [""; 0]);
    }

    #[test]
    fn at_a_rate_the_shorter_tail_wins_unless_its_row_was_overloaded() {
        let at_rate = |p99, overloaded| {
            let mut row = row(1024, 1, 1.0);
            (row.service.rate_per_s, row.service.overloaded) = (Some(5.0), overloaded);
            row.latency_us.p99 = p99;
            row
        };
        let entries =
            [("a", at_rate(900.0, false)), ("b", at_rate(300.0, false)), ("c", at_rate(1.0, true))];
        assert_eq!(verdicts(&entries), ["b wins at 1 KiB, rate 5, by 3.00x."]);
    }
}
