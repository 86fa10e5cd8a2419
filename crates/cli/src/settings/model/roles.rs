//! Tells what each layer of a model does, from whichever keys its family uses for that.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::keys::{BY_HAND, Entry, Keys};
use super::known::Role;

/// Far above any model's, and few enough to go through one by one.
const MAX_LAYERS: usize = 4096;

pub(super) fn layer_count(keys: Keys) -> Result<usize> {
    let listed = keys.stated("layer_names").map(|names| names_in(&names)).transpose()?;
    let count = match (keys.stated("layers"), listed) {
        (None, Some(names)) => names.len(),
        _ => keys.required("layers")?,
    };
    // Where a layer has several modules, `num_layers` counts layers, and the usual key modules.
    let modules = keys.config.fact("attention_per_layer").and_then(Value::as_u64);
    let modules = modules.filter(|_| keys.stated("num_hidden_layers").is_none());
    let count = count * modules.unwrap_or(1) as usize;
    ensure!(count <= MAX_LAYERS, "it has {count} layers, and the limit is {MAX_LAYERS}");
    Ok(count)
}

/// A role for each of `count` layers.
pub(super) fn roles(keys: Keys, count: usize) -> Result<Vec<Role>> {
    // Each way is looked at, so that none counts as unread where a file uses several.
    let ways = [named, marked, by_position, by_windows].map(|way| way(keys, count));
    if let Some(roles) = ways.into_iter().find_map(Result::transpose) {
        return roles;
    }
    let has_list = keys.config.fact("has_list").is_some();
    ensure!(!has_list, "it lacks the list of layers that its family has; {BY_HAND}");
    by_period(keys, count)
}

type Way = Result<Option<Vec<Role>>>;

fn either(count: usize, test: impl Fn(usize) -> bool, yes: Role, no: Role) -> Vec<Role> {
    (0..count).map(|layer| if test(layer) { yes } else { no }).collect()
}

fn names_in(entry: &Entry) -> Result<Vec<String>> {
    let names = match entry.value {
        Value::String(pattern) => Some(pattern.chars().map(String::from).collect()),
        Value::Array(names) => names.iter().map(|it| it.as_str().map(Into::into)).collect(),
        _ => None,
    };
    names.filter(|it: &Vec<_>| !it.is_empty()).ok_or_else(|| entry.must_be("a list of names"))
}

/// A list may go on past `count`, with the layers that draft tokens.
fn first_of<'a, T>(list: &'a [T], count: usize, key: &str) -> Result<&'a [T]> {
    ensure!(list.len() >= count, "{key} has {} entries, for {count} layers", list.len());
    Ok(&list[..count])
}

fn numbers_in(entry: &Entry) -> Result<Vec<usize>> {
    serde_json::from_value(entry.value.clone()).map_err(|_| entry.must_be("a list of numbers"))
}

fn role_named(keys: Keys, key: &str, name: &str) -> Result<Role> {
    if let Some(role) = keys.config.known.role_named(name) {
        return Ok(role);
    }
    let name = format!("{:.40}", Value::from(name).to_string());
    if !name.contains("attention") && !name.contains("attn") {
        bail!("{key} has {name}, an unknown kind of layer; {BY_HAND}");
    }
    keys.config.warn(format!(
        "the cache's size may be wrong: {key} has {name}, an unknown kind of layer, which is \
         counted as full attention"
    ));
    Ok(Role::Full)
}

fn repeated(keys: Keys, pattern: &Entry, count: usize) -> Result<Vec<Role>> {
    let names = names_in(pattern)?;
    names.iter().cycle().take(count).map(|name| role_named(keys, &pattern.key, name)).collect()
}

fn named(keys: Keys, count: usize) -> Way {
    let Some(list) = keys.stated("layer_names") else { return Ok(None) };
    first_of(&names_in(&list)?, count, &list.key)?;
    repeated(keys, &list, count).map(Some)
}

