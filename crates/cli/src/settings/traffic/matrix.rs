//! Parses a matrix of bytes, with a line for each sender and a column for each receiver.

use anyhow::{Context, Result, ensure};

use crate::settings::parse_size;
use crate::settings::sides::{Cell, MAX_DEVICES};

#[derive(Debug, PartialEq)]
pub(super) struct Matrix {
    pub(super) ranks: usize,
    /// Those that are not zero, line by line.
    pub(super) cells: Vec<Cell>,
    /// Whether the file also has traffic to storage, which is not replayed.
    pub(super) has_storage: bool,
}

pub(super) fn parse(text: &str) -> Result<Matrix> {
    const MAX_RANKS: usize = 2 * MAX_DEVICES;
    let (mut cells, mut senders, mut first) = (Vec::new(), 0, None);
    let (mut is_storage, mut has_storage) = (false, false);
    for (number, line) in (1..).zip(text.lines()) {
        // kvbench's generator writes these sections.
        if let section @ ("[rdma]" | "[read]" | "[write]") = line.trim() {
            is_storage = section != "[rdma]";
            has_storage |= is_storage;
            continue;
        }
        let words = Vec::from_iter(words_of(line).take(MAX_RANKS + 1));
        // Excel's note of the separator.
        if words.is_empty() || is_storage || (number == 1 && line.starts_with("sep=")) {
            continue;
        }
        ensure!(
            !has_a_comma_in_a_cell(line),
            "line {number} has a comma within a cell; write numbers as 1500000 or 1.5M"
        );
        ensure!(words.len() <= MAX_RANKS, "line {number} has more than {MAX_RANKS} cells");
        let (model, ranks) = *first.get_or_insert((number, words.len()));
        ensure!(
            words.len() == ranks,
            "line {number} has {} cells, but line {model} has {ranks}; give each line a cell for \
             every rank",
            words.len()
        );
        ensure!(
            senders < ranks,
            "line {number} is one more than its {ranks} columns call for; remove any headings"
        );
        for (to, word) in words.into_iter().enumerate() {
            let bytes = bytes_in(word)
                .with_context(|| format!("cell {} of line {number} is {word:.40?}", to + 1))?;
            cells.extend((bytes > 0).then_some(Cell { from: senders, to, bytes }));
        }
        senders += 1;
    }
    let (_, ranks) = first.context(if has_storage {
        "it has traffic to storage alone"
    } else {
        "it is empty"
    })?;
    ensure!(senders == ranks, "it has {ranks} columns, but {senders} lines; it must be square");
    ensure!(ranks > 1, "it has one rank, and traffic needs two");
    ensure!(!cells.is_empty(), "every cell is 0, so there is nothing to replay");
    Ok(Matrix { ranks, cells, has_storage })
}

/// Between commas or semicolons a cell may be empty, or hold a space as in `4 KiB`.
fn words_of(line: &str) -> impl Iterator<Item = &str> {
    let is_mark = |it| it == ',' || it == ';';
    let line = line.split('#').next().unwrap_or_default();
    let has_marks = line.contains(is_mark);
    let line = line.trim_end_matches(|it: char| is_mark(it) || it.is_whitespace());
    let words = line.split_terminator(move |it: char| match has_marks {
        true => is_mark(it),
        false => it.is_whitespace(),
    });
    words.filter(move |word| has_marks || !word.is_empty()).map(|it| it.trim().trim_matches('"'))
}

/// As a spreadsheet saves `1,500,000` or `1,5M`: in quotes, or between tabs or semicolons.
fn has_a_comma_in_a_cell(line: &str) -> bool {
    let line = line.split('#').next().unwrap_or_default().trim();
    let joins_digits = |text: &str| {
        text.as_bytes()
            .windows(3)
            .any(|it| it[1] == b',' && it[0].is_ascii_digit() && it[2].is_ascii_digit())
    };
    match line.contains(['\t', ';']) {
        true => joins_digits(line),
        false => line.split('"').skip(1).step_by(2).any(joins_digits),
    }
}

fn bytes_in(word: &str) -> Result<usize> {
    ensure!(!word.starts_with('-'), "a size cannot be negative");
    match word.parse::<f64>() {
        // NumPy writes 1.048576000000000000e+06.
        Ok(bytes) if bytes.fract() == 0.0 && bytes < 2f64.powi(53) => Ok(bytes as usize),
        _ => parse_size(word),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn a_matrix_is_the_same_however_it_was_saved(
            separator in " {1,3}|\t{1,2}|, ?|;",
            note in "(sep=;\n)?",
            (start, end) in ("[ \t]?", "[ ,]?\n(\n|,,\n|# note\n)?"),
            mebibyte in prop::sample::select(&["1M", "1048576", "\"1MiB\"", "1.048576000000000000e+06"]),
        ) {
            // A comma at the end belongs to a file of commas.
            let end = if separator.contains([',', ';']) { end } else { end.trim_start_matches(',').into() };
            let lines = [["0", mebibyte], ["5K", "7"]].map(|cells| start.clone() + &cells.join(&separator) + &end);
            let cells = [(0, 1, 1 << 20), (1, 0, 5120), (1, 1, 7)].map(Cell::from).into();
            prop_assert_eq!(parse(&(note + &lines.concat())).unwrap(), Matrix { ranks: 2, cells, has_storage: false });
        }
    }

    #[test]
    fn what_is_no_matrix_is_refused_with_its_line() {
        for (text, expected) in [
            ("\n0 1\n\n1", "line 4 has 1 cells, but line 2 has 2"),
            ("0 1\n-1K 0", "cell 1 of line 2 is \"-1K\": a size cannot be negative"),
            ("0,,1\n", "cell 2 of line 1 is \"\""),
            ("a,b\n0,1", "cell 1 of line 1 is \"a\": expected a size"),
            ("0\t1,048,576\n1\t0", "line 1 has a comma within a cell"),
            ("0,1\n\"1,024\",0", "line 2 has a comma within a cell"),
            ("0;1,5M\n1;0", "line 1 has a comma within a cell"),
            ("0 1.5\n1 0", "a fraction needs a suffix"),
            ("0 nan\n1 0", "cell 2 of line 1"),
            ("0 1\n1 0\n1 1", "line 3 is one more"),
            ("0 1 1\n1 0 1", "must be square"),
            ("0 0\n0 0", "every cell is 0"),
            ("1", "needs two"),
            ("# nothing\n", "it is empty"),
            ("[read]\n1M 0\n", "storage alone"),
            (&"0 ".repeat(3000), "more than 2048 cells"),
        ] {
            let message = format!("{:#}", parse(text).expect_err(expected));
            assert!(message.contains(expected), "{message}");
        }
    }
}
