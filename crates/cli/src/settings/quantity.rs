//! Reads and writes sizes, counts, times and speeds.

use std::num::{IntErrorKind, ParseIntError};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/// `4K` and `4KiB` are 4096, and `4KB` is 4000.
pub(crate) fn parse_size(text: &str) -> Result<usize> {
    let text = text.trim();
    // With more, parse-size can wrap around to 0.
    ensure!(text.bytes().filter(u8::is_ascii_digit).count() <= 20, "the size has too many digits");
    let decimal = text.ends_with(['b', 'B']);
    let config = parse_size::Config::new();
    let config = if decimal { config.with_decimal() } else { config.with_binary() };
    // Left alone, 4.096 would round to 4 bytes.
    let fractional_bytes = text.trim_end_matches(['b', 'B', ' ']).parse::<f64>();
    ensure!(
        !fractional_bytes.is_ok_and(|bytes| bytes.fract() > 0.0),
        "a fraction needs a suffix, as in 1.5M"
    );
    match config.parse_size(text) {
        Ok(bytes) => Ok(bytes.try_into()?),
        Err(parse_size::Error::PosOverflow) => bail!("the size is too large"),
        Err(_) => bail!("expected a size such as 4096, 4K, 4KiB (all equal) or 4KB (4000)"),
    }
}

pub(super) fn parse_count<T: FromStr<Err = ParseIntError>>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|error: ParseIntError| match error.kind() {
        IntErrorKind::PosOverflow => anyhow!("the number is too large"),
        _ => anyhow!("expected a whole number that is not negative"),
    })
}

pub(crate) fn parse_time(text: &str) -> Result<Duration> {
    // humantime panics on a sum of exactly 2^64 seconds, which ten numbers this short cannot reach.
    let numbers = text.split(|it: char| !it.is_ascii_digit() && !it.is_whitespace());
    let digits = Vec::from_iter(numbers.map(|it| it.trim().len()).filter(|&digits| digits > 0));
    ensure!(
        digits.len() == 1 || (digits.len() <= 10 && digits.iter().all(|&digits| digits <= 10)),
        "the time has too many digits"
    );
    humantime::parse_duration(text.trim())
        .map_err(|_| anyhow!("expected a time with its unit, such as 200ms, 1.5s or 2min"))
}

/// Saves a time the way a flag takes it.
pub(super) mod time_as_text {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(crate) fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&humantime::format_duration(*time))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        super::parse_time(&String::deserialize(from)?).map_err(de::Error::custom)
    }
}

pub(super) mod optional_time_as_text {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct Text(#[serde(with = "super::time_as_text")] Duration);

    pub(crate) fn serialize<S: Serializer>(
        time: &Option<Duration>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        time.map(Text).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(from)?.map(|Text(time)| time))
    }
}

/// In GB/s, which a bare number is.
pub(super) fn parse_bandwidth(text: &str) -> Result<f64> {
    let hint = "expected a speed such as 12.5 (in GB/s), 800MB/s or 100Gbit";
    above_zero(text.trim().parse().ok().or_else(|| speed_with_unit(text)).context(hint)?)
}

/// The same for a link, whose bare number could as well be in Gbit/s.
pub(crate) fn parse_link_rate(text: &str) -> Result<f64> {
    above_zero(
        speed_with_unit(text)
            .context("expected a speed with its unit, such as 200Gbit or 25GB/s")?,
    )
}

/// In GB/s. As on data sheets, `b` is a bit and `B` a byte.
fn speed_with_unit(text: &str) -> Option<f64> {
    let text = text.trim();
    let amount = ["/s", "ps"].iter().find_map(|per| text.strip_suffix(per)).unwrap_or(text);
    let bits = ["bits", "bit", "Bit", "BIT"].iter().find_map(|bit| amount.strip_suffix(bit));
    // Whether "gb" means bits or bytes is anyone's guess.
    let bits = bits.or(amount.strip_suffix('b').filter(|it| it.ends_with(char::is_uppercase)));
    let (amount, per_byte) =
        bits.map(|it| (it, 8.0)).or(amount.strip_suffix('B').map(|it| (it, 1.0)))?;
    let (number, prefix) = amount.split_at(amount.trim_end_matches(char::is_alphabetic).len());
    let unit = parse_size(&format!("1{prefix}B")).ok()?;
    Some(number.trim().parse::<f64>().ok()? * unit as f64 / per_byte / 1e9)
}

