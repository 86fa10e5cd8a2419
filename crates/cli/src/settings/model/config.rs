//! Reads what a Hugging Face `config.json` says about a model's attention.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

// Each quantity under its usual key, then under those of older models.
const LAYERS: &[&str] = &["num_hidden_layers", "n_layer", "n_layers", "num_layers"];
const QUERY_HEADS: &[&str] = &["num_attention_heads", "n_head", "n_heads"];
const KV_HEADS: &[&str] = &["num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv"];
const HEAD_SIZE: &[&str] = &["head_dim", "kv_channels"];
const HIDDEN_SIZE: &[&str] = &["hidden_size", "n_embd", "d_model"];
/// The second has 1 for softmax attention and 0 for linear.
const LAYER_KINDS: [&str; 2] = ["layer_types", "attn_type_list"];
/// Where a multimodal model keeps its language model.
const NESTS: [&str; 3] = ["text_config", "llm_config", "language_config"];
/// These change the cache in ways that the usual keys do not show.
const UNREAD: [&str; 12] = [
    "attn_config",
    "attn_layer_indices",
    "attn_layer_period",
    "block_configs",
    "block_types",
    "cross_attention_layers",
    "global_head_dim",
    "hybrid_override_pattern",
    "layers_block_type",
    "linear_attn_config",
    "num_key_value_heads_per_layer",
    "num_kv_shared_layers",
];
/// Far above any model's, and small enough for a product of three to fit in 64 bits.
const MAX_VALUE: u64 = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Model {
    /// Those that have a KV cache.
    pub(super) layers: usize,
    pub(super) attention: Attention,
    /// Of the weights.
    pub(super) dtype: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Attention {
    /// MHA, GQA and MQA. `elements` are those of one head's key and value together.
    Heads { count: usize, elements: usize },
    /// MLA: one vector that all heads share.
    Latent { elements: usize },
}

/// The keys of one JSON object.
struct Keys<'a> {
    /// The way to it, for messages.
    prefix: String,
    map: &'a Map<String, Value>,
}

impl Model {
    pub(super) fn parse(text: &str) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "it is empty");
        // Python writes these words, which JSON lacks. No text that is read here holds one.
        let text = text.replace("Infinity", "0").replace("NaN", "0");
        let json: Value = serde_json::from_str(&text).context("it is not JSON")?;
        let map = json.as_object().context("it is no JSON object; name a model's config.json")?;
        let outer = Keys { prefix: String::new(), map };
        let nested = NESTS.into_iter().find_map(|name| {
            Some(Keys { prefix: format!("{name}."), map: outer.get(name)?.as_object()? })
        });
        let keys = nested.as_ref().unwrap_or(&outer);
        if let Some(key) = UNREAD.into_iter().find(|key| keys.get(key).is_some_and(|it| *it != 0)) {
            bail!(
                "{}{key} marks an architecture whose cache lanebench cannot work out; give \
                 --block_size, --batch_size and --layout scattered instead",
                keys.prefix
            );
        }
        let dtype = [keys, &outer]
            .into_iter()
            .find_map(|keys| keys.get("dtype").or(keys.get("torch_dtype"))?.as_str());
        Ok(Self {
            layers: keys.layers()?,
            attention: keys.attention()?,
            dtype: dtype.map(Into::into),
        })
    }
}

impl Keys<'_> {
    /// Null counts as absent.
    fn get(&self, key: &str) -> Option<&Value> {
        self.map.get(key).filter(|value| !value.is_null())
    }

    fn optional(&self, names: &[&str]) -> Result<Option<usize>> {
        let Some((name, value)) = names.iter().find_map(|name| Some((name, self.get(name)?)))
        else {
            return Ok(None);
        };
        match value.as_f64().filter(|it| it.fract() == 0.0 && (1.0..=MAX_VALUE as f64).contains(it))
        {
            Some(number) => Ok(Some(number as usize)),
            None => bail!(
                "{}{name} is {:.40}; it must be a whole number from 1 to {MAX_VALUE}",
                self.prefix,
                value.to_string()
            ),
        }
    }

    fn required(&self, names: &[&str]) -> Result<usize> {
        self.optional(names)?.with_context(|| {
            format!(
                "it has no {}{}; add that key, or give --block_size, --batch_size and --layout \
                 scattered instead",
                self.prefix, names[0]
            )
        })
    }

    fn flag(&self, key: &str) -> Result<bool> {
        let Some(value) = self.get(key) else { return Ok(false) };
        value.as_bool().with_context(|| format!("{}{key} must be true or false", self.prefix))
    }

    /// A recurrent layer's state does not grow with the tokens, and is left out.
    fn layers(&self) -> Result<usize> {
        let (all, prefix) = (self.required(LAYERS)?, &self.prefix);
        let listed = LAYER_KINDS.into_iter().find_map(|name| Some((name, self.get(name)?)));
        let Some((name, kinds)) = listed else {
            if let Some(full) = self.get("full_attn_idxs").and_then(Value::as_array) {
                return Ok(full.len());
            }
            return Ok(all / self.optional(&["full_attention_interval"])?.unwrap_or(1));
        };
        let kinds = kinds.as_array().filter(|kinds| kinds.len() == all);
        let kinds = kinds.with_context(|| format!("{prefix}{name} must list {all} layers"))?;
        let has_cache = |kind: &Value| match kind.as_str() {
            Some("attention" | "full_attention" | "sliding_attention" | "chunked_attention") => {
                Ok(1)
            }
            Some("linear_attention" | "mamba" | "conv") => Ok(0),
            None if *kind == 1 => Ok(1),
            None if *kind == 0 => Ok(0),
            _ => {
                bail!("{prefix}{name} has {:.40}, an unknown kind of layer", kind.to_string())
            }
        };
        kinds.iter().map(has_cache).sum()
    }

    fn attention(&self) -> Result<Attention> {
        if let Some(latent) = self.optional(&["kv_lora_rank"])? {
            return Ok(Attention::Latent {
                elements: latent + self.required(&["qk_rope_head_dim"])?,
            });
        }
        let query_heads = self.required(QUERY_HEADS)?;
        let count = if self.flag("multi_query")? && !self.flag("new_decoder_architecture")? {
            1
        } else if self.flag("multi_query_attention")? {
            self.required(&["multi_query_group_num"])?
        } else {
            self.optional(KV_HEADS)?.unwrap_or(query_heads)
        };
        let key = match self.optional(HEAD_SIZE)? {
            Some(size) => size,
            None => {
                let hidden = self.required(HIDDEN_SIZE)?;
                ensure!(
                    hidden.is_multiple_of(query_heads),
                    "{query_heads} heads do not divide a hidden size of {hidden}; add {}head_dim",
                    self.prefix
                );
                hidden / query_heads
            }
        };
        Ok(Attention::Heads {
            count,
            elements: key + self.optional(&["v_head_dim"])?.unwrap_or(key),
        })
    }
}
