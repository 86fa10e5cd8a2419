//! Sets two results side by side. Scripts rely on the names in its JSON: add, but never rename.

mod change;
mod render;
mod sample;

use std::collections::{BTreeSet, HashMap, VecDeque};

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use self::change::{Change, Verdict};
use super::Saved;
use super::saved::{Content, Facts};
use crate::result::{Column, Document, SCHEMA, Status};
use crate::settings::name_of;

#[derive(Serialize)]
pub(crate) struct Comparison {
    schema: u32,
    old: Side,
    new: Side,
    /// As a fraction of the old bandwidth.
    max_regression: f64,
    strict: bool,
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
    pub(crate) fn new(
        old_file: &Saved,
        new_file: &Saved,
        max_regression: f64,
        strict: bool,
    ) -> Result<Self> {
        let ([old, new], statuses, differences) = match (&old_file.content, &new_file.content) {
            (Content::Run(old), Content::Run(new)) => {
                let mut differences = differences_of(old.setting_facts(), new.setting_facts());
                differences
                    .extend(differences_of(old.environment_facts(), new.environment_facts()));
                (sample::of_runs(old, new), [old.status, new.status], differences)
            }
            (Content::Reach(old), Content::Reach(new)) => {
                let differences = differences_of(sample::facts_of(old), sample::facts_of(new));
                (sample::of_reaches(old, new), [old.status, new.status], differences)
            }
            (Content::Check(old), Content::Check(new)) => {
                let [before, after] = [old, new].map(|check| sample::facts_of_check(check));
                (
                    sample::of_checks(old, new),
                    [old.status, new.status],
                    differences_of(before, after),
                )
            }
            kinds => bail!(
                "only one of {:?} and {:?} is a result of {}; compare two of a kind",
                old_file.name,
                new_file.name,
                if matches!(kinds, (Content::Check(_), _) | (_, Content::Check(_))) {
                    "check"
                } else {
                    "p2p"
                }
            ),
        };

        let mut waiting: HashMap<_, VecDeque<usize>> = HashMap::new();
        for (index, sample) in old.iter().enumerate() {
            waiting.entry((&sample.kind, &sample.label)).or_default().push_back(index);
        }
        let (mut changes, mut only_new) = (Vec::new(), Vec::new());
        for sample in &new {
            match waiting.get_mut(&(&sample.kind, &sample.label)).and_then(VecDeque::pop_front) {
                Some(index) => changes.push(Change::new(&old[index], sample, max_regression)),
                None => only_new.push(sample.label.clone()),
            }
        }
        let left: BTreeSet<_> = waiting.into_values().flatten().collect();
        let (lost, only_old): (Vec<_>, Vec<_>) =
            left.into_iter().map(|index| &old[index]).partition(|sample| sample.is_lost_if_missing);
        changes.extend(lost.into_iter().map(Change::lost));
        let only_old = only_old.into_iter().map(|sample| sample.label.clone()).collect();

        Ok(Self {
            schema: SCHEMA,
            old: Side { file: old_file.name.clone(), status: statuses[0], unmatched: only_old },
            new: Side { file: new_file.name.clone(), status: statuses[1], unmatched: only_new },
            max_regression,
            strict,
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
        match self.strict_objection().filter(|_| self.strict) {
            Some(objection) => bail!(objection),
            None => Ok(()),
        }
    }

    /// Why `--strict` fails, if it does.
    fn strict_objection(&self) -> Option<String> {
        let (all, missing) = (self.changes.len(), self.old.unmatched.len());
        let warned = self.changes.iter().filter(|change| !change.warnings.is_empty()).count();
        let objections = [
            (missing > 0).then(|| {
                format!("{missing} of {} rows are missing from {:?}", all + missing, self.new.file)
            }),
            (warned > 0).then(|| {
                format!(
                    "{warned} of {all} rows got worse in a pair, in latency or within their noise"
                )
            }),
        ];
        objections.into_iter().flatten().reduce(|one, other| format!("{one}, and {other}"))
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.changes.iter().filter(|change| change.verdict == verdict).count()
    }

    fn threshold(&self) -> String {
        format!("{}%", (self.max_regression * 1e6).round() / 1e4)
    }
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
        ("warnings", |change| change.warnings.join("; ").into()),
    ];

    fn records(&self) -> &[Change] {
        &self.changes
    }
}
