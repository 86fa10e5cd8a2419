//! What must hold for any input, tried on values at and around the limits.

use clap::Parser;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::tests::with_file;
use super::*;
use crate::plan::Plan;
use crate::workload::Walk;

const NUMERIC: &[&str] = &[
    "block_size",
    "batch_size",
    "max_block_size",
    "max_batch_size",
    "num_threads",
    "pipeline_depth",
    "num_iter",
    "num_initiator_dev",
    "total_buffer_size",
    "seed",
];
const EDGES: &[u64] = &[0, 1, 2, 3, 4, 1024, 4096, 1 << 22, 1 << 40, 1 << 50, 1 << 63, u64::MAX];
const PATHS: &[&str] = &[
    "--scheme manytoone",
    "--scheme manytoone --mode MG --addresses fixed",
    "--backend POSIX --randomize_location_mode bytealigned --randomize_location_mode_seed 1",
];

fn numbers() -> impl Strategy<Value = Vec<(&'static str, u64)>> {
    let flags = proptest::collection::btree_map(select(NUMERIC), select(EDGES), 1..4);
    // A shorthand sorts before the flags that it stands for, which then win.
    flags.prop_map(Vec::from_iter)
}

fn line(path: &str, numbers: &[(&str, u64)]) -> String {
    numbers.iter().fold(path.into(), |line, (name, value)| format!("{line} --{name} {value}"))
}

#[derive(Parser)]
struct Run {
    #[command(flatten)]
    flags: SeriesFlags,
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, ..crate::plan::seeded() })]

    #[test]
    fn what_is_accepted_reaches_a_rank_and_has_room_for_its_requests(
        path in select(PATHS),
        numbers in numbers(),
    ) {
        let Ok(settings) = Settings::parse(&line(path, &numbers)) else { return Ok(()) };
        let json = serde_json::to_string(&settings).unwrap();
        prop_assert_eq!(&serde_json::from_str::<Settings>(&json).unwrap(), &settings);
        let workload = settings.workload();
        let span = Plan::new(workload, None).span;
        for shape in workload.sweep.shapes() {
            prop_assert!(Walk::of_row(workload, shape, span).count * shape.batch * shape.block <= span);
        }
    }

    #[test]
    fn a_key_means_what_its_flag_means(path in select(PATHS), numbers in numbers()) {
        let keys = numbers.iter().rev().map(|(name, value)| format!("{name} = {value:#x}\n"));
        let from_file = with_file(String::from_iter(keys), path);
        prop_assert_eq!(from_file.ok(), Settings::parse(&line(path, &numbers)).ok());
    }

    #[test]
    fn a_list_is_taken_whole_and_in_order_or_refused(depths in vec(0..6usize, 1..4)) {
        let list = Vec::from_iter(depths.iter().map(usize::to_string)).join(",");
        let series = parse::<Run>(["run", "--pipeline_depth", &list]).unwrap().flags.check(Ok);
        let found = series.ok().map(|series| {
            Vec::from_iter(series.runs().iter().map(|run| run.workload.pipeline_depth))
        });
        let is_sound = (0..depths.len()).all(|at| depths[at] > 0 && !depths[..at].contains(&depths[at]));
        prop_assert_eq!(found, is_sound.then_some(depths));
    }

    #[test]
    fn a_parameter_reaches_the_plugin_unchanged(key in "[a-z_.-]{1,6}(key)?", value in "[ -~é\n]{0,12}") {
        let words = ["--worker_type=nixl".into(), format!("--backend_param={key}={value}")];
        let settings = Settings::of_words(words.into_iter().map(Into::into)).unwrap();
        prop_assert_eq!(&settings.plugin_parameters(1).unwrap()[&key], &value);
    }

    #[test]
    fn an_endpoint_that_is_accepted_reads_back(text in r" ?(\[[0-9a:]{2,5}\]|[a-z.:@-]{0,4}):[0-9]{0,5}") {
        if let Ok(endpoint) = text.parse::<Endpoint>() {
            prop_assert_eq!(endpoint.to_string().parse::<Endpoint>().unwrap(), endpoint);
        }
    }
}
