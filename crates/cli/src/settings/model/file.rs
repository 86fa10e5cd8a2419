//! Parses a model's description: a Hugging Face `config.json`, or kvbench's YAML.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::known::Object;
use crate::settings::read_json_text;

/// A quantized model may list each of its many thousand tensors.
const MAX_BYTES: u64 = 16 << 20;

pub(super) fn read(path: &Path) -> Result<Object> {
    parse(&read_json_text(path, MAX_BYTES)?)
}

pub(super) fn parse(text: &str) -> Result<Object> {
    ensure!(!text.trim().is_empty(), "it is empty");
    let value = if text.trim_start().starts_with(['{', '[']) {
        serde_json::from_str(&quote_python_numbers(text)).context("it is not JSON")?
    } else {
        serde_saphyr::from_str(text).context("it is not JSON or YAML")?
    };
    let Value::Object(object) = value else { bail!("it has no keys; name a model's config.json") };
    Ok(object)
}

/// Python writes three numbers that JSON lacks. As strings they trouble only who reads them.
fn quote_python_numbers(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let mut is_in_string = false;
    for piece in text.split_inclusive('"') {
        if is_in_string {
            quoted += piece;
        } else {
            let piece = piece.replace("NaN", "\"NaN\"").replace("Infinity", "\"Infinity\"");
            quoted += &piece.replace("-\"Infinity", "\"-Infinity");
        }
        let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_in_string ^= backslashes.is_multiple_of(2);
    }
    quoted
}
