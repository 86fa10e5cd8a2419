//! Looks up a model's quantities, and remembers what was read and what was assumed.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::known::{Known, Object};

/// Far above any model's, and small enough for a product of three to fit in 64 bits.
const MAX_VALUE: usize = 1 << 20;
/// No edit to the file is advised, since a guessed value would give a wrong size.
pub(super) const BY_HAND: &str = "give --block_size, --batch_size and --layout scattered instead";

/// What the user must know to trust a size.
#[derive(Clone, Debug, Default)]
pub(crate) struct Remarks {
    pub(crate) assumed: BTreeSet<String>,
    pub(crate) left_out: BTreeSet<String>,
    pub(crate) warnings: BTreeSet<String>,
}

/// The language model of one file.
pub(super) struct Config<'a> {
    pub(super) known: &'a Known,
    /// From the language model outwards.
    objects: Vec<&'a Object>,
    /// The way to the language model, for messages.
    prefix: String,
    model_type: Option<&'a str>,
    family: Option<&'a Object>,
    read: RefCell<BTreeSet<String>>,
    remarks: RefCell<Remarks>,
}

/// The keys as they hold for the whole model, or for one layer.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a> {
    pub(super) config: &'a Config<'a>,
    layer: Option<usize>,
    overrides: Option<&'a Object>,
}

/// A value, with the key that messages call it by.
pub(super) struct Entry<'a> {
    pub(super) key: String,
    pub(super) value: &'a Value,
}

/// `key` may lead through objects, as `attn_config.kv_n_heads` does.
pub(super) fn at<'a>(object: &'a Object, key: &str) -> Option<&'a Value> {
    let mut steps = key.split('.');
    let first = object.get(steps.next()?)?;
    steps.try_fold(first, |value, step| value.get(step))
}

impl<'a> Config<'a> {
    pub(super) fn new(file: &'a Object, known: &'a Known) -> Self {
        let (mut objects, mut prefix) = (vec![file], String::new());
        for nest in &known.nests {
            if let Some(inner) = objects[0].get(nest).and_then(Value::as_object) {
                objects.insert(0, inner);
                prefix += &format!("{nest}.");
            }
        }
        let text = |key: &str| objects.iter().find_map(|it| it.get(key)?.as_str());
        let model_type = text("model_type").or_else(|| {
            let architecture = objects[0].get("architectures").and_then(|it| it[0].as_str());
            known.family_starting(text("model_name").or(text("model")).or(architecture)?)
        });
        let family = model_type.and_then(|name| known.family(name));
        let (read, remarks) = Default::default();
        Self { known, objects, prefix, model_type, family, read, remarks }
    }

    pub(super) fn keys(&'a self) -> Keys<'a> {
        Keys { config: self, layer: None, overrides: None }
    }

    pub(super) fn is_encoder(&self) -> bool {
        self.known.encoders.iter().any(|it| Some(&it[..]) == self.model_type)
    }

    /// For what a multimodal model may say at any level, such as its types.
    pub(super) fn at_any_level(&self, quantity: &str) -> Option<&'a Value> {
        let keys = self.known.keys_of(quantity);
        let within =
            |object| keys.iter().find_map(|key| at(object, key).filter(|it| !it.is_null()));
        self.objects.iter().copied().find_map(within)
    }

    /// One of the family's facts that no file states.
    pub(super) fn fact(&self, name: &str) -> Option<&'a Value> {
        self.family?.get(name)
    }

    pub(super) fn assume(&self, what: impl Into<String>) {
        self.remarks.borrow_mut().assumed.insert(what.into());
    }

    pub(super) fn leave_out(&self, what: impl Into<String>) {
        self.remarks.borrow_mut().left_out.insert(what.into());
    }

    pub(super) fn warn(&self, what: String) {
        self.remarks.borrow_mut().warnings.insert(what);
    }

    /// To be called when all has been read.
    pub(super) fn remarks(&self) -> Remarks {
        if self.family.is_none() {
            let family = self.model_type.map_or("this model's family".into(), |name| {
                format!("the family {:.60}", Value::from(name).to_string())
            });
            self.assume(format!("the usual meaning of each key, as {family} is not known"));
            let unread = self.unread();
            if !unread.is_empty() {
                self.warn(format!(
                    "the cache's size may be wrong: lanebench does not know {family}, and does \
                     not read {:.2000}",
                    unread.join(", ")
                ));
            }
        }
        self.remarks.take()
    }

    fn unread(&self) -> Vec<String> {
        let read = self.read.borrow();
        let is_off = |value: &Value| {
            value.is_null() || *value == false || *value == 0 || value.as_array() == Some(&vec![])
        };
        let mut unread = Vec::new();
        let mut consider = |key: String, value: &Value| {
            if !is_off(value) && !read.contains(&key) && self.known.may_change_the_cache(&key) {
                unread.push(format!("{}{key}", self.prefix));
            }
        };
        for (key, value) in self.objects[0].iter().filter(|(key, _)| !read.contains(*key)) {
            match value.as_object() {
                None => consider(key.clone(), value),
                Some(all) => {
                    all.iter().for_each(|(name, it)| consider(format!("{key}.{name}"), it))
                }
            }
        }
        unread
    }
}

