//! Names the best of the settings that a run tried.

use super::contest::Contest;
use super::saved::Distinctions;
use super::{figure, grid, indented};
use crate::result::Row;
use crate::settings::format_size;

const HEADINGS: [&str; 7] =
    ["Block", "Batch", "Threads", "Depth", "GB/s", "Over worst", "Over next"];

/// Empty unless some size was measured with several settings.
pub(super) fn summary(rows: &[Row]) -> String {
    let transport = |row: &Row| (row.worker.clone(), row.backend.clone());
    match &Vec::from_iter(rows.chunk_by(|a, b| transport(a) == transport(b)))[..] {
        [] | [_] => tuning(rows, ""),
        several => {
            let of = |rows: &&[Row]| {
                let (worker, backend) = transport(&rows[0]);
                tuning(rows, &format!("--worker_type {worker} --backend {backend} "))
            };
            several.iter().map(of).chain(side_by_side(rows)).collect()
        }
    }
}

/// A column for each worker and backend.
fn side_by_side(rows: &[Row]) -> Option<String> {
    let all = [Vec::from_iter(rows)];
    let transports = Distinctions::of_transports(&all);
    let entries = Vec::from_iter(rows.iter().map(|row| (transports.of(row).join(" "), row)));
    let contest = Contest::of(&entries, &Distinctions::of_places(&all))?;
    let headings = ["Row", "In"].map(String::from).into_iter().chain(contest.contenders.clone());
    let mut lines = vec![headings.chain(["Winner", "By"].map(String::from)).collect()];
    for heat in &contest.heats {
        let mut line = vec![heat.name.clone(), heat.metric.unit().into()];
        line.extend((0..heat.rows.len()).map(|contender| heat.cell(contender)));
        line.push(heat.winner.map_or("-".into(), |winner| contest.contenders[winner].clone()));
        line.push(heat.margin());
        lines.push(line);
    }
    let verdict = indented("Winner: ", &contest.verdicts().join(" "));
    Some(format!("\nSide by side:\n{}\n{verdict}", grid(&lines, 2, 2)))
}

/// The best threads and depth of one transport, which `transport` names if there are others.
fn tuning(rows: &[Row], transport: &str) -> String {
    let mut ranked: Vec<_> = rows
        .iter()
        .filter(|row| row.service.rate_per_s.is_none() && row.labels.pattern.is_none())
        .filter_map(|row| Some((row.bandwidth_gb_s?, row)))
        .collect();
    let size = |(_, row): &(f64, &Row)| (row.block_size, row.batch_size);
    ranked.sort_by(|a, b| size(a).cmp(&size(b)).then(b.0.total_cmp(&a.0)));
    let contests: Vec<_> =
        ranked.chunk_by(|a, b| size(a) == size(b)).filter(|rows| rows.len() > 1).collect();
    let Some(peak) = contests.iter().max_by(|a, b| a[0].0.total_cmp(&b[0].0)) else {
        return String::new();
    };

    let mut text = String::from("\n");
    if contests.len() > 1 {
        let mut lines = vec![HEADINGS.map(String::from).to_vec()];
        lines.extend(contests.iter().map(|contest| cells(contest)));
        text += &format!("The best setting for each size:\n{}\n", grid(&lines, 0, 2));
    }
    let (speed, best) = peak[0];
    let mut verdict = format!(
        "{transport}{}, with {} GB/s at block {}, batch {}.",
        flags(best),
        figure(speed),
        format_size(best.block_size as u64),
        best.batch_size
    );
    if is_close(peak) {
        verdict += &format!(" Within the noise, {} is as fast.", flags(peak[1].1));
    }
    text + &indented("Best: ", &verdict)
}

fn flags(row: &Row) -> String {
    format!("--num_threads {} --pipeline_depth {}", row.threads, row.pipeline_depth)
}

/// A contest is two or more rows of one size with their speeds, the fastest first.
fn is_close(contest: &[(f64, &Row)]) -> bool {
    let noise = |(speed, row): (f64, &Row)| speed * row.spread.unwrap_or(0.0);
    contest[0].0 - contest[1].0 <= noise(contest[0]) + noise(contest[1])
}

fn cells(contest: &[(f64, &Row)]) -> Vec<String> {
    let (speed, best) = contest[0];
    let over = |index: usize| format!("{:.2}x", speed / contest[index].0);
    vec![
        format_size(best.block_size as u64),
        best.batch_size.to_string(),
        best.threads.to_string(),
        best.pipeline_depth.to_string(),
        figure(speed),
        over(contest.len() - 1),
        if is_close(contest) { "in the noise".into() } else { over(1) },
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::row;

    fn tried(threads: usize, speeds: [f64; 2]) -> [Row; 2] {
        [(4096, speeds[0]), (8192, speeds[1])]
            .map(|(block, speed)| Row { threads, ..row(block, 1, speed) })
    }

    fn words(rows: &[Row]) -> String {
        Vec::from_iter(summary(rows).split_whitespace()).join(" ")
    }

    #[test]
    fn each_size_has_its_own_winner_and_a_close_call_is_named() {
        let mut rows = [tried(1, [6.0, 5.0]), tried(2, [3.0, 10.0]), tried(4, [2.0, 9.9])].concat();
        let text = words(&rows);
        for expected in [
            "4 KiB 1 1 1 6.00 3.00x 2.00x 8 KiB 1 2 1 10.0 2.00x in the noise",
            "Best: --num_threads 2 --pipeline_depth 1, with 10.0 GB/s at block 8 KiB, batch 1.",
            "Within the noise, --num_threads 4 --pipeline_depth 1 is as fast.",
        ] {
            assert!(text.contains(expected), "{text}");
        }

        // A row with wrong bytes cannot win.
        rows[3].bandwidth_gb_s = None;
        let text = words(&rows);
        assert!(text.contains("Best: --num_threads 4") && !text.contains("noise"), "{text}");
        assert_eq!(summary(&rows[..2]), "");
    }
}
