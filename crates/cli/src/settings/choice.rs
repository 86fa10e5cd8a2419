//! Flags whose values are the engine's enumerations, spelled as result files spell them.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde::{Deserialize, Serialize};

/// A value that the user may leave to the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Choice<T> {
    Auto,
    #[serde(untagged)]
    Named(T),
}

impl<T> Choice<T> {
    pub(crate) fn named(self) -> Option<T> {
        match self {
            Self::Auto => None,
            Self::Named(value) => Some(value),
        }
    }
}

/// How flags and result files spell an enumerated value.
pub(crate) fn name_of(value: impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => name,
        other => unreachable!("{other:?} is not an enumerated value"),
    }
}

pub(super) fn one_of<T>(values: &[T]) -> impl TypedValueParser<Value = T> + use<T>
where
    T: Copy + Serialize + Send + Sync + 'static,
{
    let spellings = |value: T| {
        let name = name_of(value);
        PossibleValue::new(&name).alias(name.replace('-', "_"))
    };
    let values = values.to_vec();
    PossibleValuesParser::new(values.iter().copied().map(spellings)).try_map(move |text| {
        let found = values.iter().copied().find(|&value| spellings(value).matches(&text, true));
        found.ok_or("unknown value")
    })
}

pub(super) fn auto_or<T>(values: &[T]) -> impl TypedValueParser<Value = Choice<T>> + use<T>
where
    T: Copy + Serialize + Send + Sync + 'static,
{
    let named = values.iter().copied().map(Choice::Named);
    one_of(&[Choice::Auto].into_iter().chain(named).collect::<Vec<_>>())
}
