//! What a launcher tells each process that it starts.

/// The variables for rank and size. One launcher may run inside another, so the inner comes first.
const VARIABLES: [(&str, &[&str]); 5] = [
    ("RANK", &["WORLD_SIZE"]),
    ("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_SIZE"]),
    ("PMI_RANK", &["PMI_SIZE"]),
    ("SLURM_PROCID", &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"]),
    ("JOB_COMPLETION_INDEX", &[]),
];

/// Each number comes with the variable that gave it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Launched {
    pub(super) rank: (&'static str, usize),
    pub(super) size: Option<(&'static str, usize)>,
}

impl Launched {
    pub(crate) fn from_environment() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name| Some((name, variable(name)?.trim().parse().ok()?));
        VARIABLES.iter().find_map(|&(rank, sizes)| {
            Some(Self { rank: number(rank)?, size: sizes.iter().copied().find_map(number) })
        })
    }

    /// Whether it certainly started other processes beside this one.
    pub(crate) fn has_siblings(&self) -> bool {
        self.rank.1 > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_launcher_counts() {
        let read = |variables: &str| {
            let variable = |name: &str| {
                let mut all = variables.split(' ');
                all.find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
            };
            Launched::from_variables(variable).map(|it| (it.rank.1, it.size.map(|size| size.1)))
        };
        let slurm = "SLURM_PROCID=1 SLURM_NTASKS=9";
        assert_eq!(read(slurm), Some((1, Some(9))));
        assert_eq!(read(&format!("{slurm} SLURM_STEP_NUM_TASKS=2")), Some((1, Some(2))));
        assert_eq!(read(&format!("{slurm} RANK=3 WORLD_SIZE=4")), Some((3, Some(4))));
        assert_eq!(read(&format!("{slurm} PMI_RANK=5 PMI_SIZE=6")), Some((5, Some(6))));
        assert_eq!(read("JOB_COMPLETION_INDEX=7"), Some((7, None)));
        assert_eq!(read("RANK=captain WORLD_SIZE=2"), None);
    }

    proptest::proptest! {
        #![proptest_config(crate::plan::seeded())]

        #[test]
        fn a_variable_counts_only_if_it_is_a_rank(rank: u64, before in "[ x-]?", after in "[ \r.]?") {
            let text = format!("{before}{rank}{after}");
            let found = Launched::from_variables(|name| (name == "RANK").then(|| text.clone()));
            let is_number = (before + &after).trim().is_empty();
            assert_eq!(found.map(|it| it.rank.1 as u64), is_number.then_some(rank));
        }
    }
}
