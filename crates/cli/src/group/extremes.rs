//! For property tests: messages that are well-formed, and hold values that no true peer would send.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Which numbers of a message to replace, and with what.
pub(crate) type Changes = Vec<(Index, u64)>;

pub(crate) fn changes() -> impl Strategy<Value = Changes> {
    let extremes = &[0, 1, 2, 1025, 1 << 32, (1 << 63) - 1, 1 << 63, u64::MAX];
    prop::collection::vec((any::<Index>(), select(extremes)), 1..4)
}

/// `None` if the result is no longer a `T`.
pub(crate) fn changed<T: Serialize + DeserializeOwned>(
    message: &T,
    changes: &Changes,
) -> Option<T> {
    let mut message = serde_json::to_value(message).unwrap();
    let mut numbers = numbers_in(&mut message);
    for (place, number) in changes {
        **place.get_mut(&mut numbers) = (*number).into();
    }
    serde_json::from_value(message).ok()
}

fn numbers_in(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(values) => values.iter_mut().flat_map(numbers_in).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(numbers_in).collect(),
        Value::Number(_) | Value::Null => vec![value],
        _ => Vec::new(),
    }
}
