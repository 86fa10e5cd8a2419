//! Sizes the state of a recurrent layer: a matrix for each head, and a convolution's last inputs.

use anyhow::Result;

use super::attention::head_size;
use super::cache::{Cache, Content, Part, Span};
use super::keys::Keys;

/// A server keeps activations in 16 bits, whatever the type of the KV cache.
const HALF: usize = 2;
const FLOAT: usize = 4;

/// `None` if the file does not tell enough.
pub(super) fn state(keys: Keys) -> Result<Option<Cache>> {
    let has = |quantity| keys.get(quantity).is_some();
    let (name, parts) = if has("linear_num_value_heads") {
        ("Gated DeltaNet heads", gated_delta_net(keys)?)
    } else if has("kda_heads") {
        ("KDA heads", kda(keys, keys.required("kda_heads")?, keys.required("kda_head_size")?)?)
    } else if has("short_conv_kernel_size") {
        ("KDA heads", kda(keys, keys.required("heads")?, head_size(keys)?)?)
    } else if has("state_size") {
        mamba(keys)?
    } else if let Some(kernel) = keys.optional("conv_L_cache")? {
        let heads = keys.optional("conv_dim")?.map_or_else(|| keys.required("hidden"), Ok)?;
        ("convolution channels", vec![Part { heads, bytes_each: (kernel - 1).max(1) * HALF }])
    } else if keys.config.fact("lightning").is_some() {
        let bytes_each = head_size(keys)?.pow(2) * HALF;
        ("linear attention heads", vec![Part { heads: keys.required("heads")?, bytes_each }])
    } else {
        keys.config.leave_out("the recurrent layers' state, whose size the file does not give");
        return Ok(None);
    };
    Ok(Some(Cache { span: Span::State, content: Content::State(name), parts }))
}

/// The bytes that the convolution keeps for each channel.
fn history(keys: Keys) -> Result<usize> {
    Ok((keys.required("kernel")? - 1) * HALF)
}

/// The bytes of one element of the matrices.
fn element(keys: Keys) -> usize {
    if keys.get("state_dtype").is_some_and(|it| *it.value == "float32") { FLOAT } else { HALF }
}

fn gated_delta_net(keys: Keys) -> Result<Vec<Part>> {
    let (key, value) =
        (keys.required("linear_key_head_dim")?, keys.required("linear_value_head_dim")?);
    let history = history(keys)?;
    Ok(vec![
        Part {
            heads: keys.required("linear_num_value_heads")?,
            bytes_each: value * (history + key * element(keys)),
        },
        Part { heads: keys.required("linear_num_key_heads")?, bytes_each: 2 * key * history },
    ])
}

fn kda(keys: Keys, heads: usize, size: usize) -> Result<Vec<Part>> {
    Ok(vec![Part { heads, bytes_each: size * (3 * history(keys)? + size * FLOAT) }])
}

fn mamba(keys: Keys) -> Result<(&'static str, Vec<Part>)> {
    let (state, history) = (keys.required("state_size")?, history(keys)?);
    let channel = history + state * element(keys);
    let channels = || match keys.optional("mamba_d_ssm")? {
        None => anyhow::Ok(keys.required("expand")? * keys.required("hidden")?),
        Some(count) => Ok(count),
    };
    let Some(heads) = keys.optional("mamba_heads")? else {
        return Ok(("Mamba channels", vec![Part { heads: channels()?, bytes_each: channel }]));
    };
    let size = keys
        .optional("mamba_head_dim")?
        .map_or_else(|| anyhow::Ok(channels()?.div_ceil(heads)), Ok)?;
    let groups = Part { heads: keys.required("mamba_groups")?, bytes_each: 2 * state * history };
    Ok(("Mamba heads", vec![Part { heads, bytes_each: size.saturating_mul(channel) }, groups]))
}
