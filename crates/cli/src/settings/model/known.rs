//! What `families.toml` holds.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value};

pub(super) type Object = Map<String, Value>;

/// What a layer does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    Full,
    Window,
    /// Attends within fixed chunks of the prompt.
    Chunk,
    Recurrent,
    /// Full attention beside a recurrent state.
    Hybrid,
    None,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Known {
    telling_words: Vec<String>,
    harmless_words: Vec<String>,
    harmless_keys: Vec<String>,
    pub(super) encoders: Vec<String>,
    pub(super) nests: Vec<String>,
    keys: BTreeMap<String, Vec<String>>,
    layer_names: BTreeMap<Role, Vec<String>>,
    pub(super) families: BTreeMap<String, Object>,
}

impl Known {
    pub(super) fn load() -> Result<Self> {
        toml::from_str(include_str!("families.toml")).context("the table of families is broken")
    }

    /// The keys under which files give a quantity. Most have just one, which is their name.
    pub(super) fn keys_of<'a>(&'a self, quantity: &'a str) -> Vec<&'a str> {
        let keys = self.keys.get(quantity);
        keys.map_or(vec![quantity], |keys| keys.iter().map(String::as_str).collect())
    }

    pub(super) fn role_named(&self, name: &str) -> Option<Role> {
        let mut roles = self.layer_names.iter();
        roles.find(|(_, names)| names.iter().any(|it| it == name)).map(|(role, _)| *role)
    }

    /// A multimodal model that keeps its keys at the top has its language model's defaults.
    pub(super) fn family(&self, model_type: &str) -> Option<&Object> {
        let named = |suffix| self.families.get(&format!("{model_type}{suffix}"));
        named("").or_else(|| named("_text"))
    }

    /// For names of which the family is only the start: `GPT_OSS_120B`, `LongcatFlashForCausalLM`.
    pub(super) fn family_starting(&self, name: &str) -> Option<&str> {
        let letters = |text: &str| text.to_lowercase().replace(['_', '-'], "");
        let name = letters(name);
        let families = self.families.keys().filter(|family| name.starts_with(&letters(family)));
        families.max_by_key(|family| family.len()).map(String::as_str)
    }

    pub(super) fn may_change_the_cache(&self, key: &str) -> bool {
        let has =
            |words: &[String]| key.split(['_', '.']).any(|it| words.iter().any(|word| word == it));
        has(&self.telling_words)
            && !has(&self.harmless_words)
            && !self.harmless_keys.iter().any(|it| it == key)
    }
}
