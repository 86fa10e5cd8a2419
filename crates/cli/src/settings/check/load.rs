//! The rules of rates, intervals and budgets.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{MAX_TIME, time};
use crate::settings::{Arrivals, Load, RATES, Rate, Workload, format_size};

const MAX_RATES: usize = 1024;
pub(crate) const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// In one row. The file of a result with more would be too large for `report` and `compare`.
const MAX_INTERVALS: u128 = 200_000;

pub(super) fn check(workload: &Workload) -> Result<()> {
    let Load { rate, arrivals, interval, budget } = &workload.load;
    ensure!(rate.len() <= MAX_RATES, "--rate has {} entries; the limit is {MAX_RATES}", rate.len());
    for (index, entry) in rate.iter().enumerate() {
        ensure!(!rate[..index].contains(entry), "--rate has {entry} twice; drop one");
    }
    ensure!(
        *arrivals == Arrivals::Fixed || !rate.is_empty(),
        "--arrivals would have no effect; drop it, or give a --rate"
    );
    ensure!(
        budget.max_latency.is_some() || !rate.contains(&Rate::Max),
        "--rate max finds the highest rate that keeps --max_latency; add that, such as \
         --max_latency 100ms"
    );
    workload.load.rates().try_for_each(|rate| check_rate(workload, rate))?;
    interval.map_or(Ok(()), |interval| check_interval(workload, interval))
}

fn check_rate(workload: &Workload, rate: f64) -> Result<()> {
    ensure!(RATES.contains(&rate), "--rate {rate} is out of range");
    let count = workload.num_iter.unwrap_or(0);
    ensure!(
        count as f64 / rate <= MAX_TIME.as_secs_f64(),
        "--num_iter {count} at --rate {rate} would take more than {}; change one",
        humantime::format_duration(MAX_TIME)
    );
    let bytes = workload.shapes().map(|shape| workload.bytes_of(shape)).min().unwrap_or(0) as u64;
    let (offered, least) = (rate * bytes as f64 / 1e9, workload.load.budget.min_bandwidth);
    ensure!(
        least.is_none_or(|least| least <= offered),
        "--rate {rate} of {} each is {offered} GB/s, which cannot keep --min_bandwidth {}; change one",
        format_size(bytes),
        least.unwrap_or_default()
    );
    Ok(())
}

fn check_interval(workload: &Workload, interval: Duration) -> Result<()> {
    time("--interval", interval, MIN_INTERVAL)?;
    if workload.num_iter.is_some() {
        return Ok(());
    }
    let [shown, row] = [interval, workload.duration].map(humantime::format_duration);
    ensure!(
        interval <= workload.duration,
        "--interval is {shown}, but a row lasts {row}; give a longer --duration"
    );
    let count = workload.duration.as_nanos() / interval.as_nanos();
    ensure!(
        count <= MAX_INTERVALS,
        "--interval {shown} cuts {row} into {count} parts; the limit is {MAX_INTERVALS}, so raise it"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::settings::Settings;

    #[test]
    fn what_cannot_be_met_or_makes_no_sense_is_refused() {
        for (flags, expected) in [
            ("--rate 0", "from 0.001 to"),
            ("--rate -5", "from 0.001 to"),
            ("--rate nan", "from 0.001 to"),
            ("--rate 5GB", "requests a second"),
            ("--rate 5,7,5.0", "has 5 twice"),
            ("--rate max", "add that"),
            ("--rate 0.001 --num_iter 1000", "more than 7days"),
            ("--arrivals poisson", "give a --rate"),
            ("--max_latency 0s", "in no time"),
            ("--max_latency 100", "with its unit"),
            ("--min_bandwidth 0", "above zero"),
            ("--min_bandwidth 5ms", "such as 12.5"),
            ("--rate 5 --block_size 1MB --min_bandwidth 1", "is 0.005 GB/s"),
            ("--rate 1000 --min_bandwidth 1", "of 4 KiB each is 0.004096 GB/s"),
            ("--interval 1ms", "from 10ms"),
            ("--interval 1s", "a longer --duration"),
            ("--interval 10ms --duration 1day", "8640000 parts"),
        ] {
            let message = Settings::parse(flags).expect_err(flags).to_string();
            assert!(message.contains(expected), "{flags}: {message}");
        }
    }

    #[test]
    fn a_load_reaches_the_rank() {
        let sent = Settings::from_flags(
            "--rate 0.1,MAX,7/s --arrivals poisson --max_latency 1.5ms --interval 0.1s",
        );
        assert_eq!(Vec::from_iter(sent.workload().load.rates()), [0.1, 7.0]);
        let received = serde_json::from_str(&serde_json::to_string(&sent).unwrap());
        assert_eq!(sent, received.unwrap());
    }
}
