//! Sets two results side by side. Scripts rely on the names in its JSON: add, but never rename.

mod change;
mod render;

use std::collections::{BTreeSet, HashMap, VecDeque};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::change::{Change, Verdict};
use super::Saved;
use super::saved::{Distinctions, Facts, SavedRun};
use crate::result::{Column, Document, Row, SCHEMA, Status};
use crate::settings::name_of;

#[derive(Serialize)]
pub(crate) struct Comparison {
    schema: u32,
    old: Side,
    new: Side,
    /// As a fraction of the old bandwidth.
    max_regression: f64,
    differences: Vec<Difference>,
    changes: Vec<Change>,
}

#[derive(Serialize)]
struct Side {
    file: String,
    status: Status,
    /// The rows that the other file lacks.
    unmatched: Vec<String>,
}

/// A setting, or a fact of the environment, on which the files disagree.
#[derive(Serialize)]
struct Difference {
    name: String,
    old: Option<String>,
    new: Option<String>,
}

impl Comparison {
    pub(crate) fn new(old_file: &Saved, new_file: &Saved, max_regression: f64) -> Result<Self> {
        let (old, new) = (rows_of(old_file)?, rows_of(new_file)?);
        // What is the same throughout each file, such as the backend, may be the very thing that
        // the user is comparing.
        let distinctions = Distinctions::within(&[old, new].map(|run| run.rows.iter().collect()));
        let label = |row: &Row| distinctions.label(row);
        let key = |row: &Row| (name_of(row.op), label(row));

        let mut waiting: HashMap<_, VecDeque<usize>> = HashMap::new();
        for (index, row) in old.rows.iter().enumerate() {
            waiting.entry(key(row)).or_default().push_back(index);
        }
        let (mut changes, mut only_new) = (Vec::new(), Vec::new());
        for row in &new.rows {
            match waiting.get_mut(&key(row)).and_then(VecDeque::pop_front) {
                Some(index) => {
                    changes.push(Change::new(label(row), &old.rows[index], row, max_regression))
                }
                None => only_new.push(label(row)),
            }
        }
        let left: BTreeSet<_> = waiting.into_values().flatten().collect();
        let (lost, only_old): (Vec<_>, Vec<_>) = (left.into_iter().map(|index| &old.rows[index]))
            .partition(|row| new.failures.iter().any(|failure| failure.concerns(row)));
        changes.extend(lost.into_iter().map(|row| Change::lost(label(row), row)));
        let only_old = only_old.into_iter().map(label).collect();

        let mut differences = differences_of(old.setting_facts(), new.setting_facts());
        differences.extend(differences_of(old.environment_facts(), new.environment_facts()));
        Ok(Self {
            schema: SCHEMA,
            old: Side { file: old_file.name.clone(), status: old.status, unmatched: only_old },
            new: Side { file: new_file.name.clone(), status: new.status, unmatched: only_new },
            max_regression,
            differences,
            changes,
        })
    }

    /// Fails unless the new result is known to be complete, and no worse than allowed.
    pub(crate) fn verdict(&self) -> Result<()> {
        let all = self.changes.len();
        ensure!(all > 0, "no rows match; measure both with the same operation, paths and sizes");
        let (failed, regressed) = (self.count(Verdict::Failed), self.count(Verdict::Regressed));
        ensure!(failed == 0, "{failed} of {all} rows failed in {:?}", self.new.file);
        ensure!(
            regressed == 0,
            "{regressed} of {all} rows regressed by more than {} and their noise",
            self.threshold()
        );
        let Side { file, status, .. } = &self.new;
        ensure!(*status == Status::Complete, "{file:?} is not complete: {}", name_of(status));
        let has_baseline = self.count(Verdict::NoBaseline) < all;
        ensure!(has_baseline, "no matching row of {:?} has a bandwidth", self.old.file);
        Ok(())
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.changes.iter().filter(|change| change.verdict == verdict).count()
    }

    fn threshold(&self) -> String {
        format!("{}%", (self.max_regression * 1e6).round() / 1e4)
    }
}

fn rows_of(file: &Saved) -> Result<&SavedRun> {
    file.run().with_context(|| {
        format!("{:?} is a result of p2p; compare takes those of run or survey", file.name)
    })
}

fn differences_of(old: Facts, new: Facts) -> Vec<Difference> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let both = names.into_iter().map(|name| Difference {
        name: name.clone(),
        old: old.get(name).cloned(),
        new: new.get(name).cloned(),
    });
    both.filter(|difference| difference.old != difference.new).collect()
}

impl Document for Comparison {
    type Record = Change;

    const COLUMNS: &[Column<Change>] = &[
        ("row", |change| change.row.as_str().into()),
        ("old_gb_s", |change| change.old_gb_s.into()),
        ("new_gb_s", |change| change.new_gb_s.into()),
        ("ratio", |change| change.ratio.into()),
        ("noise", |change| change.noise.into()),
        ("verdict", |change| name_of(change.verdict).into()),
        ("old_route", |change| change.old_route.as_str().into()),
        ("new_route", |change| change.new_route.as_str().into()),
    ];

    fn records(&self) -> &[Change] {
        &self.changes
    }
}
