use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::*;
use crate::report::tests::{result, row};
use crate::report::{Comparison, html};

/// The JSON pointer of every value that holds no others.
fn leaves(value: &Value, pointer: String) -> Vec<String> {
    let below = |key: &dyn std::fmt::Display, value| leaves(value, format!("{pointer}/{key}"));
    match value {
        Value::Object(fields) => fields.iter().flat_map(|(key, it)| below(key, it)).collect(),
        Value::Array(items) => (0..).zip(items).flat_map(|(at, it)| below(&at, it)).collect(),
        _ => vec![pointer],
    }
}

fn saved(result: &Value) -> Option<Saved> {
    Some(Saved { name: "a".into(), content: Content::parse(&result.to_string()).ok()? })
}

fn sweep() -> Value {
    json!(result(vec![row(4096, 1, 8.0), row(8192, 1, 9.0)]))
}

proptest! {
    #![proptest_config(crate::plan::seeded())]

    #[test]
    fn a_damaged_result_is_refused_or_else_drawn_and_compared_in_finite_figures(
        place: Index,
        odd in select(vec![json!(0), json!(-1), json!(5e-324), json!(1e308), json!(u64::MAX), json!(null), json!("")]),
    ) {
        let mut damaged = sweep();
        let pointers = leaves(&damaged, String::new());
        *damaged.pointer_mut(place.get::<String>(&pointers)).unwrap() = odd;
        let Some(damaged) = saved(&damaged) else { return Ok(()) };
        let both = [damaged, saved(&sweep()).unwrap()];
        let compared = |old: usize| Comparison::new(&both[old], &both[1 - old], 0.1, true).unwrap().render();
        let text = html::page(&both).into_string() + &compared(0) + &compared(1);
        let mut words = text.split(|it: char| !it.is_ascii_alphabetic());
        prop_assert!(!text.contains("NaN") && !words.any(|word| word == "inf"), "{}", text);
    }
}

#[test]
fn a_very_long_label_widens_only_its_own_line() {
    let mut result = sweep();
    result["rows"][0]["path"] = "x".repeat(70_000).into();
    let result = saved(&result).unwrap();
    let text = Comparison::new(&result, &result, 0.1, true).unwrap().render();
    assert_eq!(text.lines().filter(|line| line.len() > 200).count(), 1);
}