/// By a list with a number for each layer.
fn marked(keys: Keys, count: usize) -> Way {
    let lists = [
        ("attn_type_list", Role::Full, Role::Recurrent),
        ("hybrid_layer_pattern", Role::Window, Role::Full),
        ("compress_ratios", Role::Full, Role::Window),
    ];
    let lists = lists.map(|(key, set, clear)| Some((keys.stated(key)?, set, clear)));
    let Some((list, set, clear)) = lists.into_iter().flatten().next() else { return Ok(None) };
    let marks = numbers_in(&list)?;
    let marks = first_of(&marks, count, &list.key)?;
    Ok(Some(either(count, |layer| marks[layer] != 0, set, clear)))
}

/// By a list of the layers of one kind.
fn by_position(keys: Keys, count: usize) -> Way {
    let lists = [
        ("attention_layers", 0, Role::Full, Role::Recurrent),
        ("linear_attn_config.kda_layers", 1, Role::Recurrent, Role::Full),
        ("linear_attn_config.full_attn_layers", 1, Role::Full, Role::Recurrent),
    ];
    let lists =
        lists.map(|(key, first, within, other)| Some((keys.stated(key)?, first, within, other)));
    let Some((list, first, within, other)) = lists.into_iter().flatten().next() else {
        return Ok(None);
    };
    let listed = numbers_in(&list)?;
    Ok(Some(either(count, |layer| listed.contains(&(layer + first)), within, other)))
}

/// By a list of each layer's window.
fn by_windows(keys: Keys, count: usize) -> Way {
    if !keys.stated("windows").is_some_and(|list| list.value.is_array()) {
        return Ok(None);
    }
    let role = |layer| {
        Ok(keys.of_layer(layer).unless_zero("windows")?.map_or(Role::Full, |_| Role::Window))
    };
    (0..count).map(role).collect::<Result<_>>().map(Some)
}

fn by_period(keys: Keys, count: usize) -> Result<Vec<Role>> {
    let ends = |period: usize| move |layer: usize| (layer + 1).is_multiple_of(period);
    if let Some(pattern) = keys.get("block_types") {
        return repeated(keys, &pattern, count);
    }
    if let Some(period) = keys.unless_zero("attention_period")? {
        let offset = keys.get("attn_layer_offset").and_then(|it| it.value.as_u64());
        let offset = offset.map_or(period - 1, |it| it as usize);
        // Ling's last, incomplete group has only attention.
        let whole = keys.stated("layer_group_size").map_or(count, |_| count / period * period);
        let attends = |layer| layer % period == offset || layer >= whole;
        return Ok(either(count, attends, Role::Full, Role::Recurrent));
    }
    if keys.unless_zero("attention_chunk_size")?.is_some() {
        let marks = keys.stated("no_rope_layers").map(|it| numbers_in(&it)).transpose()?;
        if let Some(marks) = marks.filter(|marks| marks.len() >= count) {
            return Ok(either(count, |layer| marks[layer] == 0, Role::Full, Role::Chunk));
        }
        if let Some(period) = keys.optional("no_rope_layer_interval")? {
            return Ok(either(count, ends(period), Role::Full, Role::Chunk));
        }
    }
    // A latent layer has a window only where a list gives it one.
    if keys.stated("latent").is_some() || keys.unless_zero("window")?.is_none() {
        return Ok(vec![Role::Full; count]);
    }
    match (keys.flag("use_sliding_window")?, keys.get("window_period")) {
        (Some(false), _) => Ok(vec![Role::Full; count]),
        (_, Some(pattern)) if pattern.value.is_string() => repeated(keys, &pattern, count),
        (_, Some(period)) => Ok(either(count, ends(period.count()?), Role::Full, Role::Window)),
        (_, None) => {
            let full = keys.unless_zero("max_window_layers")?.unwrap_or(0);
            Ok(either(count, |layer| layer < full, Role::Full, Role::Window))
        }
    }
}
