//! Sizes the caches of an attention layer.

use anyhow::{Context, Result, ensure};

use super::cache::{Cache, Content, Part, Span};
use super::dtype::Dtype;
use super::keys::{BY_HAND, Entry, Keys};
use super::known::Role;

pub(super) fn caches(keys: Keys, role: Role, dtype: Dtype) -> Result<Vec<Cache>> {
    let cache = |span, content, heads, elements| Cache {
        span,
        content,
        parts: vec![Part { heads, bytes_each: dtype.bytes(elements) }],
    };
    if let Some(ratio) = compression(keys)? {
        // Every layer keeps the last tokens whole, and one vector is both key and value.
        let elements = keys.required("head_size")?;
        let compressed = match keys.lists_this_layer("kv_source_layer_ids") {
            Some(is_source) => is_source && ratio > 0,
            None => ratio > 1,
        };
        keys.config.leave_out("the compressors' state");
        let compressed = compressed.then_some(Span::Compressed(ratio));
        let spans = [Span::Window(keys.required("window")?)].into_iter().chain(compressed);
        return Ok(spans.map(|span| cache(span, Content::Latent, 1, elements)).collect());
    }
    let span = span(keys, role)?;
    Ok(vec![if keys.config.fact("expands_latent").is_some() {
        keys.config.assume("whole heads in place of the latent vector, as vLLM caches this family");
        let key = keys.required("qk_nope_head_dim")? + keys.required("rope")?;
        cache(span, Content::Heads, keys.required("heads")?, 2 * key)
    } else if let Some(latent) = latent(keys, role)? {
        cache(span, Content::Latent, 1, latent + rope(keys, role)?)
    } else {
        cache(span, Content::Heads, kv_heads(keys, role)?, key_and_value(keys, role)?)
    }])
}

/// `None` unless this is a model with compressed layers, and 0 for its other layers.
fn compression(keys: Keys) -> Result<Option<usize>> {
    if keys.stated("compress_ratios").is_some() {
        return Ok(Some(keys.unless_zero("compress_ratios")?.unwrap_or(0)));
    }
    let Some(rates) = keys.stated("compress_rates") else { return Ok(None) };
    let name = keys.of_this_layer("layer_names")?;
    let name = name.with_context(|| format!("{} has no layer_types; {BY_HAND}", rates.key))?;
    let rate = name.value.as_str().and_then(|name| rates.value.get(name));
    rate.map_or(Ok(0), |value| Entry { value, ..rates }.count()).map(Some)
}

fn latent(keys: Keys, role: Role) -> Result<Option<usize>> {
    if keys.flag("use_mla")? == Some(false) {
        return Ok(None);
    }
    let own = keys.unless_zero("swa_kv_lora_rank")?.filter(|_| role == Role::Window);
    Ok(own.or(keys.unless_zero("latent")?))
}

/// The part of a latent vector that holds the position. Some models have none.
fn rope(keys: Keys, role: Role) -> Result<usize> {
    let has_own = role == Role::Window && keys.stated("swa_qk_rope_head_dim").is_some();
    let quantity = if has_own { "swa_qk_rope_head_dim" } else { "rope" };
    if keys.get(quantity).is_some_and(|it| *it.value == 0) {
        Ok(0)
    } else {
        keys.required(quantity)
    }
}

fn span(keys: Keys, role: Role) -> Result<Span> {
    let span = match role {
        Role::Window => match keys.unless_zero("windows")? {
            None => keys.unless_zero("window")?,
            own => own,
        }
        .map(Span::Window),
        Role::Chunk => keys.unless_zero("attention_chunk_size")?.map(Span::Chunk),
        _ => Some(Span::All),
    };
    Ok(span.unwrap_or_else(|| {
        keys.config.assume("full attention for layers whose window the file does not give");
        Span::All
    }))
}

/// Some families have other heads in one kind of layer. `per_layer_config` replaces such keys.
fn special(keys: Keys, role: Role, [window, full]: [&str; 2]) -> Result<Option<usize>> {
    match role {
        _ if keys.stated("per_layer_config").is_some() => Ok(None),
        Role::Window => keys.optional(window),
        _ => keys.optional(full),
    }
}

fn kv_heads(keys: Keys, role: Role) -> Result<usize> {
    let own = special(keys, role, ["swa_num_key_value_heads", "num_global_key_value_heads"])?;
    // Gemma 4 ties its global layers' count to this switch.
    if let Some(count) = own
        && keys.flag("attention_k_eq_v")? != Some(false)
    {
        return Ok(count);
    }
    let is_on = |key| keys.flag(key).map(|flag| flag == Some(true));
    let is_one = keys.stated("attn_config.attn_type");
    if is_one.is_some_and(|it| *it.value == "multiquery_attention")
        || (!is_on("new_decoder_architecture")? && is_on("multi_query")?)
    {
        return Ok(1);
    }
    if is_on("multi_query_attention")? {
        return keys.required("multi_query_group_num");
    }
    if let Some(group) = keys.optional("heads_in_group")? {
        return Ok(keys.required("heads")?.div_ceil(group));
    }
    if let Some(count) = keys.optional("kv_heads")? {
        return Ok(count);
    }
    keys.config.assume("a KV head for each attention head, as the file gives no other count");
    keys.required("heads")
}

/// The elements of one head.
fn key_and_value(keys: Keys, role: Role) -> Result<usize> {
    let key = special(keys, role, ["swa_head_dim", "global_head_dim"])?;
    let key = key.map_or_else(|| head_size(keys), Ok)?;
    let value = match role {
        Role::Window if keys.stated("swa_v_head_dim").is_some() => {
            keys.optional("swa_v_head_dim")?
        }
        _ => keys.unless_zero("v_head_dim")?,
    };
    Ok(key + value.unwrap_or(key))
}

pub(super) fn head_size(keys: Keys) -> Result<usize> {
    if let Some(size) = keys.unless_zero("head_size")? {
        return Ok(size);
    }
    let (heads, hidden) = (keys.required("heads")?, keys.required("hidden")?);
    ensure!(
        hidden.is_multiple_of(heads),
        "it has no head_dim, and {heads} heads do not divide a hidden size of {hidden}; {BY_HAND}"
    );
    Ok(hidden / heads)
}
