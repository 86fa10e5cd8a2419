//! Settings and environments as flat lists, whichever fields a version gave them.

use std::collections::BTreeMap;

use serde_json::Value;

/// By name, such as `devices.0.name`. What is unset or unknown is left out.
pub(in crate::report) type Facts = BTreeMap<String, String>;

pub(in crate::report) fn flatten(value: &Value) -> Facts {
    let mut facts = Facts::new();
    add(&mut facts, "", value);
    facts
}

fn add(facts: &mut Facts, name: &str, value: &Value) {
    let below = |key: &str| if name.is_empty() { key.into() } else { format!("{name}.{key}") };
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            // A UUID's sixteen numbers tell a reader nothing.
            let telling = fields.iter().filter(|(key, _)| *key != "uuid");
            telling.for_each(|(key, field)| add(facts, &below(key), field));
        }
        Value::Array(items) if items.iter().all(Value::is_object) => {
            (0..).zip(items).for_each(|(index, item)| add(facts, &below(&index.to_string()), item));
        }
        _ => drop(facts.insert(name.into(), text(value))),
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}