fn above_zero(speed: f64) -> Result<f64> {
    ensure!(speed.is_finite() && speed > 0.0, "the speed must be a number above zero");
    Ok(speed)
}

/// An exact size, which a flag would read back: `4 KiB`, `1.5 MiB`, `4000 B`.
pub(crate) fn format_size(bytes: u64) -> String {
    let is_whole_quarters = |&power: &usize| bytes.is_multiple_of(1 << (10 * power - 2));
    let power = (1..=largest_power(bytes)).rev().find(is_whole_quarters).unwrap_or(0);
    let fraction = ["", ".25", ".5", ".75"][((u128::from(bytes) * 4) >> (10 * power)) as usize % 4];
    format!("{}{fraction} {}", bytes >> (10 * power), UNITS[power])
}

/// A size to at most one decimal: `3.9 KiB`, `64 MiB`.
pub(crate) fn format_size_roughly(bytes: u64) -> String {
    let power = largest_power(bytes);
    let tenths = (bytes as f64 * 10.0 / (1u64 << (10 * power)) as f64).round();
    format!("{} {}", tenths / 10.0, UNITS[power])
}

fn largest_power(bytes: u64) -> usize {
    bytes.checked_ilog(1024).unwrap_or(0) as usize
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_suffix_decides_between_binary_and_decimal() {
        for text in ["4096", "4096B", "4K", "4k", "4KiB", "4kib", "4Ki", " 4 KiB ", "4_096"] {
            assert_eq!(parse_size(text).unwrap(), 4096, "{text}");
        }
        assert_eq!(parse_size("4KB").unwrap(), 4000);
        assert_eq!(parse_size("1.5M").unwrap(), 3 << 19);
    }

    #[test]
    fn what_is_no_size_is_refused() {
        for text in ["", "K", "-1", "4.096", "4,096", "4X", "16EiB", "1e30", "nan", "0x1000"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn numbers_at_the_edge_of_64_bits_neither_wrap_nor_panic() {
        assert_eq!(parse_size("18446744073709551615").unwrap(), usize::MAX);
        for text in ["18446744073709551616", "184467440737095516155", "1.84467440737095516155K"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        for text in ["18446744073709551615s 1000ms", "18446744 073709 551615s 1000ms"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_speed_is_in_bits_or_bytes_as_its_unit_says() {
        for text in
            ["12.5", "12.5GB/s", " 12500 MBps", "100Gbit", "100gbit/s", "100 Gb/s", "0.1Tbps"]
        {
            assert_eq!(parse_bandwidth(text).unwrap(), 12.5, "{text}");
        }
        assert_eq!(parse_bandwidth("1GiB/s").unwrap(), 1.073741824);
        for text in ["", "100G", "12gb/s", "12,5", "inf", "-1GB/s", "5ms", "Gbit", "1XB/s"] {
            assert!(parse_bandwidth(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_need_a_unit() {
        assert_eq!(parse_time("1.5s").unwrap(), Duration::from_millis(1500));
        assert_eq!(parse_time("250us").unwrap(), Duration::from_micros(250));
        assert_eq!(parse_time("60000000000ns").unwrap(), Duration::from_secs(60));
        assert!(parse_time("5").is_err());
    }

    #[test]
    fn sizes_are_written_in_the_largest_unit_that_fits() {
        let sizes = [0, 512, 4000, 4096, 3 << 19, (1 << 20) + 1024, 1 << 40];
        let exact = ["0 B", "512 B", "4000 B", "4 KiB", "1.5 MiB", "1025 KiB", "1 TiB"];
        let rough = ["0 B", "512 B", "3.9 KiB", "4 KiB", "1.5 MiB", "1 MiB", "1 TiB"];
        assert_eq!(sizes.map(format_size), exact);
        assert_eq!(sizes.map(format_size_roughly), rough);
    }

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn a_written_size_reads_back(count in 0..1u64 << 20, shift in 0..44) {
            let bytes = count << shift;
            prop_assert_eq!(parse_size(&format_size(bytes)).unwrap() as u64, bytes);
        }

        #[test]
        fn a_time_that_is_accepted_is_saved_exactly(text in "([0-9]{1,11}(\\.5)?(ns|ms|s|h|d) ?){1,3}") {
            if let Ok(time) = parse_time(&text) {
                let saved = humantime::format_duration(time).to_string();
                prop_assert_eq!(parse_time(&saved).unwrap(), time);
            }
        }
    }
}
