//! The comparison that people read.

use std::collections::BTreeSet;

use super::{Change, Comparison, Difference, Side, Verdict};
use crate::report::text::paragraph;
use crate::report::{figure, grid, indented, printable};
use crate::result::Status;
use crate::settings::name_of;

/// Of the rows that only one file has, this many are named.
const MAX_NAMED: usize = 8;

impl Comparison {
    pub(crate) fn render(&self) -> String {
        let files = self.old.heading("Old") + &self.new.heading("New");
        let unmatched = self.old.only("old") + &self.new.only("new");
        let mut sections = vec![
            files,
            self.what_differs(),
            self.table(),
            self.warnings(),
            unmatched,
            self.summary(),
        ];
        sections.retain(|section| !section.is_empty());
        sections.join("\n")
    }

    fn what_differs(&self) -> String {
        let routes: BTreeSet<_> =
            self.changes.iter().map(|change| (&change.old_route, &change.new_route)).collect();
        let routes = routes.into_iter().filter(|(old, new)| old != new);
        let facts = self.differences.iter().map(|Difference { name, old, new }| {
            let [old, new] = [old, new].map(|value| value.as_deref().unwrap_or("unset"));
            format!("{name}: {old} -> {new}")
        });
        let lines = routes.map(|(old, new)| format!("route: {old} -> {new}")).chain(facts);
        match lines.map(|line| indented("  ", &line)).collect::<String>() {
            lines if lines.is_empty() => "The settings and environment are the same.\n".into(),
            lines => format!("What differs\n{lines}"),
        }
    }

    fn table(&self) -> String {
        if self.changes.is_empty() {
            return String::new();
        }
        let headings = ["Row", "Old GB/s", "New GB/s", "Ratio", "Noise", "Verdict"];
        let lines = [headings.map(String::from).into()].into_iter();
        grid(&lines.chain(self.changes.iter().map(cells)).collect::<Vec<_>>(), 1, 2)
    }

    fn warnings(&self) -> String {
        let warned = self.changes.iter().filter(|change| !change.warnings.is_empty());
        let line = |change: &Change| {
            indented("  ", &format!("{}: {}", change.row, change.warnings.join("; ")))
        };
        match warned.map(line).collect::<String>() {
            lines if lines.is_empty() => lines,
            lines => format!("Also worse\n{lines}"),
        }
    }

    fn summary(&self) -> String {
        let (all, threshold) = (self.changes.len(), self.threshold());
        let mut text = String::new();
        if self.verdict().is_ok() {
            text += &format!("No row regressed by more than {threshold} and its noise.\n");
            let objection = self.strict_objection();
            text.extend(
                objection.map(|it| paragraph(&format!("But {it}, on which --strict fails."))),
            );
        }
        if let noisy @ 1.. = self.count(Verdict::TooNoisy) {
            text += &paragraph(&format!(
                "{noisy} of {all} rows were too noisy to tell whether they lost {threshold}. \
                 Measure again with a longer --duration, or on a quieter machine."
            ));
        }
        if let unknown @ 1.. = self.changes.iter().filter(|change| change.lacks_noise).count() {
            text += &paragraph(&format!(
                "The noise of {unknown} of {all} rows is unknown, as a run had too few requests to \
                 show it, so their verdicts may be chance. Raise --duration or --num_iter."
            ));
        }
        text
    }
}

impl Side {
    fn heading(&self, side: &str) -> String {
        match self.status {
            Status::Complete => format!("{side}: {}\n", printable(&self.file)),
            status => format!("{side}: {} ({})\n", printable(&self.file), name_of(status)),
        }
    }

    fn only(&self, side: &str) -> String {
        if self.unmatched.is_empty() {
            return String::new();
        }
        let (named, rest) = self.unmatched.split_at(self.unmatched.len().min(MAX_NAMED));
        let more = if rest.is_empty() { "".into() } else { format!("; and {} more", rest.len()) };
        paragraph(&format!("Only in the {side} file: {}{more}", named.join("; ")))
    }
}

fn cells(change: &Change) -> Vec<String> {
    let verdict = match change.verdict {
        Verdict::Regressed | Verdict::Failed => name_of(change.verdict).to_uppercase(),
        other => name_of(other).replace('_', " "),
    };
    let no_noise = if change.lacks_noise { "unknown" } else { "-" };
    vec![
        change.row.clone(),
        figure(change.old_gb_s),
        figure(change.new_gb_s),
        change.ratio.map_or("-".into(), |ratio| format!("{ratio:.3}")),
        change.noise.map_or(no_noise.into(), |noise| format!("+-{:.1}%", 100.0 * noise)),
        verdict,
    ]
}
