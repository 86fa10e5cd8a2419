//! Goes through a model's layers, as a server does when it allocates their caches.

use anyhow::{Result, ensure};

use super::cache::Cache;
use super::dtype::Dtype;
use super::keys::{Config, Keys, Remarks};
use super::known::{Known, Object, Role};
use super::roles::{layer_count, roles};
use super::{attention, recurrent};

#[derive(Debug)]
pub(super) struct Model {
    pub(super) layers: usize,
    /// The last layers, which read the caches of earlier ones.
    pub(super) sharing: usize,
    /// In the order of the layers. There is at least one.
    pub(super) caches: Vec<Cache>,
    pub(super) dtype: Dtype,
    pub(super) remarks: Remarks,
}

impl Model {
    /// `beside` is the `hf_quant_config.json` of the same directory.
    pub(super) fn of(file: &Object, beside: Option<&Object>, dtype: Option<Dtype>) -> Result<Self> {
        let known = Known::load()?;
        let config = Config::new(file, &known);
        ensure!(!config.is_encoder(), "it is an encoder, which keeps no KV cache");
        let keys = config.keys();
        let dtype = dtype.unwrap_or_else(|| Dtype::chosen(&config, beside));
        let layers = layer_count(keys)?;
        let sharing = keys.unless_zero("num_kv_shared_layers")?.unwrap_or(0).min(layers);

        let mut caches = Vec::new();
        for (layer, role) in roles(keys, layers)?.into_iter().enumerate().take(layers - sharing) {
            let keys = keys.of_layer(layer);
            if matches!(role, Role::Recurrent | Role::Hybrid) {
                caches.extend(recurrent::state(keys)?);
            }
            if !matches!(role, Role::Recurrent | Role::None) && attends_to_text(keys)? {
                caches.extend(attention::caches(keys, role, dtype)?);
            }
        }
        ensure!(!caches.is_empty(), "none of its layers has a cache that lanebench can size");
        note_omissions(keys, &caches);
        Ok(Self { layers, sharing, caches, dtype, remarks: config.remarks() })
    }
}

fn attends_to_text(keys: Keys) -> Result<bool> {
    if keys.lists_this_layer("cross_attention_layers") == Some(true) {
        keys.config.leave_out("cross-attention to images");
        return Ok(false);
    }
    let is_on = |key| keys.flag(key).map(|flag| flag == Some(true));
    Ok(!is_on("attention.no_op")? && !is_on("attention.replace_with_linear")?)
}

fn note_omissions(keys: Keys, caches: &[Cache]) {
    if keys.stated("index").is_some() || keys.config.fact("index").is_some() {
        keys.config.leave_out("the index of sparse attention");
    }
    if keys.stated("draft_layers").is_some_and(|it| *it.value != 0) {
        keys.config.leave_out("the layers for speculative decoding");
    }
    if caches.iter().any(|cache| cache.parts != caches[0].parts) {
        keys.config.leave_out("vLLM's padding of unequal pages");
    }
    if keys.stated("is_encoder_decoder").is_some_and(|it| *it.value == true) {
        keys.config.warn("the cache's size may be wrong: is_encoder_decoder is not heeded".into());
    }
}