impl<'a> Keys<'a> {
    /// Lists of numbers then give this layer's entry, and the layer's own keys come first.
    pub(super) fn of_layer(self, layer: usize) -> Self {
        let overrides = self.get("overrides").and_then(|all| match all.value {
            // Transformers pads the numbers with zeros.
            Value::Object(all) => (1..=4).find_map(|width| all.get(&format!("{layer:0width$}"))),
            all => all.get(layer),
        });
        Self { layer: Some(layer), overrides: overrides.and_then(Value::as_object), ..self }
    }

    /// What the file itself says. Null is no value.
    pub(super) fn stated(self, quantity: &str) -> Option<Entry<'a>> {
        let Config { known, objects, prefix, read, .. } = self.config;
        let keys = known.keys_of(quantity);
        read.borrow_mut().extend(keys.iter().map(|&key| key.into()));
        self.overrides.into_iter().chain([objects[0]]).find_map(|object| {
            keys.iter().find_map(|key| {
                let value = at(object, key).filter(|value| !value.is_null())?;
                Some(Entry { key: format!("{prefix}{key}"), value })
            })
        })
    }

    /// The same, or the family's default if the file omits the key. Null declines the default.
    pub(super) fn get(self, quantity: &str) -> Option<Entry<'a>> {
        self.stated(quantity).or_else(|| {
            let keys = self.config.known.keys_of(quantity);
            let is_omitted = keys.iter().all(|key| at(self.config.objects[0], key).is_none());
            let value = self.config.fact(quantity).filter(|_| is_omitted)?;
            self.config.assume(format!("{} {value}", keys[0]));
            Some(Entry { key: keys[0].into(), value })
        })
    }

    /// Zero, which files use for "none", counts as absent.
    pub(super) fn unless_zero(self, quantity: &str) -> Result<Option<usize>> {
        let entry = self.of_this_layer(quantity)?;
        entry.filter(|it| *it.value != 0).map(|it| it.count()).transpose()
    }

    pub(super) fn optional(self, quantity: &str) -> Result<Option<usize>> {
        self.of_this_layer(quantity)?.map(|it| it.count()).transpose()
    }

    pub(super) fn required(self, quantity: &str) -> Result<usize> {
        let Config { known, prefix, .. } = self.config;
        let missing = || format!("it has no {prefix}{}; {BY_HAND}", known.keys_of(quantity)[0]);
        self.optional(quantity)?.with_context(missing)
    }

    pub(super) fn flag(self, quantity: &str) -> Result<Option<bool>> {
        let truth = |it: Entry| it.value.as_bool().ok_or_else(|| it.must_be("true or false"));
        self.get(quantity).map(truth).transpose()
    }

    /// Whether a list of layers' numbers has this one, if there is such a list.
    pub(super) fn lists_this_layer(self, quantity: &str) -> Option<bool> {
        Some(self.get(quantity)?.value.as_array()?.contains(&self.layer?.into()))
    }

    /// Where the quantity may be a list with an entry for each layer.
    pub(super) fn of_this_layer(self, quantity: &str) -> Result<Option<Entry<'a>>> {
        let Some(entry) = self.get(quantity) else { return Ok(None) };
        let (Some(list), Some(layer)) = (entry.value.as_array(), self.layer) else {
            return Ok(Some(entry));
        };
        let value =
            list.get(layer).ok_or_else(|| entry.must_be("as long as the layers are many"))?;
        Ok((!value.is_null()).then(|| Entry { key: format!("{}[{layer}]", entry.key), value }))
    }
}

impl Entry<'_> {
    pub(super) fn count(&self) -> Result<usize> {
        let is_fit = |it: &f64| it.fract() == 0.0 && (1.0..=MAX_VALUE as f64).contains(it);
        let number = self.value.as_f64().filter(is_fit).map(|it| it as usize);
        number.ok_or_else(|| self.must_be(&format!("a whole number from 1 to {MAX_VALUE}")))
    }

    pub(super) fn must_be(&self, what: &str) -> anyhow::Error {
        let text = self.value.to_string();
        let more = if text.chars().count() > 40 { "..." } else { "" };
        anyhow!("{} is {text:.40}{more}; it must be {what}", self.key)
    }
}
